"""Writing files so that they appear whole or not at all."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

STAGING_PREFIX = ".mmrs-partial-"
# On Windows, a virus scanner or an indexer holds a new file for a moment.
LOCK_WAIT_SECONDS = (0.05, 0.2, 0.5, 1.0, 3.0)


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds.

    It has the same name, in a hidden folder, for writers that look at the name or add side files.
    """
    path = Path(path)
    # Not by mkdtemp, whose owner-only rights a file keeps on Windows when it is moved out.
    folder = path.parent / f"{staging_prefix(path)}{uuid4().hex[:8]}"
    folder.mkdir(parents=True)
    try:
        staged = Path(folder, path.name)
        yield staged
        for wait in (*LOCK_WAIT_SECONDS, None):
            try:
                with staged.open("rb+") as file:
                    os.fsync(file.fileno())
                staged.replace(path)
                break
            except PermissionError:
                if wait is None:
                    raise
                time.sleep(wait)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def staging_prefix(path: Path) -> str:
    """Return how the names of the folders in which this file is drafted begin."""
    return f"{STAGING_PREFIX}{hashlib.sha256(os.fsencode(path.absolute())).hexdigest()[:8]}-"


def remove_drafts(path: Path, folder: Path) -> None:
    """Delete what a writer of `path` left in a folder when it was killed."""
    for draft in folder.glob(f"{staging_prefix(path)}*"):
        shutil.rmtree(draft, ignore_errors=True)


def file_state(path: str | Path) -> list[object]:
    """Return what changes when a file does."""
    if not os.path.isfile(path):
        return [str(path)]
    status = os.stat(path)
    return [os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def write_json(path: str | Path, content: Any, indent: int | None = None) -> None:
    with replacing(path) as staged:
        staged.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n")


def csv_text(text: str) -> str:
    """Keep a spreadsheet from reading a user's text as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
