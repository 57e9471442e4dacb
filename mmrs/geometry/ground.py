"""Ground as polygons: what it holds, and which rasters show the same. This needs shapely."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from mmrs.geometry.georeference import WGS84, CoordinateError, Georeference

# Neighbouring tiles of a mosaic share a few pixels, and are still different ground.
LEAST_SHARED_AREA = 0.01
# A centre on the border of two areas or plots is moved into one of them, by more pixels than a
# change of CRS could move it.
OFF_THE_BORDER = (0.011, 0.017)


def holds(ground: Any, centres: np.ndarray) -> np.ndarray:
    """Which objects belong to some ground, by their (N, 2) centres in its pixels."""
    shapely.prepare(ground)
    return shapely.intersects_xy(ground, *(centres + OFF_THE_BORDER).T)


def repaired(shapes: Any) -> Any:
    """Return valid shapes. Ground that two parts cover stays, where shapely's default drops it."""
    return shapely.make_valid(shapes, method="structure", keep_collapsed=False)


def polygons_in(shape: Any) -> Any:
    """A shape without the lines and points that an intersection leaves where two only touch."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.union_all(parts[shapely.area(parts) > 0])


class Footprints:
    """Each grid's outline in `crs`, or None, and a spatial index of them."""

    def __init__(self, grids: Sequence[Georeference], crs: Any) -> None:
        self.outlines = np.empty(len(grids), object)
        for index, grid in enumerate(grids):
            # A raster that cannot be drawn in the labels' CRS lies far from them.
            with suppress(CoordinateError):
                if grid.transform:
                    self.outlines[index] = _footprint(grid, crs)
        self.tree = shapely.STRtree(self.outlines)

    @classmethod
    def together(cls, grids: Sequence[Georeference]) -> "Footprints":
        """Draw the grids in their own CRS if they share one, and otherwise in degrees."""
        known = [grid.crs for grid in grids if grid.crs]
        return cls(grids, None if all(crs == known[0] for crs in known) else WGS84)

    def overlaps(self, least: float = LEAST_SHARED_AREA) -> list[tuple[int, int]]:
        """Pairs of indices, the lesser first, that share over `least` of the smaller's area."""
        first, second = self.tree.query(self.outlines)
        first, second = first[first < second], second[first < second]
        shared = shapely.area(shapely.intersection(self.outlines[first], self.outlines[second]))
        areas = shapely.area(self.outlines)
        linked = shared > least * np.minimum(areas[first], areas[second])
        return list(zip(first[linked].tolist(), second[linked].tolist(), strict=True))


def in_degrees(crs: Any) -> bool:
    return crs == WGS84 if isinstance(crs, str) else crs is not None and crs.is_geographic


def _footprint(grid: Georeference, crs: Any) -> shapely.Geometry:
    """One that passes the antimeridian is drawn on both sides of the map."""
    points = grid.outline(crs)
    rings = [points]
    if in_degrees(crs or grid.crs):
        points[:, 0] = np.unwrap(points[:, 0], period=360)
        turn = np.array([360, 0])
        if points[:, 0].max() > 180:
            rings.append(points - turn)
        if points[:, 0].min() < -180:
            rings.append(points + turn)
    return shapely.make_valid(shapely.MultiPolygon([shapely.Polygon(ring) for ring in rings]))
