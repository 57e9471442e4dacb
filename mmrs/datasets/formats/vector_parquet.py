"""GeoParquet, for which pyogrio's wheel has no driver."""

import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from mmrs.datasets.problems import BadLabel, quoted
from mmrs.imagery.gdal import environment

_NOT_GEOPARQUET = "A Parquet file is not GeoParquet that can be read"
_DAMAGE = (AttributeError, KeyError, TypeError, OSError)


def read_parquet(file: Path) -> tuple[CRS | None, np.ndarray, dict[str, list[Any]]]:
    """Return its CRS, its shapes and its other columns."""
    if not find_spec("pyarrow"):
        raise BadLabel("GeoParquet needs pyarrow: pip install pyarrow")
    import pyarrow.parquet

    try:
        with file.open("rb") as content:
            table = pyarrow.parquet.read_table(content, use_threads=False)
        geo = json.loads((table.schema.metadata or {})[b"geo"])
        about = geo["columns"][geo["primary_column"]]
        shapes = _shapes(table[geo["primary_column"]].to_pylist(), about["encoding"].lower())
        kept = (each.name for each in table.schema if not pyarrow.types.is_nested(each.type))
        fields = {name: table[name].to_pylist() for name in kept if name not in geo["columns"]}
    except (pyarrow.ArrowException, shapely.errors.ShapelyError, *_DAMAGE) as error:
        raise BadLabel(_NOT_GEOPARQUET, str(error)[:200]) from None
    return _crs(about.get("crs", "OGC:CRS84")), shapely.force_2d(shapes), fields


def _shapes(values: list[Any], encoding: str) -> np.ndarray:
    if encoding == "wkb":
        return shapely.from_wkb(values, on_invalid="fix")
    if encoding == "wkt":
        return shapely.from_wkt(values, on_invalid="fix")
    # GeoArrow's encodings nest their coordinates as GeoJSON does.
    kind, shapes = encoding.removeprefix("geoarrow."), np.empty(len(values), object)
    for row, value in enumerate(values):
        if value:
            shapes[row] = shapely.geometry.shape({"type": kind, "coordinates": _coordinates(value)})
    return shapes


def _coordinates(value: Any) -> Any:
    if isinstance(value, dict):
        return value["x"], value["y"]
    return list(map(_coordinates, value)) if isinstance(value, list) else value


def _crs(stated: object) -> CRS | None:
    """It is PROJJSON, or WKT before version 0.3, or null if unknown. Some tools write a code."""
    if not stated:
        return None
    with environment():
        if not isinstance(stated, str) or stated.lstrip().startswith("{"):
            return CRS.from_user_input(stated if isinstance(stated, str) else json.dumps(stated))
        if "[" in stated:
            return CRS.from_wkt(stated)
        if stated.upper().endswith("CRS84"):
            return CRS.from_epsg(4326)
        if code := re.fullmatch(r"(EPSG|ESRI):(\d+)", stated, re.I):
            return CRS.from_authority(code[1].upper(), code[2])
    raise BadLabel(_NOT_GEOPARQUET, f"its CRS is {quoted(stated)}")
