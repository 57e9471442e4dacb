"""The ground that a search really saw, in a scene's pixels, and its size on the Earth."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import shapely
from rasterio import Affine, features

from mmrs.geometry import Georeference, Objects
from mmrs.geometry.ground import OFF_THE_BORDER
from mmrs.inference.job.journal import SearchedTile

_STEPS_PER_SIDE = 16  # a straight edge in one CRS is a curve in another


def seen_ground(boxes: np.ndarray, tiles: Iterable[SearchedTile]) -> Any:
    """The planned tiles, less nodata and what could not be read."""
    seen, unseen = [], []
    for tile in tiles:
        x1, y1, x2, y2 = boxes[tile.number].tolist()
        unseen += [shapely.box(*hole) for hole in tile.holes]
        if tile.blank is None:
            seen.append(shapely.box(x1, y1, x2, y2))
        elif not tile.blank.all():
            rows, columns = tile.blank.shape
            cells = Affine((x2 - x1) / columns, 0, x1, 0, (y2 - y1) / rows, y1)
            data = ~tile.blank
            shapes = features.shapes(data.view(np.uint8), data, transform=cells)
            seen += [shapely.geometry.shape(shape) for shape, _ in shapes]
        if tile.blank is not None and tile.found is not None:
            seen += _under_centres(tile.found, tile.blank, boxes[tile.number])
    return shapely.union_all(seen).difference(shapely.union_all(unseen)).simplify(0)


def _under_centres(found: Objects, blank: np.ndarray, box: np.ndarray) -> list[Any]:
    """The ground of each object that reaches into nodata as far as its centre.

    It is reported, so it must lie on searched ground, or no plot and no total would hold it.
    """
    centres, size = found[~found.ignored].boxes.centres, np.array(blank.shape[::-1])
    cells = ((centres + OFF_THE_BORDER - box[:2]) / (box[2:] - box[:2]) * size).astype(int)
    columns, rows = cells.clip(0, size - 1).T
    corners = np.floor(centres[blank[rows, columns]])
    patches = np.hstack([corners - 1, corners + 2]).clip(np.tile(box[:2], 2), np.tile(box[2:], 2))
    return list(shapely.box(*patches.T))


def owned_ground(
    seen: Any, place: Georeference, earlier: Iterable[tuple[Any, Georeference]], area: Any
) -> dict[str, Any]:
    """A scene's ground in each area. What it shares with an earlier neighbour is that one's.

    Args:
        earlier: Each such neighbour's seen ground, and its place.
        area: The area of interest in this scene's pixels, or None.
    """
    for theirs, their_place in earlier:
        seen = seen.difference(in_pixels_of(place, theirs, their_place))
    if not area:
        return {"": seen}
    return {name: seen.intersection(polygon) for name, polygon in area.polygons.items()}


def in_pixels_of(place: Georeference, shape: Any, own: Georeference) -> Any:
    """A shape in `own`'s pixels, moved to another scene's."""
    moved = shapely.transform(densified(shape, own), lambda xy: place.from_image(xy, own))
    return shapely.make_valid(moved)


def densified(shape: Any, place: Georeference) -> Any:
    return shapely.segmentize(shape, max(place.width, place.height) / _STEPS_PER_SIDE)


def square_kilometres(shapes: Sequence[Any], place: Georeference) -> list[float]:
    # An equal-area map that is centred on the scene, and so has no seam or pole in it.
    longitude, latitude = place.to_lonlat(np.array([[place.width, place.height]]) / 2)[0]
    equal_area = f"+proj=laea +lon_0={longitude:.0f} +lat_0={latitude:.0f} +datum=WGS84"
    outlines = densified(np.array(shapes, object), place)
    on_map = shapely.transform(outlines, lambda xy: place.to_map(xy, equal_area))
    return (shapely.area(on_map) / 1e6).tolist()
