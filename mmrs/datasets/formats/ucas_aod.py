"""UCAS-AOD: 510 Google Earth images of cars and 1,000 of airplanes (Zhu et al., 2015).

`CAR/P0001.png` and `PLANE/P0001.png` have their labels beside them, and the folder gives the
class. There is no official split. Ours has the 7:2:1 sizes of MHLDet's, and is fixed by the names.
"""

import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from mmrs.datasets.discovery.folder import Folder, split_in
from mmrs.datasets.discovery.pairing import make_raw_labels, pair_labels, split_lists
from mmrs.datasets.parsing.raw_labels import Labels, RawLabels
from mmrs.datasets.parsing.shapes import Box
from mmrs.datasets.parsing.text import opening, read_lines, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.datasets.records import Record
from mmrs.datasets.splits.holding_out import fixed_order
from mmrs.errors import UserError

CLASSES = ("car", "airplane")
FOLDERS = ("CAR", "PLANE")
IMAGES = (510, 1000)
NUMBERED = re.compile("P[0-9]{4}", re.I)
FIELDS = 13
SPLITS = ("7:2:1", "common")

SOURCE = (
    "https://github.com/ming71/UCAS-AOD-benchmark links to a download. Unpack it into {root}, so "
    "that it holds CAR/P0001.png, CAR/P0001.txt, ..., PLANE/P0001.png, PLANE/P0001.txt, ..."
)


def label_files(folder: Folder) -> list[Path]:
    return [
        file
        for file in folder.files(".txt")
        if file.parent.name.upper() in FOLDERS and NUMBERED.fullmatch(file.stem)
    ]


def recognises(folder: Folder) -> bool:
    lines = (opening(file).strip().partition("\n")[0] for file in label_files(folder)[:20])
    for line in lines:
        with suppress(BadLabel):
            # A YOLO polygon may have as many values, but they are fractions.
            if parse_line(line, 0).x2 > 2:
                return True
    return False


def parse_line(line: str, label: int) -> Box:
    """The line's own `x y w h`, which is tighter than the envelope of its four corners."""
    fields = line.split()
    if len(fields) != FIELDS:
        cause = "A line is not 'x1 y1 x2 y2 x3 y3 x4 y4 theta x y w h'"
        raise BadLabel(cause, f"{len(fields)} values in {quoted(line)}")
    *corners, _, x, y, width, height = to_numbers(fields)
    return Box(x, y, x + width, y + height, label, outline=corners)


def read(folder: Folder, report: Report, split: str | None = None) -> Labels:
    def read_file(image: Path, file: Path) -> RawLabels:
        parse = partial(parse_line, label=FOLDERS.index(file.parent.name.upper()))
        return RawLabels.parse(image, file, read_lines(file), parse, report, image_id=_number(file))

    pairs, _ = pair_labels(label_files(folder), folder, report)
    split_of = _common_split(folder, report) if split == "common" else _own_split()
    listing = [(i, split_of[n]) for i, file in pairs.items() if (n := _number(file)) in split_of]
    raw_labels = make_raw_labels(pairs, [*listing], read_file, folder, report)
    if unused := [image for image in folder.images if image not in pairs]:
        what = "Images left out for having no labels, as the negatives are in the paper"
        report.count(what, unused[0], number=len(unused))

    def name(splits: dict[str, list[Record]]) -> str:
        count = sum(map(len, splits.values()))
        stem = "UCAS-AOD-common" if split == "common" else "UCAS-AOD"
        return stem if count == sum(IMAGES) else f"{stem}-{count}"

    return Labels("ucas_aod", CLASSES, raw_labels, protocol="coco", name=name)


def _number(file: Path) -> int:
    """Return an image's number in the common lists: 1 to 1,510, airplanes after cars."""
    return int(file.stem[1:]) + IMAGES[0] * FOLDERS.index(file.parent.name.upper())


@cache
def _own_split() -> dict[int, str]:
    split_of = {}
    for kind, count in zip(FOLDERS, IMAGES, strict=True):
        files = [Path(kind, f"P{number:04}") for number in range(1, count + 1)]
        files.sort(key=lambda file: fixed_order(file.as_posix()))
        for rank, file in enumerate(files):
            tenth = 10 * rank // count
            split_of[_number(file)] = "train" if tenth < 7 else "val" if tenth < 9 else "test"
    return split_of


def _common_split(folder: Folder, report: Report) -> dict[int, str]:
    split_of = {}
    for file in split_lists(folder):
        with report.reading(file):
            for number, line in read_lines(file):
                if not NUMBERED.fullmatch(line):
                    raise BadLabel(
                        "A line is not a name like P0001", quoted(line), f"line {number}"
                    )
                if (split := split_in(file.stem)) in ("train", "val", "test"):
                    split_of[int(line[1:])] = split
    if not split_of and not report.problems:
        raise UserError(
            "The common split needs train.txt, val.txt and test.txt from "
            f"https://github.com/ming71/UCAS-AOD-benchmark in {folder.root / 'ImageSets'}."
        )
    return split_of
