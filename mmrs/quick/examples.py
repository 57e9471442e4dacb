"""Labelled ground at the network's scale, and the rows of features that a head learns from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cv2
import numpy as np

from mmrs.datasets.scale import UNKNOWN_RESOLUTION, typical_gsd
from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, scaling, translation
from mmrs.imagery import Imagery, Scene, Window, resize
from mmrs.imagery.description import Pair, zoom_to
from mmrs.models.heatmap import OBJECT_SIDE, STRIDE, Heatmap
from mmrs.quick.features import Maps, features_at

SYMMETRIES = 8
_MOST_ENLARGED = 2  # more adds no detail, at the square of the cost
_SIZE_JITTER, _COLOUR_JITTER = 0.3, 0.3  # as logarithms
# Input pixels. An object on the edge of checked ground is often unlabelled, or is another plot's.
_BORDER = 8
_CONTEXT = 24  # input pixels around checked ground, so that the objects on its edge are seen whole


@dataclass(frozen=True, eq=False)
class Example:
    """A picture at the network's scale, and the objects in it."""

    pixels: np.ndarray
    objects: Objects  # none is ignored
    is_checked: np.ndarray  # (rows, columns): where an object with no label cannot be
    unlabelled: Sequence[int] = ()  # classes that nobody looked for in it
    matrix: np.ndarray = field(default_factory=lambda: np.eye(3))  # from its scene's pixels

    @classmethod
    def read(
        cls,
        scene: Scene,
        window: Window,
        zoom: Pair,
        objects: Objects,
        outlines: Iterable[np.ndarray],
    ) -> "Example":
        """Read a window of a scene. `outlines` are the rings of its checked ground.

        They and `objects` are in the scene's pixels.
        """
        pixels, matrix = read_zoomed(scene, window, zoom)
        objects = objects.with_boxes(Boxes(objects.boxes.envelopes)).mapped(matrix)
        ground = np.zeros(pixels.shape[:2], np.uint8)
        rings = (ring @ matrix[:2, :2].T + matrix[:2, 2] - 0.5 for ring in outlines)
        cv2.fillPoly(ground, [ring.round().astype(np.int32) for ring in rings], 1)
        border = min(_BORDER, min(ground.shape) // 8)
        is_checked = cv2.erode(ground, np.ones((2 * border + 1,) * 2), borderValue=0).view(bool)
        for x1, y1, x2, y2 in objects.boxes.envelopes[objects.ignored].clip(0).round().astype(int):
            is_checked[y1:y2, x1:x2] = False
        x, y = np.floor(objects.boxes.centres).astype(int).T
        is_ours = ~objects.ignored & (x >= 0) & (y >= 0) & (x < pixels.shape[1]) & (y < len(pixels))
        is_ours[is_ours] = ground[y[is_ours], x[is_ours]]
        return cls(pixels, objects[is_ours], is_checked, matrix=matrix)

    def is_checked_at(self, points: np.ndarray) -> np.ndarray:
        x, y = points.astype(int).clip(0, np.array(self.is_checked.shape[::-1]) - 1).T
        return self.is_checked[y, x]

    def varied(self, symmetry: int, rng: np.random.Generator) -> "Example":
        """Return one of its eight flips and turns, with a slightly other size and colour."""
        height, width = self.is_checked.shape
        factor = np.exp(rng.uniform(-_SIZE_JITTER, _SIZE_JITTER))
        size = np.array([max(round(side * factor), 1) for side in (width, height)])
        pixels = resize(self.pixels, *size.tolist())
        is_checked = cv2.resize(self.is_checked.view(np.uint8), size, None, 0, 0, cv2.INTER_NEAREST)
        corners = self.objects.boxes.envelopes.reshape(-1, 2, 2) * size / [width, height]
        for axis in (axis for axis in (0, 1) if symmetry >> axis & 1):
            pixels, is_checked = np.flip(pixels, 1 - axis), np.flip(is_checked, 1 - axis)
            corners[..., axis] = size[axis] - corners[:, ::-1, axis]
        if symmetry & 4:
            pixels, is_checked, corners = pixels.swapaxes(0, 1), is_checked.T, corners[..., ::-1]
        gains = np.exp(_COLOUR_JITTER * (rng.uniform(-1, 1) + rng.uniform(-0.4, 0.4, 3)))
        gamma = np.exp(_COLOUR_JITTER * rng.uniform(-1.5, 1.5))
        levels = (255 * np.linspace(0, 1, 256)[:, None] ** gamma * gains).clip(0, 255)
        pixels = cv2.LUT(np.ascontiguousarray(pixels), levels.astype(np.uint8)[:, None])
        objects = self.objects.with_boxes(Boxes(corners.reshape(-1, 4)))
        return replace(self, pixels=pixels, objects=objects, is_checked=is_checked.view(bool))


def read_zoomed(scene: Scene, window: Window, zoom: Pair) -> tuple[np.ndarray, np.ndarray]:
    """Return a window's picture at the network's scale, and the matrix from the scene to it."""
    x, y, width, height = window
    size = [
        max(round(side * factor), 1) for side, factor in zip((width, height), zoom, strict=True)
    ]
    matrix = scaling(size[0] / width, size[1] / height) @ translation(-x, -y)
    return resize(scene.read_masked(window)[0], *size), matrix


def with_context(bounds: Iterable[float], scene: Scene, zoom: Pair) -> Window:
    """Return the window around x1, y1, x2 and y2 that the network should see."""
    corners = np.reshape([*bounds], (2, 2)) + np.outer([-1, 1], _CONTEXT / np.array(zoom))
    (x1, y1), (x2, y2) = corners.round().clip(0, [scene.width, scene.height]).astype(int).tolist()
    return x1, y1, x2 - x1, y2 - y1


def fit_zoom(
    imagery: Imagery,
    objects: Sequence[Objects],
    pixel_sizes: Sequence[Pair | None],
    gsd: float | None = None,
) -> Imagery:
    """Return `imagery` at the scale that suits some images' objects, or at `gsd`.

    Each class counts alike. The zoom moves in steps, so that one more object seldom changes it.
    """
    known = np.array([size for size in pixel_sizes if size]).reshape(-1, 2)
    image_gsd = typical_gsd(known) if len(known) else None
    if gsd:
        if not image_gsd:
            raise UserError(UNKNOWN_RESOLUTION)
        return replace(imagery, gsd=gsd, image_gsd=image_gsd, zoom=image_gsd / gsd)
    areas = (
        each.boxes.areas * (np.prod(zoom_to(image_gsd, size)) if image_gsd and size else 1)
        for each, size in zip(objects, pixel_sizes, strict=True)
    )
    sides, labels = np.sqrt(np.concatenate([*areas])), Objects.concatenate(objects).labels
    typical = np.mean([np.log2(np.median(sides[labels == each])) for each in np.unique(labels)])
    zoom = float(min(2 ** (round(4 * (np.log2(OBJECT_SIDE) - typical)) / 4), _MOST_ENLARGED))
    return replace(imagery, gsd=image_gsd and image_gsd / zoom, image_gsd=image_gsd, zoom=zoom)


class Rows(NamedTuple):
    """Some cells, and what a head should say at each."""

    features: np.ndarray
    scores: np.ndarray  # (cells, classes); NaN where nothing is known
    boxes: np.ndarray  # (cells, 4): the nearest object's centre from the cell, and its sides

    def taken(self, selection: np.ndarray) -> "Rows":
        return Rows(*(column[selection] for column in self))


def sample_rows(view: Example, maps: Maps, classes: int, rng: np.random.Generator) -> Rows:
    """Return the cells near each object, and a sample of the checked ground between them."""
    height, width = (side // STRIDE for side in view.is_checked.shape)
    cells = Heatmap.of(boxes := view.objects.boxes, height, width)
    is_checked = view.is_checked[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE][:height, :width]
    shares = cells.weights * (cells.is_near | is_checked)
    row, column = np.nonzero(rng.random(shares.shape) < shares)

    targets, objects, is_near, _ = (each[row, column] for each in cells)
    scores = np.zeros((len(row), classes), np.float32)
    scores[np.ix_(np.flatnonzero(~is_near), np.array(view.unlabelled, int))] = np.nan
    near = np.flatnonzero(objects >= 0)
    scores[near, view.objects.labels[objects[near]]] = targets[near]
    # One more, for the cells that are near no object.
    wanted = np.vstack([np.hstack([boxes.centres, boxes.sides]), [0, 0, 1, 1]])[objects]
    wanted[:, :2] -= (np.column_stack([column, row]) + 0.5) * STRIDE
    return Rows(features_at(maps, row, column), scores, wanted.astype(np.float32))
