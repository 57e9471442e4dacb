"""The areas that a layer is counted by, laid over its scenes: the job's own, a file's or a grid."""

import sqlite3
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS

from mmrs.errors import UserError
from mmrs.geometry.ground import clipped, repaired
from mmrs.inference.area import AreaOfInterest, PixelArea, placed_in
from mmrs.inference.job.ground import densified, square_kilometres
from mmrs.layer.reading import Layer
from mmrs.layer.scenes import CountingUnit, SearchedScene

MOST_CELLS = 250_000
_MOST_STRETCH = 0.05  # of a cell's area, on a map made for somewhere else
_LEAST_AREA = 1e-3  # square px, under which an area only touches the searched ground


class SceneAreas:
    """The searched parts of the areas that one scene shows, in its pixels."""

    def __init__(self, scene: SearchedScene, rows: np.ndarray, grounds: np.ndarray) -> None:
        is_searched = shapely.area(grounds) > _LEAST_AREA
        self.scene = scene
        self.rows, self.grounds = rows[is_searched], grounds[is_searched]  # rows of `Areas.names`
        self.index = PixelArea(dict(zip(map(str, self.rows), self.grounds, strict=True)))

    @cached_property
    def detections(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a detection's row and the part that holds it, by rising row."""
        return self.index.holding(self.scene.detections)

    @cached_property
    def km2(self) -> np.ndarray:
        if not self.scene.place.is_on_earth:
            return np.full(len(self.rows), np.nan)
        return np.array(square_kilometres(list(self.grounds), self.scene.place))

    def overlaps(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs of a shape's row and a part, with the square pixels that they share."""
        rows, parts = self.index.near(shapes)
        shapely.prepare(shapes)
        shapes, grounds = shapes[rows], self.grounds[parts]
        is_inside = shapely.contains(grounds, shapes)
        is_cut = ~is_inside & ~shapely.contains(shapes, grounds)
        shared = np.where(is_inside, shapely.area(shapes), shapely.area(grounds))
        shared[is_cut] = shapely.area(shapely.intersection(shapes[is_cut], grounds[is_cut]))
        return rows, parts, shared


class Areas(NamedTuple):
    names: list[str]
    crs: Any
    outlines: np.ndarray  # whole, in `crs`. None for one that a layer of format 3 does not record
    on_scenes: list[SceneAreas]
    is_grid: bool = False

    @classmethod
    def of_job(cls, layer: Layer, file: sqlite3.Connection) -> "Areas":
        names, (crs, outlines) = (
            [name for name in layer.job.areas if name],
            layer.area_outlines(file),
        )
        if not outlines:
            crs = layer.scenes[0].place.crs
        row_of = {name: row for row, name in enumerate(names)}
        parts = [_by_row(scene, row_of, scene.grounds) for scene in layer.scenes if names]
        return cls(names, crs, np.array([outlines.get(name) for name in names], object), parts)

    @classmethod
    def of_file(cls, layer: Layer, aoi: AreaOfInterest) -> "Areas":
        row_of, parts = {name: row for row, name in enumerate(aoi.names)}, []
        for scene in _mapped(layer):
            polygons = aoi.in_pixels(scene.place, scene.info.source).polygons
            searched = clipped(np.array(list(polygons.values()), object), scene.ground)
            parts.append(_by_row(scene, row_of, dict(zip(polygons, searched, strict=True))))
        if not any(len(part.rows) for part in parts):
            raise UserError(f"No polygon of {aoi.path} lies on ground that {layer.path} searched.")
        outlines = np.array([aoi.outlines[name] for name in aoi.names], object)
        return cls(aoi.names, aoi.crs, outlines, parts)

    @classmethod
    def of_grid(cls, layer: Layer, metres: float) -> "Areas":
        """The squares that have searched ground, from the north-west.

        Each is named by its south-west corner, a multiple of `metres`, so two layers' grids agree.
        """
        scenes = [scene for scene in _mapped(layer) if scene.place.is_on_earth]
        if not scenes:
            raise UserError(f"--grid is in metres, and the images of {layer.path} have no CRS.")
        crs = metric_crs(scenes[0])
        side = metres / crs.linear_units_factor[1]
        grounds = repaired([ground_on_map(scene, scene.ground, crs) for scene in scenes])
        for scene, ground in zip(scenes, grounds, strict=True):
            on_map = ground.area * crs.linear_units_factor[1] ** 2 / 1e6
            if abs(on_map / square_kilometres([scene.ground], scene.place)[0] - 1) > _MOST_STRETCH:
                raise UserError(
                    f"{scenes[0].info.source} and {scene.info.source} lie too far apart for one "
                    "grid in metres. Count by --aoi, or predict each region by itself."
                )
        if (about := shapely.area(shapely.envelope(grounds)).sum() / side**2) > 10 * MOST_CELLS or (
            about := shapely.area(grounds).sum() / side**2
        ) > MOST_CELLS:
            raise UserError(
                f"--grid {metres:g} would make about {about:,.0f} cells, and the most is "
                f"{MOST_CELLS:,}. Choose larger ones."
            )
        rows, columns = np.unique(np.vstack([_squares_on(g, side) for g in grounds]), axis=0).T
        x, y = columns * side, -rows * side
        squares = shapely.box(x, y, (columns + 1) * side, (1 - rows) * side)
        tree, parts = shapely.STRtree(squares), []
        for scene in scenes:
            near, in_pixels = placed_in(scene.place, crs, tree)
            parts.append(SceneAreas(scene, near, clipped(in_pixels, scene.ground)))
        used = np.unique(np.concatenate([part.rows for part in parts]))
        for part in parts:
            part.rows = np.searchsorted(used, part.rows)
        names = [f"E{x[row]:.10g} N{y[row] + 0:.10g}" for row in used]
        return cls(names, crs, squares[used], parts, is_grid=True)

    def shapes(self) -> np.ndarray:
        """Each area's outline or, where that is not recorded, its searched part, in `crs`."""
        if not shapely.is_missing(self.outlines).any():
            return self.outlines
        parts: list[list[Any]] = [[] for _ in self.names]
        for part in self.on_scenes:
            on_map = repaired(ground_on_map(part.scene, part.grounds, self.crs))
            for row, shape in zip(part.rows, on_map, strict=True):
                parts[row].append(shape)
        return np.array([shapely.union_all(own) if own else None for own in parts], object)

    def searched_shares(self, visit: CountingUnit) -> np.ndarray:
        """How much of each area a visit searched, or NaN where its outline or place is unknown."""
        searched = np.zeros(len(self.names))
        for part in (part for part in self.on_scenes if part.scene.unit == visit):
            on_map = ground_on_map(part.scene, part.grounds, self.crs)
            searched[part.rows] += shapely.area(on_map) if part.scene.is_placed else np.nan
        return np.minimum(searched / shapely.area(self.outlines), 1)


def ground_on_map(scene: SearchedScene, ground: Any, crs: Any) -> Any:
    is_moved = crs is not None and crs != scene.place.crs
    return scene.to_layer(densified(ground, scene.place) if is_moved else ground, crs)


def metric_crs(scene: SearchedScene) -> CRS:
    """The scene's own CRS if its lengths are true there, as Mercator's are not, or else UTM."""
    place = scene.place
    if place.crs.is_projected:
        across = np.hypot(place.transform.a, place.transform.d) * place.crs.linear_units_factor[1]
        if abs(across / place.middle_pixel[0] - 1) < 0.005:
            return place.crs
    longitude, latitude = place.to_lonlat(np.array([scene.info.size]) / 2)[0]
    return CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60)


def _mapped(layer: Layer) -> list[SearchedScene]:
    """Pictures with no CRS are not added to maps."""
    searched = [scene for scene in layer.scenes if scene.ground.area]
    return [scene for scene in searched if scene.info.visit] or searched


def _by_row(
    scene: SearchedScene, row_of: Mapping[str, int], grounds: Mapping[str, Any]
) -> SceneAreas:
    rows = np.array([row_of[name] for name in grounds], int)
    return SceneAreas(scene, rows, np.array(list(grounds.values()), object))


def _squares_on(ground: Any, side: float) -> np.ndarray:
    """The row, southwards, and the column of each square within the ground's bounds."""
    left, bottom, right, top = np.floor(np.divide(ground.bounds, side)).astype(int)
    return np.mgrid[-top : 1 - bottom, left : right + 1].reshape(2, -1).T
