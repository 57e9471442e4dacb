"""Ground as polygons: what it holds, and which rasters show the same. This needs shapely."""

from collections.abc import Iterator, Sequence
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
_WIDEST_GAP = 1.5  # px between sheets that abut
_OUTLINES_AT_ONCE = 64
_ANTIMERIDIAN = 180 - 1e-6  # degrees; a sheet that ends there abuts one on the map's other side
_POLYGON_TYPES = shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON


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


def only_polygons(shapes: np.ndarray) -> np.ndarray:
    """As `polygons_in`, for many shapes, most of which are polygons already."""
    shapes = np.array(shapes, object)
    is_mixed = ~np.isin(shapely.get_type_id(shapes), _POLYGON_TYPES)
    shapes[is_mixed] = [polygons_in(shape) for shape in shapes[is_mixed]]
    return shapes


def clipped(shapes: np.ndarray, ground: Any) -> np.ndarray:
    """The part of each polygon on some ground. Those wholly on it or off it cost little."""
    shapely.prepare(ground)
    parts, meets = np.array(shapes, object), shapely.intersects(ground, shapes)
    is_cut = meets & ~shapely.contains(ground, shapes)
    parts[~meets] = shapely.Polygon()
    parts[is_cut] = only_polygons(shapely.intersection(parts[is_cut], ground))
    return parts


class Footprints:
    """Each grid's outline in `crs`, or None, and a spatial index of them."""

    def __init__(self, grids: Sequence[Georeference], crs: Any) -> None:
        self.outlines = np.empty(len(grids), object)
        self._pixels = np.array([grid.width * grid.height for grid in grids])
        self._wraps, rectangles = False, {}
        for index, grid in ((i, grid) for i, grid in enumerate(grids) if grid.transform):
            is_in_degrees = in_degrees(crs or grid.crs)
            self._wraps |= is_in_degrees
            if not is_in_degrees and (crs is None or crs is grid.crs or crs == grid.crs):
                ends = (0, 0), (grid.width, 0), (grid.width, grid.height), (0, grid.height)
                rectangles[index] = [grid.transform @ corner for corner in ends]
            else:
                # A raster that cannot be drawn in the labels' CRS lies far from them.
                with suppress(CoordinateError):
                    self.outlines[index] = _footprint(grid, crs)
        if rectangles:
            self.outlines[list(rectangles)] = shapely.polygons(list(rectangles.values()))
        self.tree = shapely.STRtree(self.outlines)

    @classmethod
    def together(cls, grids: Sequence[Georeference]) -> "Footprints":
        """Draw the grids in their own CRS if they share one, and otherwise in degrees."""
        known = [grid.crs for grid in grids if grid.crs]
        is_shared = all(crs is known[0] or crs == known[0] for crs in known)
        return cls(grids, None if is_shared else WGS84)

    def overlaps(self, least: float = LEAST_SHARED_AREA) -> list[tuple[int, int]]:
        """Pairs of indices, the lesser first, that share over `least` of the smaller's area."""
        return [(a, b) for a, b, share in self.meeting(range(len(self.outlines))) if share > least]

    def meeting(self, among: Sequence[int]) -> Iterator[tuple[int, int, float]]:
        """Yield each pair that overlaps or abuts, and the share of the smaller that both cover.

        The lesser index is first. A caller that stops early has paid only for what it took.
        """
        indices = np.sort(np.array(among, int))
        outlines = self.outlines[indices]
        tree = shapely.STRtree(outlines)
        if self._wraps:  # so that ground which is drawn on both sides of the map counts once
            outlines = shapely.intersection(outlines, shapely.box(-180, -91, 180, 91))
        areas = shapely.area(outlines)
        reach = _WIDEST_GAP * np.sqrt(np.nan_to_num(areas) / self._pixels[indices])
        for start in range(0, len(indices), _OUTLINES_AT_ONCE):
            some = np.s_[start : start + _OUTLINES_AT_ONCE]
            first, second = tree.query(tree.geometries[some], "dwithin", reach[some])
            pairs = np.column_stack([first + start, second])
            first, second = np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0).T
            smaller = np.minimum(areas[first], areas[second]).clip(min=np.finfo(float).tiny)
            shares = _shared_areas(outlines[first], outlines[second]) / smaller
            columns = (each.tolist() for each in (indices[first], indices[second], shares))
            yield from zip(*columns, strict=True)


def _shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Most pairs only abut, which their bounds show far sooner than an intersection does."""
    one, other = shapely.bounds(first), shapely.bounds(second)
    may = (np.minimum(one[:, 2:], other[:, 2:]) > np.maximum(one[:, :2], other[:, :2])).all(1)
    areas = np.zeros(len(first))
    areas[may] = shapely.area(shapely.intersection(first[may], second[may]))
    return areas


def in_degrees(crs: Any) -> bool:
    return crs == WGS84 if isinstance(crs, str) else crs is not None and crs.is_geographic


def _footprint(grid: Georeference, crs: Any) -> shapely.Geometry:
    """One that passes the antimeridian is drawn on both sides of the map."""
    points = grid.outline(crs)
    rings = [points]
    if in_degrees(crs or grid.crs):
        points[:, 0] = np.unwrap(points[:, 0], period=360)
        if abs(points[-1, 0] - points[0, 0]) > 180:  # it goes round a pole
            end = points[0] + [np.copysign(360, points[-1, 0] - points[0, 0]), 0]
            pole = np.copysign(90, end[1])
            points = np.vstack([points, end, [end[0], pole], [points[0, 0], pole]])
        rings, turn = [points], np.array([360, 0])
        if points[:, 0].max() >= _ANTIMERIDIAN:
            rings.append(points - turn)
        if points[:, 0].min() <= -_ANTIMERIDIAN:
            rings.append(points + turn)
    return repaired(shapely.multipolygons(shapely.polygons(rings)))
