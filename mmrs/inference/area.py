"""An area of interest, read from a vector file and laid over a scene."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.formats.vector_layers import read_layers
from mmrs.datasets.problems import refusing
from mmrs.errors import UserError
from mmrs.imagery import Scene

SUFFIXES = (".gpkg", ".geojson", ".json", ".shp")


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
        with refusing(path):
            layers = [(layer.crs, _polygons(layer.shapes)) for layer in read_layers(self.path)]
        self.layers = [(crs, polygons) for crs, polygons in layers if not polygons.is_empty]
        if not self.layers:
            raise UserError(f"{path} holds no polygon.")

    def in_pixels(self, scene: Scene) -> PixelArea:
        return PixelArea(shapely.union_all([self._place(scene, *layer) for layer in self.layers]))

    def _place(self, scene: Scene, crs: Any, polygons: Any) -> Any:
        place = scene.georeference
        if (crs is None) != (place.crs is None):
            lacking = self.path if crs is None else scene.name
            raise UserError(f"{lacking} has no CRS, so the area cannot be laid over the image.")
        if crs != place.crs:
            # Only the part around the scene: the rest may lie where the scene's CRS is undefined.
            outline = place.outline(crs)
            step = np.median(np.linalg.norm(np.diff(outline, axis=0), axis=1))
            polygons = polygons.intersection(_surroundings(outline, step, crs.is_geographic))
            polygons = polygons.segmentize(step / 4)
        return shapely.make_valid(shapely.transform(polygons, lambda xy: place.to_pixels(xy, crs)))


def _polygons(shapes: np.ndarray) -> Any:
    parts = shapely.get_parts(shapely.make_valid(shapes))
    return shapely.force_2d(shapely.union_all(parts[shapely.area(parts) > 0]))


def _surroundings(outline: np.ndarray, margin: float, is_geographic: bool) -> Any:
    """The box around an outline, on both sides of the antimeridian if it crosses that."""
    x = np.unwrap(outline[:, 0], period=360) if is_geographic else outline[:, 0]
    low, high = np.array([x.min(), outline[:, 1].min()]), np.array([x.max(), outline[:, 1].max()])
    shifts = np.array([[-360, 0], [0, 0], [360, 0]] if is_geographic else [[0, 0]])
    return shapely.union_all(shapely.box(*(low - margin + shifts).T, *(high + margin + shifts).T))
