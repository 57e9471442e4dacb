"""Runs an mmrs command from this checkout, in its .venv if no environment is active."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def launch(command):
    venv = ROOT / ".venv"
    if find_spec("mmyolo") is None and venv.is_dir() and Path(sys.prefix) != venv:
        python = str(venv / "bin" / "python")
        os.execv(python, [python, *sys.argv])
    sys.path[0] = str(ROOT)
    from mmrs.cli import main

    sys.exit(main([command, *sys.argv[1:]]))
