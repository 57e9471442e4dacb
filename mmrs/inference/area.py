"""An area of interest, read from a vector file and laid over a scene."""

import hashlib
import os
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from mmrs.datasets.formats.vector_layers import VectorLayer, read_layers
from mmrs.datasets.problems import refusing
from mmrs.errors import UserError, for_caller
from mmrs.geometry import Georeference, Objects, reproject
from mmrs.geometry.ground import OFF_THE_BORDER, clipped, only_polygons, repaired
from mmrs.imagery.gdal import environment

_NAME_FIELDS = ("name", "areaname", "sitename", "area", "site", "title", "label", "名称")
_POINTS_AT_ONCE = 100_000  # each takes 200 bytes as a shape


class PixelArea:
    """Named areas in one scene's pixels."""

    def __init__(self, polygons: dict[str, Any]) -> None:
        self.polygons = polygons
        self._names = np.array(list(polygons), object)
        self._tree = shapely.STRtree(list(polygons.values()))
        shapely.prepare(self._tree.geometries)

    def touches_tiles(self, tiles: np.ndarray) -> np.ndarray:
        boxes = shapely.box(*tiles.T)
        rows, areas = self._tree.query(boxes)
        do = shapely.intersects(self._tree.geometries[areas], boxes[rows])
        return np.isin(np.arange(len(tiles)), rows[do])

    def holding(self, found: Objects) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs, in order, of an object's row and an area's that its centre is in."""
        return self.holding_points(found.boxes.centres)

    def holding_points(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centres, pairs = centres + OFF_THE_BORDER, [np.zeros((2, 0), int)]
        for start in range(0, len(centres), _POINTS_AT_ONCE):
            part = centres[start : start + _POINTS_AT_ONCE]
            near = self._tree.query(shapely.points(part))
            do = shapely.intersects_xy(self._tree.geometries[near[1]], *part[near[0]].T)
            pairs.append(near[:, do] + [[start], [0]])
        rows, areas = np.hstack(pairs)
        order = np.lexsort((areas, rows))
        return rows[order], areas[order]

    def near(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs of a shape's row and an area's, whose bounds meet."""
        rows, areas = self._tree.query(shapes)
        return rows, areas

    def select(self, found: Objects) -> tuple[Objects, list[str]]:
        """Return the objects that are centred in an area, and the names of their areas."""
        rows, areas = self.holding(found)
        names: dict[int, list[str]] = defaultdict(list)
        for row, name in zip(rows.tolist(), self._names[areas], strict=True):
            names[row].append(name)
        return found[np.array(list(names), int)], list(map("; ".join, names.values()))


class AreaOfInterest:
    """The polygons of a GeoDataFrame, or of every layer of a vector file.

    Those of one name are one area.
    """

    def __init__(self, source: Any, field: str | None = None) -> None:
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            layers = _read(path)
        else:
            layers = [source if isinstance(source, VectorLayer) else _as_layer(source)]
            path = layers[0].file
        self.path = path
        self.layers: list[tuple[Any, list[str], shapely.STRtree]] = []
        self.notes: list[str] = []
        fields = set()
        for layer in layers:
            polygons = shapely.force_2d(only_polygons(repaired(layer.shapes)))
            rows = np.flatnonzero(shapely.area(polygons) > 0)
            if others := len(polygons) - len(rows):
                self.notes.append(
                    f"{path}: {others:,} of its features are no polygon, and are left out."
                )
            if len(rows):
                _check_unwrapped(polygons[rows], layer)
                fields.add(name_field := _name_field(layer, field))
                names = _names(layer, name_field)
                self.layers.append(
                    (layer.crs, [names[row] for row in rows], shapely.STRtree(polygons[rows]))
                )
        if not self.layers:
            raise UserError(f"{path} holds no polygon.")
        self.names = list(dict.fromkeys(name for _, names, _ in self.layers for name in names))
        if len(self.names) < (count := sum(len(names) for _, names, _ in self.layers)):
            self.notes.append(
                f"{path}: its {count:,} polygons are {len(self.names):,} areas, since those with "
                f"the same {min(filter(None, fields), default='name')!r} are one. "
                + for_caller("Choose another field with --aoi-field.")
            )
        content = [(str(crs), shapely.to_wkb(t.geometries).tolist()) for crs, _, t in self.layers]
        self.digest = hashlib.sha256(repr(content).encode()).hexdigest()

    @property
    def crs(self) -> Any:
        return self.layers[0][0]

    @cached_property
    def outlines(self) -> dict[str, Any]:
        """Each whole area, in `crs`."""
        parts = defaultdict(list)
        for crs, names, tree in self.layers:
            move = partial(reproject, source=crs, target=self.crs)
            for name, shape in zip(names, shapely.transform(tree.geometries, move), strict=True):
                parts[name].append(shape)
        return _united(parts)

    def in_pixels(self, place: Georeference, image: str) -> PixelArea:
        parts = defaultdict(list)
        for crs, names, tree in self.layers:
            if (crs is None) != (place.crs is None):
                lacking = self.path if crs is None else image
                raise UserError(f"{lacking} has no CRS, so the area cannot be laid over the image.")
            for row, polygon in zip(*placed_in(place, crs, tree), strict=True):
                parts[names[row]].append(polygon)
        return PixelArea(_united(parts))


def _united(parts: dict[str, list[Any]]) -> dict[str, Any]:
    return {
        name: shapes[0] if len(shapes) == 1 else shapely.union_all(repaired(shapes))
        for name, shapes in parts.items()
    }


def _read(path: Path) -> list[VectorLayer]:
    if not (path.is_file() or any(path.glob("*.gdbtable"))):
        raise UserError(f"{path}: an area of interest is an existing vector file.")
    with refusing(path):
        return read_layers(path)


def _as_layer(frame: Any) -> VectorLayer:
    """A GeoDataFrame or GeoSeries. GeoPandas is optional, so it is not imported to tell."""
    if not (hasattr(frame, "geometry") and hasattr(frame, "crs")):
        raise UserError(
            "An area of interest is a vector file or a GeoDataFrame, which have a CRS, and this "
            f"is a {type(frame).__name__}."
        )
    table = frame if frame.ndim == 2 else frame.to_frame()
    columns = [(name, table.index.get_level_values(name)) for name in table.index.names if name]
    fields = {
        str(name): column.astype(object).where(column.notna(), None).tolist()
        for name, column in [*columns, *table.items()]
        if column.dtype.name != "geometry"
    }
    with environment():
        crs = CRS.from_wkt(frame.crs.to_wkt()) if frame.crs else None
    # Messages name it where they would name a file.
    return VectorLayer(
        Path(f"the {type(frame).__name__}"), "area", crs, frame.geometry.to_numpy(), fields
    )


def placed_in(
    place: Georeference, crs: Any, tree: shapely.STRtree
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the polygons near a scene, and their parts around it, in its pixels."""
    if place.transform is None:
        # A GIS draws a plain image below its x axis.
        sign = -1 if sum(shapely.total_bounds(tree.geometries)[1::2]) < 0 else 1
        flipped = shapely.transform(tree.geometries, lambda xy: xy * [1, sign])
        return np.arange(len(flipped)), flipped
    # The rest may lie where the scene's CRS is undefined.
    outline = place.outline(crs)
    step = np.median(np.linalg.norm(np.diff(outline, axis=0), axis=1))
    around = shapely.union_all(shapely.box(*place.extents(crs, 0.05).T))
    rows = np.sort(tree.query(around, predicate="intersects"))
    near = clipped(tree.geometries[rows], around)
    if crs != place.crs:
        near = shapely.segmentize(near, step / 4)
    return rows, repaired(shapely.transform(near, lambda xy: place.to_pixels(xy, crs)))


def _check_unwrapped(polygons: np.ndarray, layer: VectorLayer) -> None:
    """An edge from 179 to -179 degrees may be meant to cross the antimeridian, or the whole map."""
    if not (layer.crs and layer.crs.is_geographic):
        return
    rings = shapely.get_rings(shapely.get_parts(polygons))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    spans = np.abs(np.diff(points[:, 0]))[np.diff(ring) == 0]
    if ((spans > 180) & (spans < 360)).any():
        raise UserError(
            f"{layer.file}: an edge of a polygon spans over 180 degrees of longitude. If it is "
            "meant to cross the antimeridian or to go round a pole, cut it at 180 degrees, "
            "or draw it in a projected CRS."
        )


def _name_field(layer: VectorLayer, field: str | None) -> str | None:
    """A field is guessed only if it is called 'name', or if it tells the polygons apart."""
    if field and field not in layer.fields:
        raise UserError(f"{layer.file} has no field {field!r}, only {list(layer.fields)}.")
    texts = {
        key: values
        for key, values in layer.fields.items()
        if any(isinstance(value, str) and value.strip() for value in values)
    }
    telling = [key for key, values in texts.items() if len(set(map(_text, values))) == len(values)]
    candidates = [
        *(key for key in texts if key.lower() == "name"),
        *(key for name in _NAME_FIELDS for key in telling if key.lower().replace("_", "") == name),
        *(key for key in telling if "name" in key.lower()),
        *telling,
        *(
            key
            for key, values in layer.fields.items()
            if key.lower() in ("name", "id") and len(set(map(_text, values))) == len(values)
        ),
    ]
    return field or next(iter(candidates), None)


def _names(layer: VectorLayer, field: str | None) -> list[str]:
    values = layer.fields[field] if field else [None] * len(layer.shapes)
    return [_text(value) or f"{layer.name} {number}" for number, value in enumerate(values, 1)]


def _text(value: Any) -> str:
    if isinstance(value, float):  # as whole numbers are read, where some are missing
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else " ".join(str(value).replace("\0", "").split())
