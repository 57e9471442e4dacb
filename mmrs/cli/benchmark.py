"""Reproduce a paper's table, or make your own.

It trains what the table lacks, then writes it as Markdown, CSV and LaTeX, with figures. The same
command continues after an interruption.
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
        help="mhldet-table1, 3, 5, 6, 7 or 8; scm-yolo-table1 to 4; all; quick; plus; sample; "
        "mhldet-blocks; a YAML file",
    )
    add(
        "--data",
        action="append",
        default=[],
        metavar="[DATASET=]PATH",
        help=f"the data for all rows, or for those of one of {', '.join(DATASETS)}; repeatable",
    )
    add("--seeds", nargs="+", type=_seeds, default=[[0]], help="such as 0 1 2")
    add("--epochs", type=int)
    add("--imgsz", type=int, metavar="PIXELS", help="the side of the square input")
    add("--batch", type=int)
    add(
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="default: work_dirs/benchmark, with any --data, --imgsz, --epochs or --batch appended",
    )
    add(
        "--device",
        nargs="+",
        default=[],
        help="such as cuda:0 cuda:2 (default: every GPU, else the CPU). Runs that would leave a "
        "GPU idle share it",
    )
    add_cfg_options(parser)
    add(
        "--dry-run",
        action="store_true",
        help="say what would be done, with each run's steps, time and memory",
    )
    parts = parser.add_mutually_exclusive_group()
    parts.add_argument(
        "--slurm",
        nargs="?",
        const="",
        metavar="OPTIONS",
        help="queue the runs as one array job, as in --slurm='--partition=gpu --time=2-0'",
    )
    parts.add_argument("--task", type=int, metavar="N", help="do only the Nth run, counted from 0")
    parts.add_argument(
        "--collect", action="store_true", help="write the tables from finished runs; train nothing"
    )
    parts.add_argument(
        "--no-train", action="store_true", help="only parameters, FLOPs and speed; needs no data"
    )
    add("--no-speed", action="store_true", help="leave FPS and latency empty, and time no dry run")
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
            f"About {total} in all on {timed[0]['device']}, from a few steps of each. Validation "
            "and the image cache come besides."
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
