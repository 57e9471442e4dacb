"""Vector layers, written through GDAL."""

import json
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from rasterio.crs import CRS

from mmrs.datasets.parsing.predicted import CHECKSUMS, ORIGIN, REVIEWED, VISIT, checksum
from mmrs.errors import UserError
from mmrs.geometry import WGS84, Georeference
from mmrs.inference.job.ground import densified
from mmrs.inference.outputs.features import DEGREE_DECIMALS, Reviewed, noting_origin
from mmrs.inference.outputs.styles import add_styles, class_style, outline_style
from mmrs.inference.prediction import Prediction

DETECTIONS = "detections"
_ROWS_AT_ONCE = 10_000
_DRIVERS = {".shp": "ESRI Shapefile", ".fgb": "FlatGeobuf", ".kml": "KML"}


class Table(NamedTuple):
    crs: str | None
    shapes: np.ndarray
    columns: dict[str, np.ndarray]
    geometry: str = "Polygon"


def detection_tables(parts: Iterable[Prediction], in_degrees: bool = False) -> Iterator[Table]:
    for found in parts:
        place, geometry = found.georeference, "Point" if found.are_points else "Polygon"
        shapes = found.shapes(partial(_in_degrees, place) if in_degrees else place.to_layer)
        crs = WGS84 if in_degrees else crs_text(place)
        yield Table(crs, shapes, found.columns() | found.survey_columns(), geometry)


def reviewed_tables(reviewed: Iterable[Reviewed], in_degrees: bool = False) -> Iterator[Table]:
    for shape, place, area, source, visit in reviewed:
        parts = shapely.get_parts(densified(shape, place) if in_degrees else shape)
        move = partial(_in_degrees, place) if in_degrees else place.to_layer
        shapes = shapely.transform(parts[shapely.area(parts) > 0], move)
        # The field `reviewed` marks the layer, whatever it is later called.
        values = {"area": area, "source": source, REVIEWED: "yes"}
        columns = {name: np.array([value] * len(shapes), object) for name, value in values.items()}
        columns[VISIT] = np.full(len(shapes), visit)
        yield Table(
            WGS84 if in_degrees else crs_text(place), shapely.orient_polygons(shapes), columns
        )


def write_geopackage(
    parts: Iterable[Prediction],
    places: Sequence[Georeference],
    classes: Sequence[str],
    reviewed: Sequence[Reviewed] | None,
    path: Path,
) -> None:
    """One layer per CRS, so that no coordinate is moved."""
    suffixes = layer_suffixes(places)
    styles: dict[str, str] = {}
    sums: Counter[str] = Counter()

    def write(tables: Iterable[Table], kind: str, style: Callable[[bool], str]) -> None:
        for table in _batched(tables):
            name = kind + suffixes[table.crs]
            # Version 1.4, GDAL's newest, makes the long-term release of QGIS warn.
            version = None if styles else {"VERSION": "1.3"}
            _write(path, table, "GPKG", layer=name, append=name in styles, dataset_options=version)
            styles[name] = style(table.geometry == "Point")
            _add_checksums(sums, table)

    origin: dict[str, Any] = {}
    write(detection_tables(noting_origin(parts, origin)), DETECTIONS, partial(class_style, classes))
    write(reviewed_tables(reviewed or ()), REVIEWED, lambda _: outline_style())
    # pyogrio sets a file's metadata only while it writes a layer.
    nothing = Table(next(iter(suffixes)), np.zeros(0, object), {})
    metadata = {CHECKSUMS: json.dumps(sums), ORIGIN: json.dumps(origin)}
    _write(path, nothing, "GPKG", layer=next(iter(styles)), append=True, dataset_metadata=metadata)
    add_styles(path, styles)


def layer_suffixes(places: Iterable[Georeference]) -> dict[str | None, str]:
    """Return what ends the names of each CRS's layers, which is nothing if there is only one."""
    suffixes: dict[str | None, str] = {}
    for number, crs in enumerate(dict.fromkeys(map(crs_text, places)), 1):
        code = f"crs{number}" if crs and "[" in crs else (crs or "no_crs").replace(":", "")
        suffixes[crs] = f"_{code.lower()}"
    return suffixes if len(suffixes) > 1 else dict.fromkeys(suffixes, "")


def write_geojson(tables: Iterable[Table], name: str, path: Path, origin: dict[str, Any]) -> None:
    """GDAL would load the whole file to add to it, so its batches are joined here.

    `origin` is read after the last table.
    """
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": DEGREE_DECIMALS}
    separator = "\n"
    sums: Counter[str] = Counter()
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "name": "' + name + '", "features": [')
        for table in _batched(tables):
            _write(batch := BytesIO(), table, "GeoJSON", layer=name, layer_options=options)
            for feature in json.loads(batch.getvalue())["features"]:
                file.write(separator + json.dumps(feature, ensure_ascii=False))
                separator = ",\n"
            _add_checksums(sums, table)
        file.write("\n], " + json.dumps({ORIGIN: origin, CHECKSUMS: json.dumps(sums)})[1:] + "\n")


def write_whole(tables: Iterable[Table], path: Path) -> None:
    """Write a format that holds one layer and cannot be added to."""
    table, suffix = _joined(list(tables)), path.suffix
    if suffix == ".parquet":
        return _write_parquet(table, path)
    if suffix == ".shp":  # whose names have ten characters
        table = table._replace(columns={name[:10]: each for name, each in table.columns.items()})
    _write(path, table, _DRIVERS[suffix], layer=DETECTIONS)


def _write_parquet(table: Table, path: Path) -> None:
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


def _add_checksums(sums: Counter[str], table: Table) -> None:
    """Add to the sums by which training tells on which images a user corrected the layer."""
    if "score" in table.columns:
        columns = (table.columns[name].tolist() for name in ("source", "class", "score"))
        for source, name, score in zip(*columns, strict=True):
            sums[source] += checksum(name, score)


def _in_degrees(place: Georeference, pixels: np.ndarray) -> np.ndarray:
    """Unbroken across the antimeridian, where GDAL then cuts a shape as RFC 7946 asks."""
    lonlat = place.to_lonlat(pixels)
    lonlat[..., 0] = np.unwrap(lonlat[..., 0], period=360, axis=-1)
    return lonlat


def crs_text(place: Georeference) -> str | None:
    return _exact_text(place.crs.to_wkt(version="WKT2_2019")) if place.crs else None


@lru_cache(maxsize=256)
def _exact_text(wkt: str) -> str:
    """A code only if it is this very CRS. A near match may have a datum 100 m away."""
    code = CRS.from_wkt(wkt).to_epsg(confidence_threshold=100)
    return f"EPSG:{code}" if code else wkt


def _batched(tables: Iterable[Table]) -> Iterator[Table]:
    """Small tables of one CRS joined, since each write opens the file."""
    waiting: dict[str | None, list[Table]] = defaultdict(list)
    rows = 0
    for table in tables:
        waiting[table.crs].append(table)
        rows += len(table.shapes) + 1
        if rows >= _ROWS_AT_ONCE:
            yield from map(_joined, waiting.values())
            waiting, rows = defaultdict(list), 0
    yield from map(_joined, waiting.values())


def _joined(tables: Sequence[Table]) -> Table:
    names = [name for name in tables[0].columns if all(name in each.columns for each in tables)]
    columns = {name: np.concatenate([each.columns[name] for each in tables]) for name in names}
    return tables[0]._replace(shapes=np.concatenate([t.shapes for t in tables]), columns=columns)


def _write(path: Path | BytesIO, table: Table, driver: str, **options: Any) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                path,
                shapely.to_wkb(table.shapes),
                list(table.columns.values()),
                list(table.columns),
                driver=driver,
                geometry_type=table.geometry,
                crs=table.crs,
                **options,
            )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(
            f"Could not write the layer's draft in {tempfile.gettempdir()}: {error}. Put that "
            "right or set TMPDIR, and run the same command."
        ) from error
