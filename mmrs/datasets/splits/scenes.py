"""Which images show the same ground, so that a split never separates them."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from mmrs.datasets.records import Record, sample_of
from mmrs.errors import UserError
from mmrs.imagery import open_scene
from mmrs.imagery.deliveries.finding import stored_file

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
# A numbered chip of a satellite's scene, whose name holds its time.
TIMED_CHIP = re.compile(r"(.*\d{8}[_T]\d{6}_.*[a-z].*?)(_\d+)+", re.I)
LEAST_STRIDE = 32  # px
COUNTED = re.compile(r"(frame|img|image|tile|chip|patch|dji|dsc)?[\d_-]*", re.I)
# Of the pixels that two tiles share, which may have been compressed or stretched apart.
LEAST_CORRELATION = 0.8
PAIRS_TRIED = 20


def original_name(record: Record) -> str:
    """The image's stem, without the marks of a copy."""
    stem = posixpath.splitext(posixpath.basename(record.name))[0]
    return AUGMENTED_COPY.sub("", ROBOFLOW_COPY.sub("", stem))


def scene_name(record: Record) -> str:
    """The name of the scene that the image was cut from, or else its own."""
    stem = original_name(record)
    if timed := TIMED_CHIP.fullmatch(stem):
        return timed[1]
    return TILE_POSITION.sub("", TILE_NUMBER.sub("", stem))


def scene_names(records: Sequence[Record]) -> dict[Record, str]:
    """As `scene_name`, except where one number counts and the other does not.

    A tile's row and column both count, or are both in pixels. In img_173_1000, 173 is a site.
    """
    names = {record: scene_name(record) for record in records}
    numbers: dict[str, dict[Record, tuple[int, ...]]] = defaultdict(dict)
    for record, name in names.items():
        if pair := re.fullmatch(r"_(\d{1,9})_(\d{1,9})", original_name(record).removeprefix(name)):
            numbers[name][record] = tuple(map(int, pair.groups()))
    for name, own in numbers.items():
        steps = [np.diff(np.unique(each)) for each in zip(*own.values(), strict=True)]
        if all(map(len, steps)) and steps[0].min() == 1 and steps[1].min() >= LEAST_STRIDE:
            names |= {record: f"{name}_{site}" for record, (site, _) in own.items()}
    return names


def folder_and_scene(record: Record, scene: str) -> list[str]:
    """The image's folder, and its scene unless the name is only a count, as in every folder."""
    folder = f"{posixpath.dirname(record.name) or '.'}/"
    return [folder] if COUNTED.fullmatch(scene) else [folder, scene]


def identical_files(paths: Iterable[Path]) -> dict[Path, bytes]:
    """A digest for each file that has an identical twin. Few files are read in full."""
    alike = defaultdict(list)
    for path in paths:
        alike[hashlib.sha256(sample_of(path)).digest()].append(path)
    by_digest = defaultdict(list)
    for path in (path for group in alike.values() if len(group) > 1 for path in group):
        digest = hashlib.sha256()
        with stored_file(path).open("rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
        by_digest[digest.digest()].append(path)
    return {path: key for key, group in by_digest.items() if len(group) > 1 for path in group}


def linked_groups(keys: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """Groups of indices into `keys`, linked by any key that two of them share."""
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet()
    first_with: dict[Hashable, int] = {}
    for index, its_keys in enumerate(keys):
        groups.add(index)
        for key in its_keys:
            groups.merge(index, first_with.setdefault(key, index))
    return sorted(sorted(group) for group in groups.subsets())


def overlapping_tiles(held: set[Record], records: Sequence[Record]) -> set[Record]:
    """The other tiles that share pixels with `held`, where names end in pixel offsets.

    The names only propose an overlap, which some tiles' pixels must bear out. This finds the
    overlaps that are too narrow for `near_copies`.
    """
    from scipy.spatial import KDTree

    offsets = {}
    for record in records:
        if position := TILE_POSITION.search(original_name(record)):
            numbers = re.findall(r"\d+", position[0].removeprefix(position[1] or ""))
            offsets[record] = np.array(numbers[:2], np.int64)
    found: set[Record] = set()
    scenes = defaultdict(list)
    for record in offsets:
        scenes[scene_name(record)].append(record)
    for tiles in scenes.values():
        own, rest = [r for r in tiles if r in held], [r for r in tiles if r not in held]
        if not (own and rest):
            continue
        side = min(min(record.width, record.height) for record in tiles)
        gaps, nearest = KDTree([offsets[r] for r in own]).query(
            [offsets[r] for r in rest], p=np.inf
        )
        pairs = {r: own[i] for r, gap, i in zip(rest, gaps, nearest, strict=True) if gap < side}
        tried = list(pairs.items())[:: 1 + len(pairs) // PAIRS_TRIED]
        # Names give x or y first.
        shifts = ((a, b, (offsets[b] - offsets[a])[::step]) for a, b in tried for step in (1, -1))
        if any(_share_pixels(a, b, *shift.tolist()) for a, b, shift in shifts):
            found |= set(pairs)
    return found


def _share_pixels(first: Record, second: Record, x: int, y: int) -> bool:
    """Whether `second` lies at x, y in the pixels of `first`."""
    left, top = max(x, 0), max(y, 0)
    size = min(first.width, x + second.width) - left, min(first.height, y + second.height) - top
    if min(size) < 2 or size[0] * size[1] < 64:
        return False
    try:
        with open_scene(first.path) as one, open_scene(second.path) as other:
            parts = one.read((left, top, *size)), other.read((left - x, top - y, *size))
    except UserError:  # It is reported as a problem.
        return False
    rows = np.stack([part.mean(2).ravel() for part in parts])
    return bool(rows.std(1).min() > 0.5 and np.corrcoef(rows)[0, 1] >= LEAST_CORRELATION)
