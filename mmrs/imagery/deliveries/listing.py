"""A list of files, indexed so that finding every product among them takes linear time."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from pathlib import Path

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"),
    *(".vrt", ".jp2", ".img", ".ntf", ".nitf", ".mbtiles"),  # only through rasterio
)
_METADATA_BYTES = 2**24


class Listing:
    def __init__(self, files: Iterable[Path]) -> None:
        self.files = list(files)
        self._names = [file.name for file in self.files]

    def named(self, pattern: re.Pattern) -> Iterator[tuple[re.Match, Path]]:
        """Yield each file whose whole name matches."""
        matches = zip(map(pattern.fullmatch, self._names), self.files, strict=True)
        return ((match, file) for match, file in matches if match)

    @cached_property
    def _by_folder(self) -> dict[Path, list[Path]]:
        folders = defaultdict(list)
        for file in self.files:
            folders[file.parent].append(file)
        return {folder: sorted(own, key=lambda f: f.name) for folder, own in folders.items()}

    @cached_property
    def _folders(self) -> list[Path]:
        return sorted(self._by_folder, key=lambda folder: folder.parts)

    def in_folder(self, folder: Path) -> list[Path]:
        return self._by_folder.get(folder, [])

    def beginning(self, start: Path) -> list[Path]:
        """The files beside `start` whose names begin with its name."""
        files = self.in_folder(start.parent)
        first = bisect_left(files, start.name, key=lambda file: file.name)
        later = (files[index] for index in range(first, len(files)))
        return list(takewhile(lambda file: file.name.startswith(start.name), later))

    def under(self, top: Path) -> list[Path]:
        """The files in a folder, at any depth."""
        first = bisect_left(self._folders, top.parts, key=lambda folder: folder.parts)
        later = (self._folders[index] for index in range(first, len(self._folders)))
        inside = takewhile(lambda folder: folder.parts[: len(top.parts)] == top.parts, later)
        return [file for folder in inside for file in self._by_folder[folder]]


def is_image(file: Path) -> bool:
    return file.name.lower().endswith(IMAGE_SUFFIXES)


def on_disk(folder: Path) -> list[Path]:
    """A folder's entries, or none if it cannot be listed."""
    with suppress(OSError):
        return [folder / name for name in sorted(os.listdir(folder)) if name[0] != "."]
    return []


def listed_files(metadata: Path, names: Iterable[str], listing: Listing) -> list[Path]:
    """The images that a file of metadata names, even if their case or format was changed since.

    Only the last part of each name is used, so that none leads to a URL or another folder.
    """
    lasts = dict.fromkeys(re.split(r"[\\/]", name)[-1] for name in names)
    files = [metadata.parent / name for name in lasts if name.isprintable()]
    if all(map(os.path.exists, files)):
        return files
    present = {f.stem.lower(): f for f in listing.in_folder(metadata.parent) if is_image(f)}
    return [f if os.path.exists(f) else present.get(f.stem.lower(), f) for f in files]


def text_of(file: Path) -> str:
    """Metadata is searched as text, since only a few of its values matter. Unreadable, it is ''."""
    with suppress(OSError), file.open("rb") as content:
        return content.read(_METADATA_BYTES).decode(errors="replace")
    return ""


def value_of(key: str, text: str) -> str:
    """The first value of a key, which is a pattern, in XML, in JSON or as KEY = VALUE."""
    found = re.search(
        rf'\b(?:{key})(?:(?: [^<>=]*=[^<>]*)?>|"\s*:|\s*=)\s*"?([^"<;,}}\s]+)', text, re.I
    )
    return found[1] if found else ""


def number_of(key: str, text: str, default: float) -> float:
    with suppress(ValueError):
        if abs(number := float(value_of(key, text))) < 1e9:
            return number
    return default
