"""The `mmrs` command. Its modules parse and print, and import the heavy libraries only to run.

A command's module has `add_arguments` and `run`, and its docstring is its help.
"""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from mmrs import __version__
from mmrs.errors import UserError, in_shell, naming_the_full_package

_COMMANDS = "demo train test eval info benchmark data predict review count export tool"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmrs", description="Lightweight object detection in satellite and aerial images."
    )
    parser.add_argument("--version", action="version", version=f"mmrs {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS.split():
        module = import_module(f"mmrs.cli.{name}")
        module.add_arguments(add_command(subparsers, name, module.__doc__, vars(module).get("run")))
    return parser


def add_command(subparsers: Any, name: str, text: str | None, run: Any) -> argparse.ArgumentParser:
    """Add a command that `text` describes. Its first line goes into the list of commands."""
    parser = subparsers.add_parser(name, help=str(text).partition("\n")[0], description=text)
    parser.set_defaults(run=run)
    return parser


def keywords_of(args: argparse.Namespace, *own: str) -> dict[str, Any]:
    """Return the flags as the API's keywords, less those that are the command's `own`."""
    return {name: value for name, value in vars(args).items() if name not in ("run", "json", *own)}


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
        with naming_the_full_package():
            return args.run(args) or 0
    except CoordinateError as error:
        raise UserError(str(error)) from error
