"""The `mmrs` command. Its modules parse and print, and import the heavy libraries only to run."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from mmrs import __version__
from mmrs.errors import UserError, in_shell

COMMANDS: tuple[str, ...] = (
    "demo",
    "train",
    "test",
    "eval",
    "info",
    "benchmark",
    "data",
    "predict",
    "review",
    "count",
    "export",
    "tool",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmrs", description="Lightweight object detection in satellite and aerial images."
    )
    parser.add_argument("--version", action="version", version=f"mmrs {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        import_module(f"mmrs.cli.{command}").add_parser(subparsers)
    return parser


@in_shell()
def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(args)
    except (UserError, OSError) as error:
        print(f"mmrs: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interruption:
        print(f"mmrs: {str(interruption) or 'interrupted'}", file=sys.stderr)
        return 130


def _run(args: argparse.Namespace) -> int:
    from mmrs.geometry import CoordinateError

    try:
        return args.run(args) or 0
    except CoordinateError as error:
        raise UserError(str(error)) from error
