"""YOLO's label files: a line per object, in fractions of the image's width and height."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from mmrs.datasets import limits
from mmrs.datasets.parsing.raw_labels import COLUMNS, LABEL, PLACE, RawLabels
from mmrs.datasets.parsing.shapes import Box, box_around, centred
from mmrs.datasets.parsing.text import read_lines, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

# A box may overhang its image, but by less than half of it.
LARGEST_FRACTION = 1.5
EXTRA_NUMBERS = (
    "Numbers follow 'class cx cy w h', such as a score, a track id or keypoints. Remove them, or "
    "give kpt_shape in data.yaml; if the lines are polygons, pass --format yolo-polygons"
)
LINES_JUDGED = 2000
NEARLY_ALL = 0.9


def parse_line(line: str, class_count: int | None, keypoints: int = 0) -> Box:
    """`class cx cy w h`, or `class x1 y1 x2 y2 x3 y3 ...` for a polygon or a rotated box.

    `keypoints` is the number of values that follow a box.
    """
    fields = line.split()
    if keypoints and len(fields) not in (5, 5 + keypoints):
        cause = "A line is not a box and the keypoints of kpt_shape"
        raise BadLabel(cause, f"{len(fields)} values in {quoted(line)}")
    if keypoints:
        fields = fields[:5]
    if len(fields) < 5 or (len(fields) > 5 and len(fields) % 2 == 0):
        cause = "A line is neither 'class cx cy w h' nor a class and a polygon, set apart by spaces"
        raise BadLabel(cause, f"{len(fields)} values in {quoted(line)}")
    if "," in line:  # In a fraction, a comma never marks thousands.
        fields = [field.replace(",", ".") for field in fields]
    label, *values = to_numbers(fields)
    if not label.is_integer():
        raise BadLabel("A class id is not a whole number", quoted(fields[0]))
    count = class_count or limits.CLASSES
    if not 0 <= label < count:
        raise BadLabel("A class id is out of range", f"{label:g}; ids run from 0 to {count - 1}")
    if max(values) > LARGEST_FRACTION:
        if max(values[:4]) <= LARGEST_FRACTION:
            raise BadLabel(EXTRA_NUMBERS, quoted(line))
        raise BadLabel("Pixels where fractions of the image's size belong", quoted(line))
    return box_around(values, int(label)) if len(values) > 4 else Box(*centred(*values), int(label))


def read_label_file(
    image: Path, file: Path, class_count: int | None, report: Report, keypoints: int = 0
) -> RawLabels:
    lines = read_lines(file)
    if (table := _plain_boxes(lines, class_count or limits.CLASSES)) is not None:
        return RawLabels(image, file, table, fractions=True)
    parse = partial(parse_line, class_count=class_count, keypoints=keypoints)
    return RawLabels.parse(image, file, lines, parse, report, fractions=True)


def _plain_boxes(lines: list[tuple[int, str]], class_count: int) -> np.ndarray | None:
    """The table of a file whose lines are all sound boxes, in a third of `parse_line`'s time."""
    rows = [line.split() for _, line in lines]
    if {*map(len, rows)} != {5} or len(rows) > limits.OBJECTS_PER_IMAGE:
        return None
    try:
        numbers = [float(field) for row in rows for field in row]
    except ValueError:
        return None
    if not all(label.is_integer() and 0 <= label < class_count for label in set(numbers[::5])):
        return None
    values = np.array(numbers).reshape(-1, 5)
    if not np.abs(values[:, 1:]).max() <= LARGEST_FRACTION:
        return None
    table = np.zeros((len(rows), COLUMNS))
    centres, halves = values[:, 1:3], values[:, 3:] / 2
    table[:, :2], table[:, 2:4] = centres - halves, centres + halves
    table[:, LABEL], table[:, PLACE] = values[:, 0], [number for number, _ in lines]
    return table


def check_polygons(raw_labels: Sequence[RawLabels], report: Report) -> None:
    """Refuse long lines that nearly all start with a sound box, and make poor outlines.

    A real polygon's first two points pass for a box inside the image less than half of the time.
    Each folder is judged apart, since one batch of labels may come from another tool.
    """
    by_folder: dict[Path, list[tuple[RawLabels, int, np.ndarray]]] = {}
    for raw in (raw for raw in raw_labels if raw.outlines):
        lines = by_folder.setdefault(raw.source.parent, [])
        if len(lines) < LINES_JUDGED:
            lines += [(raw, row, points) for row, points in raw.outlines.items()]
    for lines in filter(None, by_folder.values()):
        boxes = [line for line in lines if _starts_with_a_box(line[2])]
        poor = [line for line in boxes if not _is_an_outline(line[2])]
        if len(boxes) >= NEARLY_ALL * len(lines) and len(poor) > (1 - NEARLY_ALL) * len(lines):
            raw, row, points = poor[0]
            detail = f"{points.size + 1} values, and {len(poor) - 1:,} more such lines"
            report.problem(raw.source, EXTRA_NUMBERS, detail, raw.place(row))


def _starts_with_a_box(points: np.ndarray) -> bool:
    centre, size = points[:2]
    return bool((size > 0).all() and (np.abs(centre - 0.5) + size / 2 <= 0.52).all())


def _is_an_outline(points: np.ndarray) -> bool:
    """A box's size, read as a point, makes a spike or a crossing."""
    edges = np.linalg.norm(points - np.roll(points, -1, 0), axis=1)
    if len(points) == 4:
        skew = np.linalg.norm(points[0] + points[2] - points[1] - points[3])
        return bool(skew < 0.05 * edges.sum())
    contour = points.astype(np.float32)
    is_solid = cv2.contourArea(contour) > 0.5 * cv2.contourArea(cv2.convexHull(contour))
    return bool(is_solid and edges[:2].sum() < 0.5 * edges.sum())
