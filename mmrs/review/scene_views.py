"""A layer's scenes as the page draws them. Its units are pixels, made square on the ground."""

import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import shapely

from mmrs.geometry import Boxes
from mmrs.geometry.ground import OFF_THE_BORDER
from mmrs.imagery.description import pixel_size
from mmrs.layer.checks import Check
from mmrs.layer.reading import Layer
from mmrs.layer.scenes import SearchedScene

_MARGIN = 0.5  # of a plot's side
_MOST_READ, _MOST_DOTS = 1_000, 5_000  # objects in view


def page_scale(scene: SearchedScene) -> np.ndarray:
    """The page's units in a pixel, across and down."""
    width, height = scene.info.object
    return np.array([1, width / height])


def on_page(scene: SearchedScene, pixels: Any) -> list:
    return (np.asarray(pixels) * page_scale(scene)).round(3).tolist()


def box_on_page(scene: SearchedScene, box: Any) -> list[float]:
    low, high = on_page(scene, np.reshape(box, (2, 2)))
    return [*low, *high]


def box_in_pixels(scene: SearchedScene, box: np.ndarray) -> np.ndarray:
    """The scene's whole pixels under a box of the page, and at least one."""
    low, high = box.reshape(2, 2) / page_scale(scene)
    low = np.floor(low).clip(0, np.subtract(scene.info.size, 1))
    return np.concatenate([low, np.ceil(high).clip(low + 1, scene.info.size)]).astype(int)


def rings_on_page(scene: SearchedScene, ground: Any) -> list:
    """Moved as `holds` moves a centre, so that the page agrees on what the ground holds."""
    rings = shapely.get_rings(shapely.get_parts(ground))
    return [on_page(scene, shapely.get_coordinates(ring) - OFF_THE_BORDER) for ring in rings]


def describe_scene(layer: Layer, scene: SearchedScene) -> dict[str, Any]:
    metres = pixel_size(scene.place)
    return {
        "index": layer.scenes.index(scene),
        "source": scene.info.source,
        "size": on_page(scene, scene.info.size),
        "object": scene.info.object[0],
        "metres": metres and metres[0],
    }


def describe_cell(layer: Layer, cell: int) -> dict[str, Any]:
    """Where a plot is, which is enough to fetch and frame its picture."""
    scene = layer.scene_of(cell)
    return {
        "cell": cell,
        "box": box_on_page(scene, scene.boxes_of(cell).bounds),
        "surroundings": box_on_page(scene, surroundings(scene, cell)),
        "outline": rings_on_page(scene, scene.ground_of(cell)),
        "scene": describe_scene(layer, scene),
    }


def surroundings(scene: SearchedScene, cell: int) -> np.ndarray:
    """The box in which a plot arrives with its picture and marks. It may leave the scene."""
    box = np.reshape(scene.boxes_of(cell).bounds, (2, 2))
    return (box + _MARGIN * np.ptp(box, axis=0) * [[-1], [1]]).ravel()


def describe_beside(layer: Layer, cell: int) -> Iterator[dict[str, Any]]:
    """The parts of adjoining files that show the rest of an object on the scene's edge."""
    scene = layer.scene_of(cell)
    around = Boxes(surroundings(scene, cell)).corners
    for index, other in enumerate(layer.scenes):
        if other.number not in scene.info.neighbours:
            continue
        theirs = Boxes.around(other.place.from_image(around, scene.place)).envelopes[0]
        theirs = theirs.round().clip(0, np.tile(other.info.size, 2))
        corners = scene.place.from_image(Boxes(theirs).corners, other.place)
        ours = Boxes.around(corners)
        # The page draws a picture upright, so one on a turned grid is left out.
        if (theirs[2:] > theirs[:2]).all() and np.allclose(corners, ours.corners, 0, 1):
            boxes = {"own": box_on_page(other, theirs), "box": box_on_page(scene, ours.envelopes)}
            yield {"index": index, **boxes}


def describe_map(layer: Layer, scene: SearchedScene, checks: Iterable[Check]) -> dict[str, Any]:
    """A scene with its grid, its searched ground and the part of that which is checked."""
    checked = [check.ground for check in checks if check.scene is scene and check.classes is None]
    scaled = zip(scene.edges, page_scale(scene), strict=True)
    return describe_scene(layer, scene) | {
        "edges": [(edges * scale).tolist() for edges, scale in scaled],
        "first_cell": scene.first_cell,
        "searched": rings_on_page(scene, scene.ground.simplify(0.5)),
        "checked": rings_on_page(scene, shapely.union_all(checked)),
    }


def centres_in(
    layer: Layer, file: sqlite3.Connection, scene: SearchedScene, box: np.ndarray
) -> list:
    """Of the objects in a box of the page. From afar, they are a sample of the detections."""
    left, top, right, bottom = pixels = box_in_pixels(scene, box)
    xs, ys = _centres_downwards(scene)
    start, end = np.searchsorted(ys, [top, bottom])
    rows = start + np.flatnonzero((left <= xs[start:end]) & (xs[start:end] < right))
    if len(rows) <= _MOST_READ:
        found = layer.features_on(file, scene, shapely.box(*pixels), is_strict=False)
        return on_page(scene, found.centres[:_MOST_DOTS])
    rows = rows[:: 1 + len(rows) // _MOST_DOTS]
    return on_page(scene, np.column_stack([xs[rows], ys[rows]]))


@lru_cache(maxsize=1)
def _centres_downwards(scene: SearchedScene) -> np.ndarray:
    centres = scene.detections.boxes.centres
    return centres[np.argsort(centres[:, 1])].T.copy()
