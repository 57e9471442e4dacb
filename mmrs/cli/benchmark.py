"""`mmrs benchmark`: train, test and time what a table needs, and write the table."""

import argparse
import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from mmrs.cli.cfg_options import add_cfg_options, parse_cfg_options
from mmrs.errors import UserError

DATASETS = ("simd", "ucas_aod", "aitod")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "benchmark",
        help="reproduce a paper's table, or make your own",
        description="Train what a table lacks, then write it as Markdown, CSV and LaTeX, with "
        "figures. The same command continues after an interruption.",
    )
    parser.add_argument(
        "suites",
        nargs="+",
        metavar="SUITE",
        help="mhldet-table1, 3, 5, 6, 7 or 8; scm-yolo-table1 to 4; all; quick; plus; a YAML file",
    )
    parser.add_argument(
        "--data",
        action="append",
        default=[],
        metavar="[DATASET=]PATH",
        help=f"the data for all rows, or for those of one of {', '.join(DATASETS)}; repeatable",
    )
    parser.add_argument("--seeds", nargs="+", type=_seeds, default=[[0]], help="such as 0 1 2")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--imgsz", type=int, metavar="PIXELS", help="the side of the square input")
    parser.add_argument("--batch", type=int)
    parser.add_argument(
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="default: work_dirs/benchmark, with any --data, --imgsz, --epochs or --batch appended",
    )
    parser.add_argument(
        "--device",
        nargs="+",
        default=[],
        help="a run at a time on each, such as cuda:0 cuda:2 (default: every GPU, else the CPU)",
    )
    add_cfg_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="say what would be done")
    parser.add_argument(
        "--no-train", action="store_true", help="only parameters, FLOPs and speed; needs no data"
    )
    parser.add_argument("--no-speed", action="store_true", help="leave FPS and latency empty")
    parser.add_argument("--json", action="store_true", help="print the reports as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from mmrs.suites.suite import load_suites

    suites, data = load_suites(args.suites), _data_paths(args.data)
    with redirect_stdout(sys.stderr):
        from mmrs.settings import run_options
        from mmrs.suites.plan import Request, make_plan
        from mmrs.suites.running import run_suites

        options = run_options(epochs=args.epochs, imgsz=args.imgsz, batch=args.batch)
        request = Request(
            work_dir=args.work_dir or _default_work_dir(args, data),
            seeds=list(dict.fromkeys(seed for group in args.seeds for seed in group)),
            data=data,
            options=options | parse_cfg_options(args),
            train=not args.no_train,
            speed=not args.no_speed,
        )
        if args.dry_run:
            steps = _steps(make_plan(suites, request))
        else:
            reports = run_suites(suites, request, args.device, print)
    if args.dry_run:
        print(json.dumps(steps, indent=2) if args.json else _describe(steps, request.work_dir))
        return 0
    return _print_reports(reports, args.json)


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


def _steps(entries: dict[Path, Any]) -> list[dict[str, str]]:
    steps = []
    for entry in entries.values():
        steps += [{"run": r.name, "action": r.action, "problem": r.problem} for r in entry.runs]
        if not entry.runs:
            action = "skip" if entry.problem else "measure"
            steps.append({"run": entry.path.stem, "action": action, "problem": entry.problem})
    return steps


def _describe(steps: list[dict[str, str]], work_dir: Path) -> str:
    lines = [f"In {work_dir}:", *(f"  {step['action']:8}{step['run']}" for step in steps)]
    problems = dict.fromkeys(step["problem"] for step in steps if step["problem"])
    return "\n".join([*lines, *(f"Skipped because: {problem}" for problem in problems)])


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
