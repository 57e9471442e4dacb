"""Layers of a vector file, and which of their fields is the class."""

import dataclasses
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from mmrs.datasets import limits
from mmrs.datasets.discovery.vector_files import UNREAD_VECTORS, vector_files
from mmrs.datasets.formats.vector_kml import read_kml
from mmrs.datasets.formats.vector_parquet import read_parquet
from mmrs.datasets.parsing.archives import is_zip, unpack
from mmrs.datasets.parsing.raw_labels import (
    CLASS_FIELDS,
    CLASS_ID_FIELDS,
    IGNORING_KEYS,
    NO_FIELD,
    UNCLEAR_FIELD,
)
from mmrs.datasets.parsing.text import LARGEST_NUMBER, check_size, field_key, opening, read_json
from mmrs.datasets.parsing.xml_files import root_tag
from mmrs.datasets.problems import BadLabel, quoted
from mmrs.files import walk
from mmrs.imagery.gdal import environment
from mmrs.layer.earlier import CHECKSUMS, read_metadata
from mmrs.layer.schema import CHECKED, ORIGIN, OUTLINES, OUTLINES_SUFFIX, PLOTS

DAMAGED = "A file of vector labels cannot be read"
# GDAL tells a format by content, and some of its formats fetch from a network.
SIGNATURES = {
    ".gpkg": b"SQLite format 3\0",
    ".shp": b"\0\0\x27\x0a",
    ".fgb": b"fgb\x03fgb",
    ".parquet": b"PAR1",
    ".zip": b"PK\x03\x04",
}
SIDE_FILES = {".gpkg": (".gpkg-wal",), ".shp": (".shx", ".dbf", ".prj", ".cpg")}
# These hold the class if their values repeat, and not if each object has its own.
KIND_FIELDS = ("type", "kind", "species", "object", "typeid")
SOURCE_FIELDS = (
    "source",
    "sourcefile",
    "filename",
    "image",
    "imagepath",
    "imageid",
    "imagename",
    "raster",
    "scene",
)
DBF_CODE_PAGE_BYTE = 29
REVIEWED = "reviewed"  # a field that marks the outlines of the ground that plain labels cover


@dataclasses.dataclass(eq=False)
class VectorLayer:
    file: Path
    name: str
    crs: CRS | None
    shapes: np.ndarray
    fields: dict[str, list[Any]]
    checksums: dict[str, Any] = dataclasses.field(default_factory=dict)
    point_size: float | None = None  # that the model of a layer of predicted points learned
    ids: Sequence[int] = ()  # of the features in a GIS, where only some of them were read

    def place(self, row: int) -> str:
        return f"feature {self.ids[row] if self.ids else row + 1}"

    @property
    def is_plots(self) -> bool:
        """Whether it is the layer `plots` of a prediction, in which a tick checks ground."""
        return self.name.lower().startswith(PLOTS) and self._has_ticks

    @property
    def is_outlines(self) -> bool:
        """Whether it is the layer `reviewed` of a prediction, in which a tick checks a site."""
        is_named = self.name.lower().startswith(OUTLINES) or self.file.name.endswith(
            OUTLINES_SUFFIX
        )
        return is_named and self._has_ticks

    @property
    def _has_ticks(self) -> bool:
        return bool(self.field_like(CHECKED)) and not self.field_like(*CLASS_FIELDS)

    @property
    def is_predicted(self) -> bool:
        """Whether `mmrs predict` wrote it."""
        return {"score", "source"} <= set(self.fields) and bool(
            {"width_m", "x_px"} & set(self.fields)
        )

    @property
    def is_reviewed_ground(self) -> bool:
        """Whether it has a field `reviewed`. In a layer with classes, that only flags objects."""
        return bool(self.field_like(REVIEWED)) and not self.field_like(
            *CLASS_FIELDS, *CLASS_ID_FIELDS
        )

    @property
    def is_searched_ground(self) -> bool:
        """Whether it is the ground that `mmrs predict --aoi` searched, before format 4."""
        return {"area", "source", REVIEWED} <= set(self.fields)

    def is_beside(self, detections: "VectorLayer") -> bool:
        """In their file, or in the second one that GeoJSON needs."""
        return self.file in (detections.file, detections.file.with_suffix(OUTLINES_SUFFIX))

    def field_like(self, *names: str) -> str | None:
        """The first of `names` that is a field, whatever its case and underscores."""
        plain = {field_key(field): field for field in self.fields}
        return next((plain[name] for name in names if name in plain), None)


def read_layers(file: Path, read: Callable[[Path], Any] = read_json) -> list[VectorLayer]:
    """Read a file, or a File Geodatabase's folder, as what its content shows it to be."""
    if not file.is_dir():
        check_size(file, limits.DATASET_LABEL_BYTES)
    kind = ".gdb" if file.is_dir() else _kind_of(file)
    if kind == ".geojson":
        return [_read_geojson(file, read(file))]
    if kind == ".kml":
        return _read_kml(file, set())
    try:
        with warnings.catch_warnings(), tempfile.TemporaryDirectory() as scratch:
            warnings.simplefilter("ignore")
            if kind == ".zip":
                return _read_zip(file, Path(scratch))
            if kind == ".parquet":
                return [VectorLayer(file, file.stem, *read_parquet(file))]
            copy = _copy(file, kind, Path(scratch))
            names = [name for name, geometry in pyogrio.list_layers(copy) if geometry]
            return [_read_layer(file, copy, name) for name in names]
    except (DataSourceError, DataLayerError, CRSError, shapely.GEOSException, ValueError) as error:
        raise BadLabel(DAMAGED, str(error)[:200]) from None


def _kind_of(file: Path) -> str:
    with file.open("rb") as content:
        start = content.read(16)
    if kind := next((kind for kind, sign in SIGNATURES.items() if start.startswith(sign)), None):
        return kind
    if opening(file).lstrip().startswith("<") and (root_tag(file) or "kml") == "kml":
        return ".kml"
    if file.suffix.lower() in (".json", ".geojson") or opening(file).lstrip().startswith("{"):
        return ".geojson"
    if file.suffix.lower() in UNREAD_VECTORS:
        raise BadLabel("A layer is in a format that is not read; save it as a GeoPackage")
    raise BadLabel(DAMAGED, f"its content is not that of a {file.suffix} file")


def _copy(file: Path, kind: str, folder: Path) -> Path:
    """SQLite writes beside a file that it reads, and pyogrio takes '!' in a path for an archive."""
    copy = folder / f"labels{kind}"
    if kind == ".gdb":
        copy.mkdir()
        parts = {copy / part.name: part for part in file.glob("a0*")}
    else:
        sides = (end for part in SIDE_FILES.get(kind, ()) for end in (part.upper(), part))
        found = {end.lower(): side for end in sides if (side := file.with_suffix(end)).is_file()}
        parts = {copy: file} | {copy.with_suffix(end): side for end, side in found.items()}
    for target, source in parts.items():
        check_size(source, limits.DATASET_LABEL_BYTES)
        shutil.copyfile(source, target)
    return copy


def _read_zip(file: Path, folder: Path) -> list[VectorLayer]:
    """Read a KMZ file, or zipped layers of any other kind."""
    unpack(file, folder, limits.DATASET_LABEL_BYTES)
    inner = vector_files(list(walk(folder, set())))
    layers = []
    for each in (each for each in inner if not is_zip(each)):
        is_kml = each.suffix.lower() == ".kml"
        layers += (
            _read_kml(each, {f.name for f in inner}, file.stem) if is_kml else read_layers(each)
        )
    return [dataclasses.replace(layer, file=file) for layer in layers]


def _read_kml(file: Path, beside: set[str], name: str = "") -> list[VectorLayer]:
    layers = []
    for own, features in read_kml(file, name or file.stem, beside).items():
        keys = list(dict.fromkeys(key for _, row in features for key in row))[: limits.FIELDS]
        fields = {key: [row.get(key) for _, row in features] for key in keys}
        shapes = np.array([shape for shape, _ in features], object)
        layers.append(VectorLayer(file, own, CRS.from_epsg(4326), shapes, fields))
    return layers


def _read_layer(file: Path, copy: Path, name: str) -> VectorLayer:
    encoding = None
    if copy.suffix == ".shp":
        if not (table := copy.with_suffix(".dbf")).exists():
            raise BadLabel(DAMAGED, "its .dbf file, which holds the classes, is missing")
        with table.open("rb") as content:
            is_declared = any(content.read(DBF_CODE_PAGE_BYTE + 1)[DBF_CODE_PAGE_BYTE:])
        encoding = None if is_declared or copy.with_suffix(".cpg").exists() else "UTF-8"
    try:
        meta, _, shapes, columns = pyogrio.raw.read(copy, name, encoding, force_2d=True)
    except UnicodeDecodeError:
        cause = "A layer's text is not UTF-8, and no .cpg file gives its code page"
        detail = f"write the code page, such as GBK or 1252, in {file.stem}.cpg"
        raise BadLabel(cause, detail) from None
    if copy.suffix in (".shp", ".fgb"):
        name = file.stem
    unknown = not meta["crs"] or re.search('"Undefined ', meta["crs"])
    with environment():
        crs = None if unknown else CRS.from_user_input(meta["crs"])
    fields = {field: column.tolist() for field, column in zip(meta["fields"], columns, strict=True)}
    layer = VectorLayer(file, name, crs, shapely.from_wkb(shapes, on_invalid="fix"), fields)
    if layer.is_predicted and copy.suffix == ".gpkg":
        metadata = pyogrio.read_info(copy, name)["dataset_metadata"] or {}
        layer.checksums = read_metadata(metadata.get(CHECKSUMS))
        size = read_metadata(metadata.get(ORIGIN)).get("point_size")
        layer.point_size = (
            size if isinstance(size, float | int) and 0 < size < LARGEST_NUMBER else None
        )
    return layer


def _read_geojson(file: Path, content: Any) -> VectorLayer:
    """Parsed here because GDAL follows a link in `crs`, and passes over damaged features."""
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
    crs = _geojson_crs(content.get("crs"), shapes)
    checksums = read_metadata(content.get(CHECKSUMS))
    if checksums and not features:
        fields = {"score": [], "source": [], "width_m": []}
    return VectorLayer(file, file.stem, crs, shapes, fields, checksums)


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


def find_class_field(layer: VectorLayer, chosen: str | None) -> str | None:
    """The field that holds the class, or None if the layer is all of one class."""
    if chosen:
        field = chosen if chosen in layer.fields else layer.field_like(field_key(chosen))
        if field is None and chosen != NO_FIELD:
            detail = f"{chosen!r} is not among {quoted(list(layer.fields))}"
            raise BadLabel("The class field does not exist", detail)
        return field
    if field := layer.field_like(*CLASS_FIELDS, *CLASS_ID_FIELDS):
        return field

    filled = {
        field: [str(value) for value in values if is_filled(value)]
        for field, values in layer.fields.items()
        if field_key(field) not in (*SOURCE_FIELDS, *IGNORING_KEYS, "difficult")
    }
    count = len(layer.shapes)
    # A few features have names of their own, as in OpenStreetMap.
    filled = {
        f: own for f, own in filled.items() if 2 * len(own) > count or field_key(f) in KIND_FIELDS
    }
    repeating = [field for field, own in filled.items() if 0 < len(set(own)) < count]
    likely = [field for field in repeating if field_key(field) in (*KIND_FIELDS, "name")]
    if len(likely) == 1 and len(filled[likely[0]]) == count:
        return likely[0]
    possible = likely or [
        field
        for field in repeating
        if len(set(filled[field])) > 1
        and not any(isinstance(v, float) for v in layer.fields[field])
    ]
    if possible:
        raise BadLabel(UNCLEAR_FIELD, f"it may be one of {quoted(possible)}")
    return None


def is_filled(value: object) -> bool:
    """An empty number comes as NaN."""
    return value is not None and value == value and bool(str(value).strip())
