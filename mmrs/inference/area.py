"""An area of interest, read from a vector file and laid over a scene."""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.formats.vector_layers import Layer, read_layers
from mmrs.datasets.problems import refusing
from mmrs.errors import UserError
from mmrs.geometry import Georeference, Objects

SUFFIXES = (".gpkg", ".geojson", ".json", ".shp")
_NAME_FIELDS = ("name", "areaname", "sitename", "area", "site", "title", "label", "名称")
# A centre on the border of two areas is moved, by this many pixels, into one of them.
_OFF_THE_BORDER = (1e-6, 1.7e-6)


class PixelArea:
    """Named areas in one scene's pixels."""

    def __init__(self, polygons: dict[str, Any]) -> None:
        self.polygons = polygons
        self.geometry = shapely.union_all(list(polygons.values()))
        shapely.prepare([self.geometry, *polygons.values()])

    def touches_tiles(self, tiles: np.ndarray) -> np.ndarray:
        return shapely.intersects(self.geometry, shapely.box(*tiles.T))

    def select(self, found: Objects) -> tuple[Objects, list[str], dict[str, np.ndarray]]:
        """The objects centred in an area, the names of their areas, and each area's labels."""
        x, y = (found.boxes.centres + _OFF_THE_BORDER).T
        names, labels = np.full(len(found), "", object), {}
        for name, polygon in self.polygons.items():
            inside = shapely.intersects_xy(polygon, x, y)
            names[inside] = [f"{other}; {name}" if other else name for other in names[inside]]
            labels[name] = found.labels[inside]
        kept = names != ""
        return found[kept], names[kept].tolist(), labels


class AreaOfInterest:
    """The polygons of every layer of a vector file. Those of one name are one area."""

    def __init__(self, path: str | Path, field: str | None = None) -> None:
        self.path = Path(path)
        if self.path.suffix.lower() not in SUFFIXES or not self.path.is_file():
            raise UserError(
                f"{path}: an area of interest is an existing {', '.join(SUFFIXES)} file."
            )
        with refusing(path):
            layers = read_layers(self.path)
        self.layers: list[tuple[Any, list[str], shapely.STRtree]] = []
        for layer in layers:
            polygons = np.array([_polygons(shape) for shape in layer.shapes], object)
            if len(rows := np.flatnonzero(shapely.area(polygons) > 0)):
                names = _names(layer, field)
                self.layers.append(
                    (layer.crs, [names[row] for row in rows], shapely.STRtree(polygons[rows]))
                )
        if not self.layers:
            raise UserError(f"{path} holds no polygon.")
        self.names = list(dict.fromkeys(name for _, names, _ in self.layers for name in names))
        content = [(str(crs), shapely.to_wkb(t.geometries).tolist()) for crs, _, t in self.layers]
        self.digest = hashlib.sha256(repr(content).encode()).hexdigest()

    def in_pixels(self, place: Georeference, image: str) -> PixelArea:
        parts = defaultdict(list)
        for crs, names, tree in self.layers:
            if (crs is None) != (place.crs is None):
                lacking = self.path if crs is None else image
                raise UserError(f"{lacking} has no CRS, so the area cannot be laid over the image.")
            for row, polygon in zip(*_place(place, crs, tree), strict=True):
                parts[names[row]].append(polygon)
        return PixelArea({name: shapely.union_all(own) for name, own in parts.items()})


def _place(place: Georeference, crs: Any, tree: shapely.STRtree) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the polygons near a scene, and their parts around it, in its pixels."""
    if place.transform is None:
        # A GIS draws a plain image below its x axis.
        sign = -1 if sum(shapely.total_bounds(tree.geometries)[1::2]) < 0 else 1
        flipped = shapely.transform(tree.geometries, lambda xy: xy * [1, sign])
        return np.arange(len(flipped)), flipped
    # The rest may lie where the scene's CRS is undefined.
    outline = place.outline(crs)
    step = np.median(np.linalg.norm(np.diff(outline, axis=0), axis=1))
    around = _surroundings(outline, step, bool(crs and crs.is_geographic))
    rows = np.sort(tree.query(around, predicate="intersects"))
    near = shapely.intersection(tree.geometries[rows], around)
    if crs != place.crs:
        near = shapely.segmentize(near, step / 4)
    return rows, shapely.make_valid(shapely.transform(near, lambda xy: place.to_pixels(xy, crs)))


def _names(layer: Layer, field: str | None) -> list[str]:
    if field and field not in layer.fields:
        raise UserError(f"{layer.file} has no field {field!r}, only {list(layer.fields)}.")
    texts = {
        key: values
        for key, values in layer.fields.items()
        if any(isinstance(value, str) and value.strip() for value in values)
    }
    candidates = [
        *(key for name in _NAME_FIELDS for key in texts if key.lower().replace("_", "") == name),
        *(key for key in texts if "name" in key.lower()),
        *(key for key, values in texts.items() if len(set(map(str, values))) == len(values)),
        *(key for key in layer.fields if key.lower() in ("name", "id")),
    ]
    field = field or next(iter(candidates), None)
    values = layer.fields[field] if field else [None] * len(layer.shapes)
    return [_text(value) or f"{layer.name} {number}" for number, value in enumerate(values, 1)]


def _text(value: Any) -> str:
    if isinstance(value, float):  # as whole numbers are read, where some are missing
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else " ".join(str(value).replace("\0", "").split())


def _polygons(shape: Any) -> Any:
    parts = shapely.get_parts(shapely.make_valid(shape))
    return shapely.force_2d(shapely.union_all(parts[shapely.area(parts) > 0]))


def _surroundings(outline: np.ndarray, margin: float, is_geographic: bool) -> Any:
    """The box around an outline, on both sides of the antimeridian if it crosses that."""
    x = np.unwrap(outline[:, 0], period=360) if is_geographic else outline[:, 0]
    low, high = np.array([x.min(), outline[:, 1].min()]), np.array([x.max(), outline[:, 1].max()])
    shifts = np.array([[-360, 0], [0, 0], [360, 0]] if is_geographic else [[0, 0]])
    return shapely.union_all(shapely.box(*(low - margin + shifts).T, *(high + margin + shifts).T))
