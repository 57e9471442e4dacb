"""An area of interest, read from a vector file and laid over a scene."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.formats.vector_layers import read_layers
from mmrs.datasets.report import BadLabel
from mmrs.errors import UserError
from mmrs.imagery import Scene

from .georeference import Georeference, reproject

SUFFIXES = (".gpkg", ".geojson", ".json", ".shp")
_POINTS_PER_SIDE = 64  # a straight edge in one CRS is a curve in another


class PixelArea:
    """An area in one scene's pixels."""

    def __init__(self, geometry: Any) -> None:
        self.geometry = geometry
        shapely.prepare(geometry)

    def touches_tiles(self, tiles: np.ndarray) -> np.ndarray:
        return shapely.intersects(self.geometry, shapely.box(*tiles.T))

    def covers(self, points: np.ndarray) -> np.ndarray:
        return shapely.intersects_xy(self.geometry, points[:, 0], points[:, 1])


class AreaOfInterest:
    """The polygons of every layer of a GeoPackage, GeoJSON file or Shapefile."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() not in SUFFIXES or not self.path.is_file():
            raise UserError(
                f"{path}: an area of interest is an existing {', '.join(SUFFIXES)} file."
            )
        try:
            layers = [(layer.crs, _polygons(layer.shapes)) for layer in read_layers(self.path)]
        except BadLabel as error:
            cause = ": ".join(filter(None, (error.place, error.cause, error.detail)))
            raise UserError(f"{path}: {cause}") from error
        self.layers = [(crs, polygons) for crs, polygons in layers if not polygons.is_empty]
        if not self.layers:
            raise UserError(f"{path} holds no polygon.")

    def in_pixels(self, scene: Scene) -> PixelArea:
        return PixelArea(shapely.union_all([self._place(scene, *layer) for layer in self.layers]))

    def _place(self, scene: Scene, crs: Any, polygons: Any) -> Any:
        if (crs is None) != (scene.crs is None):
            lacking = self.path if crs is None else scene.name
            raise UserError(f"{lacking} has no CRS, so the area cannot be laid over the image.")
        if scene.transform is None:
            return polygons
        if crs != scene.crs:
            # Only the part around the scene: the rest may lie where the scene's CRS is undefined.
            frame = shapely.box(0, 0, scene.width, scene.height)
            outline = shapely.get_coordinates(frame.segmentize(frame.length / _POINTS_PER_SIDE))
            outline = reproject(Georeference(scene.transform).to_map(outline), scene.crs, crs)
            step = np.median(np.linalg.norm(np.diff(outline, axis=0), axis=1))
            polygons = polygons.intersection(_surroundings(outline, step, crs.is_geographic))
            polygons = shapely.transform(
                polygons.segmentize(step / 4), lambda points: reproject(points, crs, scene.crs)
            )
        return shapely.make_valid(
            shapely.transform(polygons, Georeference(~scene.transform).to_map)
        )


def _polygons(shapes: np.ndarray) -> Any:
    parts = shapely.get_parts(shapely.make_valid(shapes))
    return shapely.force_2d(shapely.union_all(parts[shapely.area(parts) > 0]))


def _surroundings(outline: np.ndarray, margin: float, is_geographic: bool) -> Any:
    """The box around an outline, on both sides of the antimeridian if it crosses that."""
    x = np.unwrap(outline[:, 0], period=360) if is_geographic else outline[:, 0]
    low, high = np.array([x.min(), outline[:, 1].min()]), np.array([x.max(), outline[:, 1].max()])
    shifts = np.array([[-360, 0], [0, 0], [360, 0]] if is_geographic else [[0, 0]])
    return shapely.union_all(shapely.box(*(low - margin + shifts).T, *(high + margin + shifts).T))
