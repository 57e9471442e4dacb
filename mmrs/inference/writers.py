"""Predictions as GeoPackage, GeoJSON, CSV or COCO JSON. A file appears whole or not at all."""

import csv
import math
import shutil
import sqlite3
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets.formats.coco_writing import CocoImage, coco_file
from mmrs.errors import UserError
from mmrs.files import csv_text, replacing, write_json
from mmrs.geometry import WGS84
from mmrs.inference.extras import require_extra
from mmrs.inference.prediction import Prediction

LAYER = "detections"
_DEGREE_DECIMALS = 10  # 0.01 mm. GDAL's default for GeoJSON, 7, is a pixel of drone imagery.


def write_predictions(predictions: Sequence[Prediction], path: str | Path) -> None:
    """Write one or more images' predictions in the format that the suffix names."""
    path = Path(path)
    check_output(path)
    suffix = path.suffix.lower()
    # Under a plain name first: pyogrio takes a '!' in a path for an archive, and writes elsewhere.
    with tempfile.TemporaryDirectory() as folder, replacing(path) as staged:
        draft = Path(folder, LAYER + suffix)
        _WRITERS[suffix](predictions, draft)
        shutil.copyfile(draft, staged)


def check_output(path: Path) -> None:
    """Refuse, before the work is done, what could not be written after it."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise UserError(f"{path}: the output's name must end in {', '.join(_WRITERS)}.")
    if path.is_dir():
        raise UserError(f"{path} is a folder; the output is a file.")
    if suffix in (".gpkg", ".geojson"):
        require_extra("geo", f"Writing {suffix}")
    if suffix == ".gpkg" and path.exists():
        _check_replaceable(path)


def check_placeable(path: Path, source: str, is_on_earth: bool) -> None:
    if path.suffix.lower() == ".geojson" and not is_on_earth:
        raise UserError(
            f"{source} has no CRS, and GeoJSON holds only longitudes and latitudes. "
            "Write .gpkg, .csv or .json instead."
        )


def _check_replaceable(path: Path) -> None:
    if Path(f"{path}-wal").exists():  # SQLite would replay that journal into the new file
        raise UserError(f"{path} is open in another program. Close it, or choose another name.")
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as file:
            layers = [name for (name,) in file.execute("SELECT table_name FROM gpkg_contents")]
    except sqlite3.DatabaseError:
        return  # no GeoPackage, so no layers to lose
    if others := [name for name in layers if not name.startswith(LAYER)]:
        raise UserError(f"{path} holds other layers ({', '.join(others)}). Choose another name.")


def _columns(found: Prediction) -> dict[str, np.ndarray]:
    sizes = found.sizes_in_metres.round(3)
    return {
        "class": np.array(found.names, object),
        "score": found.scores.astype(np.float64).round(6),
        "source": np.array([found.source] * len(found), object),
        "width_m": sizes[:, 0],
        "height_m": sizes[:, 1],
        **dict(zip(("x1", "y1", "x2", "y2"), found.boxes.round(3).T, strict=True)),
    }


def _write_layer(
    path: Path, predictions: Sequence[Prediction], corners: list[np.ndarray], **options: Any
) -> None:
    import pyogrio
    import shapely

    tables = [_columns(found) for found in predictions]
    rings = np.concatenate(corners)
    is_anticlockwise = shapely.is_ccw(shapely.linearrings(rings))
    rings = np.where(is_anticlockwise[:, None, None], rings, rings[:, ::-1])
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                str(path),
                shapely.to_wkb(shapely.polygons(rings)),
                [np.concatenate([table[name] for table in tables]) for name in tables[0]],
                list(tables[0]),
                geometry_type="Polygon",
                **options,
            )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(f"Could not write the layer: {error}") from error


def _write_geopackage(predictions: Sequence[Prediction], path: Path) -> None:
    """One layer per CRS, so that no coordinate is moved."""
    by_crs = defaultdict(list)
    for found in predictions:
        crs = found.georeference.crs
        by_crs[crs.to_string() if crs else None].append(found)
    for number, (crs, group) in enumerate(by_crs.items(), 1):
        code = crs.replace(":", "").lower() if crs and crs.startswith("EPSG:") else f"crs{number}"
        name = LAYER if len(by_crs) == 1 else f"{LAYER}_{code if crs else 'no_crs'}"
        corners = [found.georeference.to_map(found.objects.boxes.corners) for found in group]
        # Version 1.4, GDAL's newest, makes the long-term release of QGIS warn.
        version = {"VERSION": "1.3"}
        _write_layer(
            path, group, corners, driver="GPKG", layer=name, crs=crs, dataset_options=version
        )


def _write_geojson(predictions: Sequence[Prediction], path: Path) -> None:
    corners = []
    for found in predictions:
        check_placeable(path, found.source, found.georeference.is_on_earth)
        ring = found.georeference.to_lonlat(found.objects.boxes.corners)
        # Unbroken across the antimeridian, where GDAL then cuts it as RFC 7946 asks.
        ring[..., 0] = np.unwrap(ring[..., 0], period=360, axis=1)
        corners.append(ring)
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": _DEGREE_DECIMALS}
    _write_layer(
        path, predictions, corners, driver="GeoJSON", layer=LAYER, crs=WGS84, layer_options=options
    )


def _write_csv(predictions: Sequence[Prediction], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for index, found in enumerate(predictions):
            lonlat = np.full((len(found), 2), np.nan)
            if found.georeference.is_on_earth:
                lonlat = found.georeference.to_lonlat(found.objects.boxes.centres).round(
                    _DEGREE_DECIMALS
                )
            table = {**_columns(found), "longitude": lonlat[:, 0], "latitude": lonlat[:, 1]}
            if index == 0:
                writer.writerow(table)
            for row in zip(*(column.tolist() for column in table.values()), strict=True):
                writer.writerow(csv_text(v) if isinstance(v, str) else _or_none(v) for v in row)


def _write_coco(predictions: Sequence[Prediction], path: Path) -> None:
    """A whole COCO file: a bare list of results means nothing without its labels' ids."""
    images = []
    for image_id, found in enumerate(predictions, 1):
        table = {name: column.tolist() for name, column in _columns(found).items()}
        columns = {
            "file_name": table["source"],
            "category_name": table["class"],
            "score": table["score"],
            **{side: list(map(_or_none, table[side])) for side in ("width_m", "height_m")},
        }
        size = found.georeference.width, found.georeference.height
        images.append(CocoImage(image_id, found.source, size, found.objects, columns))
    write_json(path, coco_file(images, predictions[0].classes, decimals=4))


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value


_WRITERS: dict[str, Callable[[Sequence[Prediction], Path], None]] = {
    ".gpkg": _write_geopackage,
    ".geojson": _write_geojson,
    ".csv": _write_csv,
    ".json": _write_coco,
}
