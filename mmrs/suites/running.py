"""Running suites: train what is missing, then write each table with its figures."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from mmrs.devices import choose_device, named_devices
from mmrs.files import write_json
from mmrs.suites import results
from mmrs.suites.costs import Costs
from mmrs.suites.figures import draw_figures
from mmrs.suites.foreign import score_files
from mmrs.suites.paper import write_paper_table
from mmrs.suites.plan import Entry, Request, Run, make_plan
from mmrs.suites.pool import Task, run_tasks
from mmrs.suites.report import build_report
from mmrs.suites.sharing import runs_per_gpu
from mmrs.suites.suite import Suite, Variant
from mmrs.suites.tables import write_tables
from mmrs.suites.views import named_records


def run_suites(
    suites: Sequence[Suite], request: Request, devices: Sequence[str], say: Callable[[str], None]
) -> list[dict[str, Any]]:
    """Each suite's report. With no `devices`, rows are spread over all visible GPUs."""
    slots = device_slots(devices)
    entries = make_plan(suites, request)
    for problem in problems_of(entries):
        say(f"Left out: {problem}")
    for suite in suites:  # now, and not after days of training
        for row in suite.compared:
            if row.config and (data := entries[row.config].data):
                named_records(data.records("test"), suite.images)
    if request.collect:
        for run in (run for entry in entries.values() for run in entry.runs if run.is_pending):
            run.problem = f"{run.name} is not finished and scored"
    else:
        complete_runs(entries, slots, say)

    # Timed last and one at a time, so that no training competes for the device.
    costs = Costs(choose_device(slots[0]) if request.speed else None, say)
    reports = []
    for suite in suites:
        # A table without accuracy never takes the place of one with it.
        partial_table = suite.needs_training and not request.train
        folder = request.work_dir / "tables" / (suite.name + ("-no-train" if partial_table else ""))
        foreign = score_files(suite, entries, request)
        entry_of = {row.name: entries[row.config] for row in suite.rows if row.config} | foreign
        report = {**build_report(suite, entry_of, costs), "folder": str(folder)}
        write_json(folder / "report.json", report, indent=1)
        write_tables(report, folder)
        write_paper_table(report, folder)
        draw_figures(suite, report, entry_of, folder)
        reports.append(report)
    return reports


def device_slots(devices: Sequence[str]) -> list[str]:
    """Only name the devices, since opening a GPU here would take memory from its runs."""
    return [str(device) for name in devices or ["auto"] for device in named_devices(name)]


def problems_of(entries: Mapping[Variant, Entry]) -> list[str]:
    problems = [entry.problem for entry in entries.values()]
    problems += [run.problem for entry in entries.values() for run in entry.runs]
    return list(dict.fromkeys(filter(None, problems)))


def complete_runs(
    entries: Mapping[Variant, Entry], devices: Sequence[str], say: Callable[[str], None]
) -> None:
    pending = [(key, run) for key, entry in entries.items() for run in entry.runs if run.is_pending]
    per_gpu, tasks = runs_per_gpu(entries, devices, say), []
    for variant, run in pending:
        per_device = per_gpu.get(variant, 1)
        share = results.MachineShare.one_of(min(len(devices) * per_device, len(pending)))
        trains = run.action != "test"
        work = partial(results.train_and_score, entries[variant].path, run.options, trains, share)
        log = run.folder.with_suffix(".log")
        tasks.append(Task(run.name, work, log, partial(_progress, run), Fraction(1, per_device)))
    failures = run_tasks(tasks, devices, say, results.SLOW_IMPORTS)
    for task, (_, run) in zip(tasks, pending, strict=True):
        if run.name in failures:
            run.problem = f"{failures[run.name]} (see {task.log})"
        else:
            run.result = results.read_result(run.folder)


def _progress(run: Run) -> str:
    history = run.history()
    return f"epoch {len(history)} done" if history else ""
