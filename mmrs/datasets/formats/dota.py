"""DOTA: a line per object, `x1 y1 ... x4 y4 class [difficult]`."""

import re
from functools import partial
from pathlib import Path

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import label_candidates, read_per_image
from mmrs.datasets.parsing.raw_labels import ClassIndex, Labels, RawLabels
from mmrs.datasets.parsing.shapes import Box, box_around
from mmrs.datasets.parsing.text import read_lines, to_name, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.I)
DIFFICULTY = re.compile(r"(-1|[012])([.,]0*)?")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# As in 'Boeing 737'.
MODEL_NUMBER = re.compile(r"\d{3,4}")


def looks_like(line: str) -> bool:
    """YOLO's polygons hold numbers only, and an odd count of them."""
    fields = line.split()
    worded = len(fields) > 8 and bool(re.search(r"[^\d.,eE+-]", fields[8]))
    return bool(
        HEADER.match(line) or worded or (len(fields) == 10 and DIFFICULTY.fullmatch(fields[9]))
    )


def parse_line(line: str, met: ClassIndex) -> Box:
    fields = line.split()
    if len(fields) < 9:
        cause = "A line is not 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult', set apart by spaces"
        raise BadLabel(cause, f"{len(fields)} values in {quoted(line)}")
    corners, words = to_numbers(fields[:8]), fields[8:]
    flag = words.pop() if len(words) > 1 and DIFFICULTY.fullmatch(words[-1]) else ""
    for index, word in enumerate(words):
        is_id = len(words) == 1 and word.isdecimal()
        if NUMBER.fullmatch(word) and not (
            is_id or (index and flag and MODEL_NUMBER.fullmatch(word))
        ):
            cause = (
                "A number stands by the class, and is no difficulty of -1, 0, 1 or 2; remove it, "
                "or join it to the name with a hyphen"
            )
            raise BadLabel(cause, quoted(" ".join(fields[8:])))
    box = box_around(corners, met[to_name(" ".join(words))])
    return box._replace(difficult=flag[:1] in ("1", "2"))


def read(folder: Folder, report: Report) -> Labels:
    met = ClassIndex()

    def read_file(image: Path, file: Path) -> RawLabels:
        lines = [(number, line) for number, line in read_lines(file) if not HEADER.match(line)]
        return RawLabels.parse(image, file, lines, partial(parse_line, met=met), report)

    raw_labels = read_per_image(label_candidates(folder, ".txt"), read_file, folder, report)
    return Labels.in_name_order("dota", raw_labels, met)
