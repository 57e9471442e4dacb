"""Replacing only files that we wrote and that nobody has edited since.

A CSV file has no room for a checksum, so every output's is kept in a hidden folder beside it.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mmrs.errors import UserError
from mmrs.files import remove_temporaries, replacing

OWN_FOLDER = ".mmrs"
_SQLITE, _SQLITE_HEADER = b"SQLite format 3\0", 100


def is_ours(path: Path) -> bool:
    known = _known(path)
    return bool(known) and _checksum(path) in known


def remove_ours(path: Path, overwrite: bool = False) -> None:
    """Delete an earlier output if it is unedited or, with `overwrite`, in any case."""
    if path.is_file() and (overwrite or is_ours(path)):
        path.unlink()
        _receipt(path).unlink(missing_ok=True)


def check_not_an_input(output: Path, inputs: Iterable[str | Path | None]) -> None:
    if not output.exists():
        return
    has_inodes = output.stat().st_ino != 0  # some network drives give every file 0
    for path in (Path(each) for each in inputs if each and os.path.exists(each)):
        if output.samefile(path) if has_inodes else output.resolve() == path.resolve():
            raise UserError(f"{output} is an input, and is never overwritten. Choose another name.")


def check_replaceable(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder; the output is a file.")
    # SQLite would replay such a journal into the new file.
    if any(os.path.exists(f"{path}-{journal}") for journal in ("wal", "journal")):
        raise UserError(f"{path} is open in another program. Close it, or choose another name.")
    if overwrite or not path.exists() or not path.stat().st_size:
        return
    if not is_ours(path):
        cause = (
            "was changed after mmrs wrote it"
            if _known(path)
            else "exists, and may hold your own work"
        )
        raise UserError(f"{path} {cause}. Choose another name, or replace it with --overwrite.")


@contextmanager
def replacing_ours(path: Path, overwrite: bool) -> Iterator[Path]:
    """As `replacing`. The old file is checked last, since a long job leaves time to edit it."""
    remove_temporaries(path, path.parent)
    remove_temporaries(_receipt(path), _receipt(path).parent)
    with replacing(path) as staged:
        yield staged
        check_replaceable(path, overwrite)
        # With the old file's too, in case we are stopped before the new one takes its place.
        old = _known(path) & {_checksum(path)} if path.exists() else set()
        with replacing(_receipt(path)) as receipt:
            receipt.write_text("\n".join([_checksum(staged), *old]))


def _receipt(path: Path) -> Path:
    return path.parent / OWN_FOLDER / "written" / path.name


def _known(path: Path) -> set[str]:
    receipt = _receipt(path)
    return set(receipt.read_text(errors="replace").split()) if receipt.is_file() else set()


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        # A GIS that only looks at a GeoPackage may still advance the counters in its header.
        file.seek(_SQLITE_HEADER if file.read(len(_SQLITE)) == _SQLITE else 0)
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
