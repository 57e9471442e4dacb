"""Which images show the same ground, so that a split never separates them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from mmrs.datasets.records import Record

# Roboflow names each augmented copy of x.jpg x_jpg.rf.HASH.jpg.
ROBOFLOW_COPY = re.compile(r"(_(jpe?g|png|tiff?|bmp|webp))*\.rf\.\w+$", re.I)
AUGMENTED_COPY = re.compile(r"([_ -]+(aug|flip|hflip|vflip|rot|copy)[a-z]*[_-]?\d*)+$", re.I)
# scene_512_1024, scene_x512_y0, scene_r3_c4, scene_0_0_640_640, DOTA's P0001__1__0___824.
TILE_POSITION = re.compile(r"(__[\d.]+(?=__))?([_-]+(x|y|r|c|row|col)?\d+){2}([_-]\d+){0,2}$", re.I)
TILE_NUMBER = re.compile(r"(?<=.)[_-]+(tile|chip|patch|crop|frame|slice|part)[_-]?\d+$", re.I)


def original_name(record: Record) -> str:
    """The image's stem, without the marks of a copy."""
    return AUGMENTED_COPY.sub("", ROBOFLOW_COPY.sub("", PurePosixPath(record.name).stem))


def scene_name(record: Record) -> str:
    """The name of the scene that the image was cut from, or else its own."""
    stem = original_name(record)
    return TILE_POSITION.sub("", TILE_NUMBER.sub("", stem))


def identical_files(paths: Iterable[Path]) -> dict[Path, bytes]:
    """A digest for each file that has an identical twin. Only files of equal size are read."""
    by_size = defaultdict(list)
    for path in paths:
        by_size[path.stat().st_size].append(path)
    by_digest = defaultdict(list)
    for path in (path for group in by_size.values() if len(group) > 1 for path in group):
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
        by_digest[digest.digest()].append(path)
    return {path: key for key, group in by_digest.items() if len(group) > 1 for path in group}


def group_by_keys(
    records: Sequence[Record], keys: Iterable[Iterable[Hashable]]
) -> list[list[Record]]:
    """Groups in which records are linked by any key that they share."""
    leader = list(range(len(records)))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = index = leader[leader[index]]
        return index

    first_with: dict[Hashable, int] = {}
    for index, own_keys in enumerate(keys):
        for key in own_keys:
            leader[find(index)] = find(first_with.setdefault(key, index))
    groups = defaultdict(list)
    for index, record in enumerate(records):
        groups[find(index)].append(record)
    return list(groups.values())
