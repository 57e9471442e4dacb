"""Pictures that go on past a file's edge, so that an object on a border is seen whole."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, CoordinateError
from mmrs.imagery import Scene
from mmrs.imagery.mosaic import may_be_collar
from mmrs.layer.scenes import SearchedScene
from mmrs.review.pictures import read_window


def reach_of(scene: SearchedScene) -> np.ndarray:
    """The x1, y1, x2, y2 that its pictures may show: with neighbours, a plot more on each side."""
    margin = np.array([edges[1] for edges in scene.edges]) * bool(scene.info.neighbours)
    return np.concatenate([-margin, scene.info.size + margin])


def read_with_neighbours(
    scene: SearchedScene,
    neighbours: Sequence[SearchedScene],
    box: np.ndarray,
    most: int,
    opened: Callable[[SearchedScene], Scene],
) -> np.ndarray:
    """As `read_window`, for a box in the scene's pixels that may leave it. Gaps are black."""
    corners, near = Boxes(box).corners[0, :3], {}
    for other in neighbours:
        with suppress(CoordinateError):
            theirs = other.place.from_image(corners, scene.place)
            if _part_in(other, theirs) is not None:
                near[other] = theirs
    if not near and np.array_equal(_part_in(scene, corners), box):
        return read_window(opened(scene), box, most)
    sides = box[2:] - box[:2]
    width, height = np.rint(sides * min(1.0, most / sides.max())).clip(1).astype(int).tolist()
    picture = np.zeros((height, width, 3), np.uint8)
    for other, theirs in near.items():
        with suppress(UserError):  # a missing neighbour must not hide the plot
            _paint(picture, other, theirs, opened)
    _paint(picture, scene, corners, opened)
    return picture


def _part_in(scene: SearchedScene, corners: np.ndarray) -> np.ndarray | None:
    """The scene's whole pixels under a parallelogram, given three of its corners."""
    points = np.vstack([corners, corners[0] + corners[2] - corners[1]]).round(3)
    ends = np.array([np.floor(points.min(0)), np.ceil(points.max(0))]).clip(0, scene.info.size)
    return ends.astype(int).ravel() if (ends[0] < ends[1]).all() else None


def _paint(
    picture: np.ndarray,
    scene: SearchedScene,
    corners: np.ndarray,
    opened: Callable[[SearchedScene], Scene],
) -> None:
    """`corners` are the picture's first three, in the scene's pixels."""
    if (part := _part_in(scene, corners)) is None:
        return
    height, width = picture.shape[:2]
    pixels = read_window(opened(scene), part, max(width, height))
    to_pixels = pixels.shape[1::-1] / (part[2:] - part[:2])
    # OpenCV counts from the middle of the first pixel.
    source = (corners - part[:2]) * to_pixels - 0.5
    target = np.array([[0, 0], [width, 0], [width, height]]) - 0.5
    matrix = cv2.getAffineTransform(source.astype(np.float32), target.astype(np.float32))
    moved = cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    ones = np.ones(pixels.shape[:2], np.uint8)
    is_inside = cv2.warpAffine(ones, matrix, (width, height), flags=cv2.INTER_NEAREST).view(bool)
    is_shown = is_inside & (~may_be_collar(moved) | ~picture.any(axis=2))
    picture[is_shown] = moved[is_shown]
