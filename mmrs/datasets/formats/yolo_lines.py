"""YOLO's label files: a line per object, in fractions of the image's width and height."""

from functools import partial
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.formats.drafts import Box, Draft, envelope, parse_boxes
from mmrs.datasets.formats.text import read_lines, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

# A box may overhang its image, but by less than half of it.
LARGEST_FRACTION = 1.5


def parse_line(line: str, class_count: int | None, keypoints: bool = False) -> Box:
    """`class cx cy w h`, or `class x1 y1 x2 y2 x3 y3 ...` for a polygon or a rotated box."""
    fields = line.split()[:5] if keypoints else line.split()
    if len(fields) < 5 or (len(fields) > 5 and len(fields) % 2 == 0):
        cause = "A line is neither 'class cx cy w h' nor a class and a polygon, set apart by spaces"
        raise BadLabel(cause, f"{len(fields)} values in {quoted(line)}")
    label, *values = to_numbers(fields)
    if not label.is_integer():
        raise BadLabel("A class id is not a whole number", quoted(fields[0]))
    count = class_count or limits.CLASSES
    if not 0 <= label < count:
        raise BadLabel("A class id is out of range", f"{label:g}; ids run from 0 to {count - 1}")
    if max(values) > LARGEST_FRACTION:
        raise BadLabel("Pixels where fractions of the image's size belong", quoted(line))
    if len(values) > 4:
        return Box(*envelope(values), int(label))
    x, y, width, height = values
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, int(label))


def read_label_file(
    image: Path, file: Path, class_count: int | None, report: Report, keypoints: bool = False
) -> Draft:
    parse = partial(parse_line, class_count=class_count, keypoints=keypoints)
    return Draft(image, file, parse_boxes(read_lines(file), parse, file, report), fractions=True)
