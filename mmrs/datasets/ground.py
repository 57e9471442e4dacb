"""Where a raster's pixels lie on the map."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import RasterioError

from mmrs.datasets.report import BadLabel
from mmrs.datasets.scenes import linked_groups
from mmrs.imagery import Scene
from mmrs.imagery.gdal import environment

POINTS_PER_EDGE = 8
# Neighbouring tiles of a mosaic share a few pixels, and are still different ground.
LEAST_SHARED_AREA = 0.01


@dataclass(frozen=True)
class Grid:
    """A raster's size and georeferencing. One with no transform has pixel coordinates only."""

    width: int
    height: int
    transform: Affine | None
    crs: CRS | None

    @classmethod
    def of(cls, scene: Scene) -> "Grid":
        return cls(scene.width, scene.height, scene.transform, scene.crs)

    def to_map(self, pixels: np.ndarray) -> np.ndarray:
        return _apply(self.transform or Affine.identity(), pixels)

    def to_pixels(self, points: np.ndarray, crs: CRS | None) -> np.ndarray:
        return _apply(~(self.transform or Affine.identity()), reproject(points, crs, self.crs))

    def footprint(self, crs: CRS | None) -> shapely.Polygon:
        """The outline in `crs`. Its edges bend there, so they get points of their own."""
        outline = shapely.box(0, 0, self.width, self.height)
        outline = shapely.segmentize(outline, max(self.width, self.height) / POINTS_PER_EDGE)
        return shapely.transform(outline, lambda xy: reproject(self.to_map(xy), self.crs, crs))


class Footprints:
    """Each grid's outline in `crs`, or None, and a spatial index of them."""

    def __init__(self, grids: Sequence[Grid], crs: CRS | None) -> None:
        self.outlines = np.empty(len(grids), object)
        for index, grid in enumerate(grids):
            # A raster that cannot be drawn in the labels' CRS lies far from them.
            with suppress(BadLabel):
                if grid.transform:
                    self.outlines[index] = shapely.make_valid(grid.footprint(crs))
        self.tree = shapely.STRtree(self.outlines)


def reproject(points: np.ndarray, source: CRS | None, target: CRS | None) -> np.ndarray:
    """(N, 2) x, y points. Where either CRS is unknown, the two are taken to be the same."""
    if source is None or target is None or source == target or not len(points):
        return points
    try:
        with environment():
            moved = np.column_stack(warp.transform(source, target, points[:, 0], points[:, 1]))
        if not np.isfinite(moved).all():
            raise ValueError("they lie outside its area of use")
    except (CPLE_BaseError, RasterioError, ValueError) as error:
        cause = "Coordinates cannot be converted between the labels' CRS and a raster's"
        raise BadLabel(cause, str(error)[:200]) from None
    return moved


def overlapping(grids: Sequence[Grid]) -> list[list[int]]:
    """Groups of indices of grids that are linked by shared ground."""
    known = [grid.crs for grid in grids if grid.crs]
    crs = None if all(crs == known[0] for crs in known) else CRS.from_epsg(4326)
    footprints = Footprints(grids, crs)
    outlines = footprints.outlines
    first, second = footprints.tree.query(outlines)
    shared = shapely.area(shapely.intersection(outlines[first], outlines[second]))
    areas = shapely.area(outlines)
    linked = shared > LEAST_SHARED_AREA * np.minimum(areas[first], areas[second])
    keys = [[index] for index in range(len(grids))]
    for one, other in zip(first[linked].tolist(), second[linked].tolist(), strict=True):
        keys[one].append(other)
    return linked_groups(keys)


def _apply(transform: Affine, points: np.ndarray) -> np.ndarray:
    t = transform
    return points @ np.array([[t.a, t.d], [t.b, t.e]]) + [t.c, t.f]
