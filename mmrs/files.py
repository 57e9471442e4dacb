"""Writing files so that they appear whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STAGING_PREFIX = ".mmrs-partial-"


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds.

    It has the same name, in a hidden folder, for writers that look at the name or add side files.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=path.parent)
    try:
        staged = Path(folder, path.name)
        yield staged
        with staged.open("rb+") as file:
            os.fsync(file.fileno())
        staged.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_json(path: str | Path, content: Any, indent: int | None = None) -> None:
    with replacing(path) as staged:
        staged.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n")


def csv_text(text: str) -> str:
    """Keep a spreadsheet from reading a user's text as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
