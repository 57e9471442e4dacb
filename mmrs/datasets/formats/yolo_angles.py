"""YOLO lines that end in an angle: `class cx cy w h angle`, rotated clockwise on screen."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mmrs.datasets.formats.yolo_lines import parse_line
from mmrs.datasets.parsing.raw_labels import RawLabels
from mmrs.datasets.parsing.shapes import Box, box_around, rotated_corners
from mmrs.datasets.parsing.text import read_lines, to_number
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.errors import UserError
from mmrs.imagery import open_scene

UNITS = {"yolo-radians": 1.0, "yolo-degrees": math.pi / 180}
UNCERTAIN = (
    "A sixth value may be a score, a track id or an angle. Remove it or, for an angle, pass "
    "--format yolo-radians or --format yolo-degrees"
)
_FILES_JUDGED = 2000


def sixth_values(files: Sequence[Path]) -> np.ndarray:
    """Return the last value of each line, if every line has six."""
    values: list[float] = []
    for file in files[:: 1 + len(files) // _FILES_JUDGED]:
        with suppress(BadLabel, OSError):  # reported when the file is read
            rows = [line.split() for _, line in read_lines(file)]
            if any(len(row) != 6 for row in rows):
                return np.zeros(0)
            values += [to_number(row[5].replace(",", ".")) for row in rows]
    return np.array(values)


def certain_unit(values: np.ndarray) -> str | None:
    """Return the format that these can only be in. Scores run to 1, and ids are whole."""
    largest, degrees = np.abs(values).max(), np.degrees(values)
    if not (values % 1).any():
        return "yolo-degrees" if values.min() < -2 * math.pi and largest <= 360 else None
    if largest > 2 * math.pi + 0.01:
        return "yolo-degrees" if largest <= 360 else None
    # A score is a whole number of degrees, to four decimals, once in 170 times.
    are_whole = np.abs(degrees - degrees.round()).max() < math.degrees(5e-5)
    return "yolo-radians" if values.min() < 0 or largest > 1 or are_whole else None


def read_file(
    image: Path, file: Path, class_count: int | None, report: Report, format: str
) -> RawLabels:
    try:
        with open_scene(image) as scene:  # since a box turns in pixels, and not in fractions
            size = scene.width, scene.height
    except UserError:  # reported with the other images
        return RawLabels(image, file)

    def parse(line: str) -> Box:
        if len(fields := line.split()) != 6:
            raise BadLabel("A line is not 'class cx cy w h angle'", quoted(line))
        box = parse_line(" ".join(fields[:5]), class_count)
        radians = to_number(fields[5].replace(",", ".")) * UNITS[format]
        return box_around(
            rotated_corners(np.multiply(box[:4], size * 2).tolist(), radians), box.label
        )

    return RawLabels.parse(image, file, read_lines(file), parse, report)
