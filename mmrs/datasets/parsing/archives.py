"""Zip files, unpacked within limits and with no path leaving their folder."""

import hashlib
import os
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from filelock import FileLock

from mmrs.datasets import limits
from mmrs.datasets.problems import BadLabel, quoted, refusing
from mmrs.files import cache_folder, file_state, staging_prefix

_IMAGES_COMPARED = 5
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, RuntimeError)


def is_zip(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        return content.read(4) == b"PK\x03\x04"
    return False


def entries_of(file: Path) -> list[str]:
    """Return its files' names in lower case, or none if it is damaged."""
    with suppress(OSError, *_DAMAGE), zipfile.ZipFile(file) as archive:
        return [name.lower() for name in archive.namelist()]
    return []


def has_been_unpacked(file: Path, images: Sequence[Path]) -> bool:
    """Whether any of these images is one of the archive's, by its name and content."""
    with suppress(OSError, *_DAMAGE), zipfile.ZipFile(file) as archive:
        checksums = defaultdict(set)
        for entry in archive.infolist():
            checksums[re.split(r"[\\/]", entry.filename)[-1], entry.file_size].add(entry.CRC)
        alike = (i for i in images if i.is_file() and (i.name, i.stat().st_size) in checksums)
        return any(
            _checksum(image) in checksums[image.name, image.stat().st_size]
            for image in islice(alike, _IMAGES_COMPARED)
        )
    return False


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as content:
        while block := content.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def unpack(file: Path, folder: Path, most_bytes: int) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            _check(archive.infolist(), file, min(most_bytes, shutil.disk_usage(folder).free))
            for entry in archive.infolist():
                entry.filename = entry.filename.replace("\\", "/")  # as old Windows tools write it
                archive.extract(entry, folder)  # which writes no link, and no more than is stated
    except (*_DAMAGE, OSError) as error:
        raise BadLabel("An archive cannot be unpacked", str(error)[:200]) from None


def _check(entries: Sequence[zipfile.ZipInfo], file: Path, most_bytes: int) -> None:
    if len(entries) > limits.ARCHIVE_ENTRIES:
        raise BadLabel(f"An archive has over {limits.ARCHIVE_ENTRIES:,} entries, the limit")
    size, packed = sum(entry.file_size for entry in entries), file.stat().st_size
    if size > min(most_bytes, max(limits.IMAGE_LABEL_BYTES, limits.ARCHIVE_RATIO * packed)):
        cause = (
            f"An archive unpacks to over {limits.ARCHIVE_RATIO} times its size, or past the size "
            "limit or the free space"
        )
        raise BadLabel(cause, f"{size:,} bytes")
    for entry in entries:
        if re.search(r"^([\\/]|\w:)|(^|[\\/])\.\.([\\/]|$)", entry.filename):
            raise BadLabel("A path leads out of its archive", quoted(entry.filename))
        if entry.flag_bits & 1:
            raise BadLabel("An archive needs a password; unpack it yourself")


def unpacked(files: Sequence[Path], name: str) -> Path:
    """Return a folder of this name in the user's cache, with the archives' contents."""
    top = Path(os.path.commonpath([file.parent for file in files]))
    # Each has a folder that is named after its path, so that namesakes stay apart.
    targets = [file.relative_to(top).with_suffix("") for file in files] if files[1:] else [Path()]
    nested = [str(target) for target in targets if target.parts[1:]]
    key = hashlib.sha256(ascii([*map(file_state, files), *nested]).encode()).hexdigest()[:24]
    folder = cache_folder("archives") / key / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / ".lock"):  # ranks and runs may start together
            raw = folder.with_name(staging_prefix(folder))
            try:
                if not folder.exists():
                    for file, target in zip(files, targets, strict=True):
                        (raw / target).mkdir(parents=True, exist_ok=True)
                        with refusing(file):
                            unpack(file, raw / target, limits.ARCHIVE_BYTES)
                if raw.exists():
                    raw.rename(folder)
            finally:
                shutil.rmtree(raw, ignore_errors=True)
    return folder
