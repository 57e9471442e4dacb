"""Finding files, and writing them so that they appear whole or not at all."""

import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any
from uuid import uuid4

STAGING_PREFIX = ".mmrs-partial-"
# On Windows, a virus scanner or an indexer holds a new file for a moment.
LOCK_WAIT_SECONDS = (0.05, 0.2, 0.5, 1.0, 3.0)
_SKIPPED_FOLDERS = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "lost+found",
    "node_modules",
    "runs",
    "work_dirs",
}
# A folder that holds one of these is a training run or a Python environment.
_SKIPPED_MARKERS = {"last.pth", "pyvenv.cfg"}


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
    """Return how the names of the folders in which this file is first written begin."""
    return f"{STAGING_PREFIX}{hashlib.sha256(os.fsencode(path.absolute())).hexdigest()[:8]}-"


def remove_temporaries(path: Path, folder: Path) -> None:
    """Delete what a writer of `path` left in a folder when it was killed."""
    for temporary in folder.glob(f"{staging_prefix(path)}*"):
        shutil.rmtree(temporary, ignore_errors=True)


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


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmrs", kind)


def cached_file(kind: str, suffix: str, content: bytes) -> Path:
    """Return a file in the user's cache that holds this content."""
    path = cache_folder(kind) / (hashlib.sha256(content).hexdigest()[:24] + suffix)
    if not path.exists():
        with replacing(path) as staged:
            staged.write_bytes(content)
    return path


def walk(top: Path, seen: set[str], skipped: list[Path] | None = None) -> Iterator[Path]:
    """Regular files in name order. Links are followed, last, and each folder is entered once.

    The folders of training runs and of software are not entered, and are added to `skipped`.
    """
    skipped = [] if skipped is None else skipped
    pending = [top]
    linked: list[Path] = []
    while pending or linked:
        folder = pending.pop() if pending else linked.pop()
        if (real := os.path.realpath(folder)) in seen:  # on some network drives every inode is 0
            continue
        seen.add(real)
        with os.scandir(folder) as listing:
            entries = sorted((e for e in listing if e.name[0] != "."), key=lambda e: e.name)
        if folder != top and any(entry.name in _SKIPPED_MARKERS for entry in entries):
            skipped.append(folder)
            continue
        # A broken link is listed, so that it is reported and not passed over.
        yield from (folder / e.name for e in entries if e.is_file() or not os.path.exists(e))
        for entry in reversed(entries):
            if entry.is_dir() and entry.name.lower() not in _SKIPPED_FOLDERS:
                (linked if entry.is_symlink() else pending).append(folder / entry.name)
            elif entry.is_dir() and entry.name[0] not in "_@":  # which only systems make
                skipped.append(folder / entry.name)


def sqlite_uri(path: PurePath) -> str:
    """Return a file's URI. SQLite takes no host, so a Windows share's goes into the path."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())
