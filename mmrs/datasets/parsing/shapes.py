"""Labelled shapes as boxes. An outline is a flat list of x1, y1, x2, y2, ..., in pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mmrs.datasets.problems import BadLabel

# Labels that stand for no class: a region to ignore in all of them, and an object to leave out.
ANY_CLASS, DROPPED = -1, -2

# A box is rotated if it fills less than this of its envelope, as a square does at 5 degrees.
ROTATED_FILL = 0.85
# A circle fills 0.79 of the square around it, and a rectangle all of it.
_MOST_FILLED_IF_ROUND, _LONGEST_IF_ROUND = 0.9, 1.25

Envelope = tuple[float, float, float, float]


class Box(NamedTuple):
    """An `outline` of four points is a rotated box's corners, and a longer one is a polygon."""

    x1: float
    y1: float
    x2: float
    y2: float
    label: int
    ignored: bool = False
    area: float = 0
    difficult: bool = False
    outline: Sequence[float] = ()


def envelope(points: Sequence[float]) -> Envelope:
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def box_around(outline: Sequence[float], label: int) -> Box:
    return Box(*envelope(outline), label, outline=outline)


def polygon(points: Sequence[float]) -> list[float]:
    """An outline of five points or more, which is never taken for a rotated box's corners."""
    if len(points) < 6 or len(points) % 2:
        raise BadLabel("A polygon is not three or more pairs of x and y", f"{len(points)} values")
    return [*points, *points[:4]] if len(points) < 10 else [*points]


def rotated_corners(
    box: Sequence[float], radians: float, pivot: tuple[float, float] | None = None
) -> list[float]:
    """Return the corners of x1, y1, x2, y2, rotated clockwise about `pivot` or its centre."""
    x1, y1, x2, y2 = box
    if x2 < x1 or y2 < y1:
        raise BadLabel("A box has a negative size", f"{x2 - x1:g} x {y2 - y1:g} px")
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(radians), math.sin(radians)
    offsets = ((x - px, y - py) for x, y in ((x1, y1), (x2, y1), (x2, y2), (x1, y2)))
    return [v for x, y in offsets for v in (px + x * cos - y * sin, py + x * sin + y * cos)]


def centred(x: float, y: float, width: float, height: float) -> Envelope:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def ellipse(x: float, y: float, rx: float, ry: float, radians: float, label: int) -> Box:
    cos, sin = math.cos(radians), math.sin(radians)
    sides = 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos)
    outline = rotated_corners(centred(x, y, 2 * rx, 2 * ry), radians)
    return Box(*centred(x, y, *sides), label, outline=outline)


def corners_of(points: np.ndarray, aspect: float = 1.0) -> np.ndarray:
    """(4, 2): four points in order round their box, and the least rectangle around any others.

    It is a rectangle on the ground, where a pixel is `aspect` times as tall as it is wide. A round
    outline has no orientation, and gets its envelope.
    """
    if len(points) == 4:
        # Of the three ways to join them, one that crosses itself has less area than another.
        a, b, c, d = points.tolist()
        return np.array(max((a, b, c, d), (a, b, d, c), (a, c, b, d), key=_doubled_area))
    points = points * [1, aspect]
    # OpenCV works in float32, so only its angle is used.
    near = (points - points[0]).astype(np.float32)
    _, sides, degrees = cv2.minAreaRect(near)
    size, filled = sides[0] * sides[1], cv2.contourArea(cv2.convexHull(near))
    is_round = filled < _MOST_FILLED_IF_ROUND * size and max(sides) < _LONGEST_IF_ROUND * min(sides)
    angle = (
        0
        if is_round and size > ROTATED_FILL * np.ptp(near, axis=0).prod()
        else math.radians(degrees)
    )
    axes = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    along = points @ axes.T
    (x1, y1), (x2, y2) = along.min(0), along.max(0)
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]) @ axes / [1, aspect]


def _doubled_area(corners: Sequence[Sequence[float]]) -> float:
    a, b, c, d = corners
    return abs((c[0] - a[0]) * (d[1] - b[1]) - (c[1] - a[1]) * (d[0] - b[0]))
