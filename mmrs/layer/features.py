"""Writing features in bulk, through GDAL."""

import json
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from rasterio.crs import CRS

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.layer.geopackage import Table, transaction
from mmrs.layer.schema import DETECTIONS, ORIGIN
from mmrs.layer.styles import Colour, class_style

_ROWS_AT_ONCE = 10_000


class FeatureBatch(NamedTuple):
    crs: str | None
    shapes: np.ndarray
    columns: dict[str, np.ndarray]
    geometry: str = "Polygon"


def write_detections(
    batches: Iterable[FeatureBatch],
    places: Sequence[Georeference],
    colours: Mapping[str, Colour],
    origin: Mapping[str, Any],
    path: Path,
) -> None:
    """Write a layer for each CRS, so that no coordinate is moved. The file may hold others.

    `origin` is read after the last batch.
    """
    suffixes = layer_suffixes(places)
    styles: dict[str, str] = {}
    for batch in joined_batches(batches):
        name = DETECTIONS + suffixes[batch.crs]
        # Version 1.4, GDAL's newest, makes the long-term release of QGIS warn.
        version = None if path.exists() else {"VERSION": "1.3"}
        write_batch(path, batch, "GPKG", layer=name, append=name in styles, dataset_options=version)
        styles[name] = class_style(colours, as_dots=batch.geometry == "Point")
    # pyogrio sets a file's metadata only while it writes a layer.
    nothing = FeatureBatch(next(iter(suffixes)), np.zeros(0, object), {})
    metadata = {ORIGIN: json.dumps(origin)}
    first = next(iter(styles))
    write_batch(path, nothing, "GPKG", layer=first, append=True, dataset_metadata=metadata)
    with transaction(path, writes=True) as file:
        for name, style in styles.items():
            Table(file, name).set_style(style)


def layer_suffixes(places: Iterable[Georeference]) -> dict[str | None, str]:
    """Return what ends the names of each CRS's layers, which is nothing if there is only one."""
    suffixes: dict[str | None, str] = {}
    for number, crs in enumerate(dict.fromkeys(map(crs_text, places)), 1):
        code = f"crs{number}" if crs and "[" in crs else (crs or "no_crs").replace(":", "")
        suffixes[crs] = f"_{code.lower()}"
    return suffixes if len(suffixes) > 1 else dict.fromkeys(suffixes, "")


def crs_text(place: Georeference) -> str | None:
    return _exact_text(wkt) if (wkt := place.wkt) else None


@lru_cache(maxsize=256)
def _exact_text(wkt: str) -> str:
    """A code only if it is this very CRS. A near match may have a datum 100 m away."""
    code = CRS.from_wkt(wkt).to_epsg(confidence_threshold=100)
    return f"EPSG:{code}" if code else wkt


def joined_batches(batches: Iterable[FeatureBatch]) -> Iterator[FeatureBatch]:
    """Small batches of one CRS joined, since each write opens the file."""
    waiting: dict[str | None, list[FeatureBatch]] = defaultdict(list)
    rows = 0
    for batch in batches:
        waiting[batch.crs].append(batch)
        rows += len(batch.shapes) + 1
        if rows >= _ROWS_AT_ONCE:
            yield from map(joined, waiting.values())
            waiting, rows = defaultdict(list), 0
    yield from map(joined, waiting.values())


def joined(batches: Sequence[FeatureBatch]) -> FeatureBatch:
    names = [name for name in batches[0].columns if all(name in each.columns for each in batches)]
    columns = {name: np.concatenate([each.columns[name] for each in batches]) for name in names}
    return batches[0]._replace(shapes=np.concatenate([t.shapes for t in batches]), columns=columns)


def write_batch(path: Path | BytesIO, batch: FeatureBatch, driver: str, **options: Any) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                path,
                shapely.to_wkb(batch.shapes),
                list(batch.columns.values()),
                list(batch.columns),
                driver=driver,
                geometry_type=batch.geometry,
                crs=batch.crs,
                **options,
            )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise UserError(
            f"Could not write the layer's temporary file in {tempfile.gettempdir()}: {error}. "
            "Put that right or set TMPDIR, and run the same command."
        ) from error
