"""Reproduce a paper's table, or make your own.

A suite is a YAML file that lists the table's rows. This command trains and tests each row, then
writes the table as Markdown, CSV and LaTeX, with figures. Finished runs are reused, so after an
interruption you can run the same command again. Example: mmrs benchmark mhldet-table8 --seeds 0 1 2
"""

import argparse
import json
import re
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from mmrs.cli.cfg_options import add_cfg_options, parse_cfg_options
from mmrs.errors import UserError
from mmrs.text import format_table

DATASETS = ("simd", "ucas_aod", "aitod")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "suites",
        nargs="+",
        metavar="SUITE",
        help="your own YAML file, or a shipped suite: mhldet-table1, 3, 5, 6, 7 or 8; "
        "scm-yolo-table1 to 4; all (those ten); quick; plus; sample; mhldet-blocks; rotated-ssdd; "
        "rotated-ucas-aod; rotated-dota",
    )
    add(
        "--data",
        action="append",
        default=[],
        metavar="[DATASET=]PATH",
        help="the dataset's folder, for all rows. With a name before it, as in simd=PATH, only for "
        f"that dataset's rows ({', '.join(DATASETS)}). Repeatable",
    )
    add(
        "--seeds",
        nargs="+",
        type=_seeds,
        default=[[0]],
        metavar="SEED",
        help="train each row once with each seed, such as 0 1 2 (default: 0)",
    )
    add("--epochs", type=int, help="train every row for this many epochs (default: its config's)")
    add(
        "--imgsz",
        type=int,
        metavar="PIXELS",
        help="the side of the network's square input (default: the config's)",
    )
    add("--batch", type=int, help="the batch size of every row (default: its config's)")
    add(
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="the folder for runs and tables (default: work_dirs/benchmark, with the values of "
        "--data, --imgsz, --epochs and --batch added to its name)",
    )
    add(
        "--device",
        nargs="+",
        default=[],
        help="the devices to train on, such as cuda:0 cuda:2 (default: every GPU, or the CPU if "
        "there is none). Several small runs may share one GPU",
    )
    add_cfg_options(parser)
    add(
        "--dry-run",
        action="store_true",
        help="only list the runs, with an estimate of the time and memory that each needs",
    )
    parts = parser.add_mutually_exclusive_group()
    parts.add_argument(
        "--slurm",
        nargs="?",
        const="",
        metavar="OPTIONS",
        help="submit the runs to Slurm as one array job, with these options for sbatch, as in "
        "--slurm='--partition=gpu --time=2-0'",
    )
    parts.add_argument(
        "--task", type=int, metavar="N", help="train and test only run N, counted from 0"
    )
    parts.add_argument(
        "--collect",
        action="store_true",
        help="train nothing, and write the tables from the runs that have finished",
    )
    parts.add_argument(
        "--no-train",
        action="store_true",
        help="report only parameters, FLOPs and speed, which need no data",
    )
    add(
        "--no-speed",
        action="store_true",
        help="do not measure FPS and latency, or the time that --dry-run estimates",
    )
    add("--json", action="store_true", help="print the reports as JSON")


def run(args: argparse.Namespace) -> int:
    from mmrs.suites.suite import load_suites

    suites, data = load_suites(args.suites), _data_paths(args.data)
    with redirect_stdout(sys.stderr):
        from mmrs.settings import run_options
        from mmrs.suites import cluster
        from mmrs.suites.estimates import describe_plan
        from mmrs.suites.plan import Request, make_plan, trained_variants
        from mmrs.suites.running import device_slots, run_suites

        options = run_options(epochs=args.epochs, imgsz=args.imgsz, batch=args.batch)
        request = Request(
            work_dir=args.work_dir or _default_work_dir(args, data),
            seeds=list(dict.fromkeys(seed for group in args.seeds for seed in group)),
            data=data,
            options=options | parse_cfg_options(args),
            train=not args.no_train,
            speed=not args.no_speed,
            collect=args.collect,
        )
    if args.dry_run:
        with redirect_stdout(sys.stderr):
            entries = make_plan(suites, request)
            steps = describe_plan(entries, device_slots(args.device)[0], request.speed, print)
        print(json.dumps(steps, indent=2) if args.json else _describe(steps, request.work_dir))
        trained = [entries[variant] for variant in trained_variants(suites) if request.train]
        if trained and not any(entry.data for entry in trained):
            raise UserError("no row has its data: give it with --data")
        return int(any(step["action"] == "fail" for step in steps))
    if args.task is not None:
        cluster.run_task(suites, request, args.task, args.device, print)
        return 0
    if args.slurm is not None:
        words, on_gpu = _as_words(args, request.work_dir), args.device != ["cpu"]
        problems = cluster.submit(suites, request, words, _split(args.slurm), on_gpu, print)
        for problem in problems:
            print(f"mmrs: error: left out: {problem}", file=sys.stderr)
        return int(bool(problems))
    with redirect_stdout(sys.stderr):
        reports = run_suites(suites, request, args.device, print)
    return _print_reports(reports, args.json)


def _as_words(args: argparse.Namespace, work_dir: Path) -> list[str]:
    """The arguments that decide the runs, for another command to repeat."""
    words = [*args.suites, f"--work-dir={work_dir}", *(f"--data={each}" for each in args.data)]
    words.append(f"--seeds={','.join(str(seed) for group in args.seeds for seed in group)}")
    for name in ("epochs", "imgsz", "batch"):
        if (value := getattr(args, name)) is not None:
            words.append(f"--{name}={value}")
    words += [f"--cfg-options={option}" for option in args.cfg_options]
    return [*words, "--device", *args.device] if args.device else words


def _split(options: str) -> list[str]:
    try:
        return shlex.split(options)
    except ValueError as error:
        raise UserError(f"--slurm's options cannot be read: {error}") from error


def _seeds(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]+(,[0-9]+)*,?", text):
        raise argparse.ArgumentTypeError(f"a seed is a whole number, not {text!r}")
    return [int(seed) for seed in text.split(",") if seed]


def _data_paths(values: list[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for value in values:
        name, equals, path = value.partition("=")
        name, path = (name, path) if equals and name in DATASETS else ("", value)
        if name in paths:
            raise UserError(f"--data is given twice; name each one, as in --data simd={path}")
        paths[name] = path
    return paths


def _default_work_dir(args: argparse.Namespace, data: dict[str, str]) -> Path:
    """A trial gets a folder of its own, so that it never stands in the way of the full runs."""
    flags = (("px", args.imgsz), ("ep", args.epochs), ("b", args.batch))
    parts = [Path(path).resolve().name for _, path in sorted(data.items())]
    parts += [f"{value}{unit}" for unit, value in flags if value]
    return Path("work_dirs", "-".join(["benchmark", *parts]))


def _describe(steps: list[dict[str, Any]], work_dir: Path) -> str:
    rows = [(f"  {step['action']:8}{step['run']}", _cost(step)) for step in steps]
    lines = [f"In {work_dir}:", format_table(rows, left=(0, 1))]
    if timed := [step for step in steps if "hours" in step]:
        total = _duration(sum(step["hours"] for step in timed))
        lines.append(
            f"About {total} in all on {timed[0]['device']}, from a few steps of each. This "
            "leaves out validation and filling the image cache."
        )
    problems = dict.fromkeys((s["action"], s["problem"]) for s in steps if s["problem"])
    lead = {"skip": "Skipped because", "fail": "A trial failed"}
    return "\n".join([*lines, *(f"{lead[action]}: {problem}" for action, problem in problems)])


def _cost(step: dict[str, Any]) -> str:
    parts = []
    if "steps" in step:
        reduced = " (not {reduced_from})" if "reduced_from" in step else ""
        parts.append(("{steps:,} steps of {images_per_step} images" + reduced).format(**step))
    if "hours" in step:
        parts += [_duration(step["hours"]), f"{step['memory_gb']:.1f} GiB"]
    return ", ".join(parts)


def _duration(hours: float) -> str:
    return f"{hours:.1f} hours" if hours > 1.5 else f"{max(60 * hours, 1):.0f} min"


def _print_reports(reports: list[dict[str, Any]], as_json: bool) -> int:
    from mmrs.suites.tables import to_markdown

    if as_json:
        print(json.dumps(reports, indent=2))
    else:
        for report in reports:
            print(f"{to_markdown(report)}\nTables and figures are in {report['folder']}\n")
    failed: dict[str, dict[str, None]] = {}
    for row in (row for report in reports for row in report["rows"]):
        for problem in row["problems"]:
            failed.setdefault(problem, {})[row["config"] or row["name"]] = None
    for problem, configs in failed.items():
        print(f"mmrs: error: {', '.join(configs)}: {problem}", file=sys.stderr)
    return int(bool(failed))
