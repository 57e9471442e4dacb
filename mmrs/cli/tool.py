"""Run a script from mmdet or mmyolo, or your own, with mmrs imported first.

The script can then read mmrs's configs and checkpoints. Example: mmrs tool mmdet/print_config FILE
"""

import argparse
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from mmrs.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", help="a Python file, or a name such as mmdet/analyze_logs")
    add("arguments", nargs=argparse.REMAINDER, help="the script's own arguments")


def run(args: argparse.Namespace) -> None:
    path = Path(args.script) if Path(args.script).is_file() else _upstream_script(args.script)
    # As `python SCRIPT` would leave them.
    sys.argv = [str(path), *args.arguments]
    sys.path.insert(0, str(path.parent))
    try:
        runpy.run_path(str(path), run_name="__main__")
    except ModuleNotFoundError as error:
        raise UserError(f"{args.script} needs the package {error.name}") from error


def _upstream_script(name: str) -> Path:
    package, _, stem = name.removesuffix(".py").partition("/")
    if package not in ("mmdet", "mmyolo"):
        raise UserError(f"{name} is neither a file nor a name such as mmdet/analyze_logs")
    if not ((spec := find_spec(package)) and spec.origin):
        raise ModuleNotFoundError(name=package)
    scripts = sorted(
        Path(spec.origin).parent.glob(".mim/tools/**/*.py"), key=lambda p: len(p.parts)
    )
    for path in scripts:
        if path.stem == Path(stem).name:
            return path
    names = ", ".join(sorted({path.stem for path in scripts}))
    raise UserError(f"{package} has no script {stem!r}. It has {names}")
