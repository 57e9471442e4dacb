"""Predictions as features, and the vector formats that hold one layer."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from mmrs.geometry import WGS84, Georeference
from mmrs.inference.job.ground import densified
from mmrs.inference.outputs.features import DEGREE_DECIMALS, Outline
from mmrs.inference.prediction import Prediction
from mmrs.layer.features import FeatureBatch, crs_text, joined, joined_batches, write_batch
from mmrs.layer.schema import CHECKED, DETECTIONS, ORIGIN, SOURCE, VISIT

_DRIVERS = {".shp": "ESRI Shapefile", ".fgb": "FlatGeobuf", ".kml": "KML"}


def detection_batches(
    parts: Iterable[Prediction], in_degrees: bool = False
) -> Iterator[FeatureBatch]:
    for found in parts:
        place, geometry = found.georeference, "Point" if found.are_points else "Polygon"
        shapes = found.shapes(partial(_in_degrees, place) if in_degrees else place.to_layer)
        crs = WGS84 if in_degrees else crs_text(place)
        yield FeatureBatch(crs, shapes, found.columns() | found.survey_columns(), geometry)


def outline_batches(outlines: Iterable[Outline]) -> Iterator[FeatureBatch]:
    """In degrees, and unticked."""
    for shape, place, area, source, visit in outlines:
        parts = shapely.get_parts(densified(shape, place))
        shapes = shapely.transform(parts[shapely.area(parts) > 0], partial(_in_degrees, place))
        texts = {"area": area, SOURCE: source}
        columns = {name: np.full(len(shapes), text, object) for name, text in texts.items()}
        columns |= {VISIT: np.full(len(shapes), visit), CHECKED: np.zeros(len(shapes), bool)}
        yield FeatureBatch(WGS84, shapely.orient_polygons(shapes), columns)


def write_geojson(
    tables: Iterable[FeatureBatch], name: str, path: Path, origin: dict[str, Any]
) -> None:
    """GDAL would load the whole file to add to it, so its batches are joined here.

    `origin` is read after the last table.
    """
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": DEGREE_DECIMALS}
    separator = "\n"
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "name": "' + name + '", "features": [')
        for table in joined_batches(tables):
            write_batch(batch := BytesIO(), table, "GeoJSON", layer=name, layer_options=options)
            for feature in json.loads(batch.getvalue())["features"]:
                file.write(separator + json.dumps(feature, ensure_ascii=False))
                separator = ",\n"
        file.write("\n], " + json.dumps({ORIGIN: origin})[1:] + "\n")


def write_whole(tables: Iterable[FeatureBatch], path: Path) -> None:
    """Write a format that holds one layer and cannot be added to."""
    table, suffix = joined(list(tables)), path.suffix
    if suffix == ".parquet":
        return _write_parquet(table, path)
    if suffix == ".shp":  # whose names have ten characters
        table = table._replace(columns={name[:10]: each for name, each in table.columns.items()})
    write_batch(path, table, _DRIVERS[suffix], layer=DETECTIONS)


def _write_parquet(table: FeatureBatch, path: Path) -> None:
    """pyogrio's wheel has no driver for it."""
    import pyarrow.parquet

    crs = table.crs and CRS.from_user_input(table.crs).to_dict(projjson=True)
    about = {"encoding": "WKB", "geometry_types": [table.geometry], "crs": crs}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": about}}
    columns = {
        name: pyarrow.array(
            each, pyarrow.string() if each.dtype == object else None, from_pandas=True
        )
        for name, each in table.columns.items()
    }
    columns["geometry"] = pyarrow.array(shapely.to_wkb(table.shapes), pyarrow.binary())
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata={"geo": json.dumps(geo)}), path)


def _in_degrees(place: Georeference, pixels: np.ndarray) -> np.ndarray:
    """Unbroken across the antimeridian, where GDAL then cuts a shape as RFC 7946 asks."""
    lonlat = place.to_lonlat(pixels)
    lonlat[..., 0] = np.unwrap(lonlat[..., 0], period=360, axis=-1)
    return lonlat
