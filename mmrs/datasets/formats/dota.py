"""DOTA: a line per object, `x1 y1 ... x4 y4 class [difficult]`, read as the corners' envelope."""

import re
from pathlib import Path

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import label_candidates, make_drafts, pair_labels, read_lists
from mmrs.datasets.formats.drafts import (
    DIFFICULT,
    Box,
    ClassIndex,
    Draft,
    Labels,
    envelope,
    in_name_order,
    parse_boxes,
)
from mmrs.datasets.formats.text import read_lines, to_name, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.I)
DIFFICULTIES = ("0", "1", "2")


def looks_like(line: str) -> bool:
    """YOLO's polygons hold numbers only, and an odd count of them."""
    fields = line.split()
    worded = len(fields) > 8 and bool(re.search(r"[^\d.,eE+-]", fields[8]))
    return bool(HEADER.match(line)) or worded or (len(fields) == 10 and fields[9] in DIFFICULTIES)


def parse_line(line: str, met: ClassIndex) -> tuple[Box, bool]:
    """The box, and whether it is marked difficult."""
    fields = line.split()
    if len(fields) < 9:
        cause = "A line is not 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult', set apart by spaces"
        raise BadLabel(cause, f"{len(fields)} values in {quoted(line)}")
    corners = envelope(to_numbers(fields[:8]))
    flag = fields.pop() if len(fields) > 9 and re.fullmatch(r"[012](\.0*)?", fields[-1]) else "0"
    return Box(*corners, met[to_name(" ".join(fields[8:]))]), flag[0] != "0"


def read(folder: Folder, report: Report) -> Labels:
    met = ClassIndex()

    def read_file(image: Path, file: Path) -> Draft:
        def parse(line: str) -> Box:
            box, difficult = parse_line(line, met)
            if difficult:
                report.count(DIFFICULT, file)
            return box

        lines = [(number, line) for number, line in read_lines(file) if not HEADER.match(line)]
        return Draft(image, file, parse_boxes(lines, parse, file, report))

    pairs = pair_labels(label_candidates(folder, ".txt"), folder, report)
    drafts = make_drafts(pairs, read_lists(folder, report), read_file, folder, report)
    return Labels("dota", in_name_order(drafts, met), drafts)
