"""Which images show the same ground, so that a split never separates them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from mmrs.datasets.records import Record, sample_of

# Roboflow names each augmented copy of x.jpg x_jpg.rf.HASH.jpg.
ROBOFLOW_COPY = re.compile(r"(_(jpe?g|png|tiff?|bmp|webp))*\.rf\.\w+$", re.I)
AUGMENTED_COPY = re.compile(
    r"([_ -]+(aug(mented)?|[hv]?flip(ped)?|rot(ated)?|copy)[_ -]?\d*){1,3}$", re.I
)
# scene_512_1024, scene_x512_y0, scene_r3_c4, scene_0_0_640_640, DOTA's P0001__1__0___824.
TILE_POSITION = re.compile(
    r"(__[\d.]+(?=__))?([_-]+(x|y|r|c|row|col)?\d{1,9}){2}([_-]\d{1,9}){0,2}$", re.I
)
TILE_NUMBER = re.compile(r"(?<=.)[_-]+(tile|chip|patch|crop|frame|slice|part)[_-]?\d+$", re.I)
COUNTED = re.compile(r"(frame|img|image|tile|chip|patch|dji|dsc)?[\d_-]*", re.I)
# A larger number in a name is a date or a serial number.
LARGEST_OFFSET = 200_000


def original_name(record: Record) -> str:
    """The image's stem, without the marks of a copy."""
    return AUGMENTED_COPY.sub("", ROBOFLOW_COPY.sub("", PurePosixPath(record.name).stem))


def scene_name(record: Record) -> str:
    """The name of the scene that the image was cut from, or else its own."""
    stem = original_name(record)
    return TILE_POSITION.sub("", TILE_NUMBER.sub("", stem))


def folder_and_scene(record: Record) -> list[str]:
    """The image's folder, and its scene unless the name is only a count, as in every folder."""
    scene = scene_name(record)
    folder = f"{PurePosixPath(record.name).parent}/"
    return [folder] if COUNTED.fullmatch(scene) else [folder, scene]


def identical_files(paths: Iterable[Path]) -> dict[Path, bytes]:
    """A digest for each file that has an identical twin. Few files are read in full."""
    alike = defaultdict(list)
    for path in paths:
        alike[hashlib.sha256(sample_of(path)).digest()].append(path)
    by_digest = defaultdict(list)
    for path in (path for group in alike.values() if len(group) > 1 for path in group):
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
        by_digest[digest.digest()].append(path)
    return {path: key for key, group in by_digest.items() if len(group) > 1 for path in group}


def linked_groups(keys: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """Groups of indices into `keys`, linked by any key that two of them share."""
    leader: list[int] = []

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    first_with: dict[Hashable, int] = {}
    for index, own_keys in enumerate(keys):
        leader.append(index)
        for key in own_keys:
            leader[find(index)] = find(first_with.setdefault(key, index))
    groups = defaultdict(list)
    for index in range(len(leader)):
        groups[find(index)].append(index)
    return list(groups.values())


def overlapping_tiles(held: set[Record], records: Sequence[Record]) -> set[Record]:
    """The other tiles that share pixels with `held`, where names end in pixel offsets."""
    from scipy.spatial import KDTree

    offsets = {}
    for record in records:
        if not (position := TILE_POSITION.search(original_name(record))):
            return set()
        numbers = re.findall(r"\d+", position[0].removeprefix(position[1] or ""))
        offsets[record] = (int(numbers[0]), int(numbers[1]))
    side = min(min(record.width, record.height) for record in records)
    steps = [np.diff(np.unique(column)) for column in zip(*offsets.values(), strict=True)]
    # Rows and columns move in smaller steps than offsets do.
    if (
        not held
        or np.concatenate([[0], *steps]).max() < side / 8
        or max(offsets.values())[0] > LARGEST_OFFSET
    ):
        return set()
    rest = [record for record in records if record not in held]
    tree = KDTree([offsets[record] for record in held])
    distances, _ = tree.query([offsets[record] for record in rest], p=np.inf)
    near = {record for record, distance in zip(rest, distances, strict=True) if distance < side}
    return near if any(len(record.boxes) for record in set(rest) - near) else set()
