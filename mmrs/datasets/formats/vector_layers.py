"""Layers of a GeoPackage, Shapefile or GeoJSON file, and which of their fields is the class."""

import json
import re
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from mmrs.datasets import limits
from mmrs.datasets.formats.text import check_size, read_json
from mmrs.datasets.problems import BadLabel, quoted
from mmrs.imagery.gdal import environment

DAMAGED = "A file of vector labels cannot be read"
# GDAL tells a format by content, and some of its formats fetch from a network.
SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
SIDE_FILES = {".gpkg": (".gpkg-wal",), ".shp": (".shx", ".dbf", ".prj", ".cpg")}
CLASS_FIELDS = ("class", "classname", "label", "labelname", "category", "categoryname")
CLASS_ID_FIELDS = ("classid", "cls", "labelid", "categoryid")
# These hold the class if their values repeat, and not if each object has its own.
LIKELY_FIELDS = ("type", "kind", "species", "object", "name", "typeid")
NO_FIELD = "none"


@dataclass
class Layer:
    file: Path
    name: str
    crs: CRS | None
    shapes: np.ndarray
    fields: dict[str, list[Any]]

    @property
    def is_predicted(self) -> bool:
        """Whether `mmrs predict` wrote it."""
        return {"score", "source", "width_m"} <= set(self.fields)

    def field_like(self, *names: str) -> str | None:
        """The first of `names` that is a field, whatever its case and underscores."""
        plain = {re.sub("[_ ]", "", field.lower()): field for field in self.fields}
        return next((plain[name] for name in names if name in plain), None)


def read_layers(file: Path) -> list[Layer]:
    if file.suffix.lower() not in SIGNATURES:
        return [_read_geojson(file)]
    check_size(file, limits.DATASET_LABEL_BYTES)
    with file.open("rb") as content:
        if not content.read(16).startswith(SIGNATURES[file.suffix.lower()]):
            raise BadLabel(DAMAGED, f"its content is not that of a {file.suffix} file")
    try:
        with warnings.catch_warnings(), tempfile.TemporaryDirectory() as scratch:
            warnings.simplefilter("ignore")
            copy = _copy(file, Path(scratch))
            names = [name for name, geometry in pyogrio.list_layers(copy) if geometry]
            return [_read_layer(file, copy, name) for name in names]
    except (DataSourceError, DataLayerError, CRSError, shapely.GEOSException, ValueError) as error:
        raise BadLabel(DAMAGED, str(error)[:200]) from None


def _copy(file: Path, folder: Path) -> Path:
    """SQLite writes beside a file that it reads, and pyogrio takes '!' in a path for an archive."""
    suffix = file.suffix.lower()
    shutil.copyfile(file, folder / f"labels{suffix}")
    for part in SIDE_FILES[suffix]:
        for source in (file.with_suffix(part), file.with_suffix(part.upper())):
            if source.is_file():
                check_size(source, limits.DATASET_LABEL_BYTES)
                shutil.copyfile(source, folder / f"labels{part}")
    return folder / f"labels{suffix}"


def _read_layer(file: Path, copy: Path, name: str) -> Layer:
    meta, _, shapes, columns = pyogrio.raw.read(copy, layer=name, force_2d=True)
    if copy.suffix == ".shp":
        if not copy.with_suffix(".dbf").exists():
            raise BadLabel(DAMAGED, "its .dbf file, which holds the classes, is missing")
        name = file.stem
    unknown = not meta["crs"] or re.search('"Undefined ', meta["crs"])
    with environment():
        crs = None if unknown else CRS.from_user_input(meta["crs"])
    fields = {field: column.tolist() for field, column in zip(meta["fields"], columns, strict=True)}
    return Layer(file, name, crs, shapely.from_wkb(shapes, on_invalid="fix"), fields)


def _read_geojson(file: Path) -> Layer:
    """Parsed here because GDAL follows a link in `crs`, and passes over damaged features."""
    content = read_json(file)
    if not isinstance(content, dict):
        raise BadLabel(DAMAGED, "it is not a GeoJSON object")
    if "coordinates" in content or "geometries" in content:
        content = {"type": "Feature", "geometry": content, "crs": content.get("crs")}
    features = [content] if content.get("type") == "Feature" else content.get("features")
    if not isinstance(features, list):
        raise BadLabel(DAMAGED, "it has no list of features")
    shapes = np.empty(len(features), object)
    fields: dict[str, list[Any]] = {}
    for index, feature in enumerate(features):
        try:
            if feature["geometry"] is not None:
                shapes[index] = shapely.from_geojson(json.dumps(feature["geometry"]))
            for field, value in (feature.get("properties") or {}).items():
                if field not in fields and len(fields) < limits.FIELDS:
                    fields[field] = [None] * len(features)
                if field in fields:
                    fields[field][index] = value
        except (TypeError, KeyError, AttributeError, shapely.GEOSException) as error:
            cause = "A feature is not valid GeoJSON"
            raise BadLabel(cause, str(error)[:200], f"feature {index + 1}") from None
    return Layer(file, file.stem, _geojson_crs(content.get("crs"), shapes), shapes, fields)


def _geojson_crs(member: object, shapes: np.ndarray) -> CRS | None:
    if member is None:
        # The standard says WGS 84, but tools also write a raster's own coordinates and no CRS.
        in_degrees = (np.abs(shapely.get_coordinates(shapes)) <= [360, 90]).all()
        return CRS.from_epsg(4326) if in_degrees else None
    properties = member.get("properties") if isinstance(member, dict) else None
    name = str(properties.get("name")) if isinstance(properties, dict) else ""
    if name.endswith("CRS84"):
        return CRS.from_epsg(4326)
    try:
        if code := re.search(r"(EPSG|ESRI)[:/](?:[\d.]*[:/])?([0-9]{4,6})$", name, re.I):
            with environment():
                return CRS.from_authority(code[1].upper(), code[2])
    except CRSError:
        pass
    raise BadLabel("A GeoJSON file's crs is not a known EPSG code", quoted(member))


def find_class_field(layer: Layer, chosen: str | None) -> str | None:
    """The field that holds the class, or None if the layer is all of one class."""
    if chosen:
        field = (
            chosen
            if chosen in layer.fields
            else layer.field_like(re.sub("[_ ]", "", chosen.lower()))
        )
        if field is None and chosen != NO_FIELD:
            detail = f"{chosen!r} is not among {quoted(list(layer.fields))}"
            raise BadLabel("The class field does not exist", detail)
        return field
    if field := layer.field_like(*CLASS_FIELDS, *CLASS_ID_FIELDS):
        return field

    def distinct(field: str) -> int:
        return len({str(value) for value in layer.fields[field] if value is not None})

    repeating = [field for field in layer.fields if 0 < distinct(field) < len(layer.shapes)]
    likely = [field for field in repeating if field.lower().replace("_", "") in LIKELY_FIELDS]
    if len(likely) == 1:
        return likely[0]
    possible = likely or [
        field
        for field in repeating
        if distinct(field) > 1 and not any(isinstance(v, float) for v in layer.fields[field])
    ]
    if possible:
        cause = (
            "It is not clear which field holds the class; call it 'class', or name it with "
            f"--class-field ('{NO_FIELD}' if there is one class)"
        )
        raise BadLabel(cause, f"it may be one of {quoted(possible)}")
    return None
