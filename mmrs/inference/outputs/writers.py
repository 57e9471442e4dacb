"""Predictions as a map layer, CSV, COCO JSON or DOTA's zip, written a part at a time."""

import csv
import json
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrs.datasets.formats.coco_writing import CocoImage, coco_file
from mmrs.datasets.formats.dota_writing import write_task1
from mmrs.errors import UserError
from mmrs.files import csv_text, remove_temporaries, replacing, staging_prefix
from mmrs.geometry import Georeference
from mmrs.inference.extras import require_package
from mmrs.inference.outputs.features import DEGREE_DECIMALS, Outline, noting_origin
from mmrs.inference.prediction import Prediction
from mmrs.layer.peeking import count_ticks
from mmrs.layer.schema import DETECTIONS, ORIGIN, OUTLINES, OUTLINES_SUFFIX
from mmrs.layer.writing import SearchWriter
from mmrs.overwrite import check_replaceable, remove_ours, replacing_ours
from mmrs.text import counted

if TYPE_CHECKING:
    from mmrs.layer.carrying import ReviewedLayer

_WRITTEN_WHOLE = (".shp", ".kml", ".fgb", ".parquet")
_LAYERS, _IN_DEGREES = (".gpkg", ".geojson", *_WRITTEN_WHOLE), (".geojson", ".kml")
SUFFIXES = (*_LAYERS, ".csv", ".json", ".zip")
_SHAPEFILE_PARTS = (".dbf", ".shx", ".prj", ".cpg")


def write_predictions(
    predictions: Sequence[Prediction], path: str | Path, overwrite: bool = False
) -> None:
    """Write one or more images' predictions in the format that the suffix names.

    The file appears whole or not at all. Without `overwrite`, it replaces only an unedited output.
    """
    path = Path(path)
    check_output(path)
    for each in (path, *companions(path)):
        check_keeps_checks(each)
        check_replaceable(each, overwrite)
    for found in predictions:
        check_placeable(path, found.source, found.georeference.is_on_earth)
    write_parts(predictions, [found.georeference for found in predictions], path, overwrite)


def write_parts(
    parts: Iterable[Prediction],
    places: Sequence[Georeference],
    path: Path,
    overwrite: bool,
    outlines: Sequence[Outline] = (),
    record: SearchWriter | None = None,
    reviewed: "ReviewedLayer | None" = None,
    origin: Mapping[str, Any] | None = None,
) -> list[str]:
    """Write an output, and return what the user should know of the checks that it kept.

    Args:
        parts: An image's follow each other. `outlines` and `record` are read after the last.
        reviewed: The layer at `path`, if it has checks to keep.
        origin: What to say of a GeoPackage whose parts name no model.
    """
    suffix, parts = path.suffix.lower(), iter(parts)
    if (first := next(parts, None)) is None:
        raise UserError(f"No image could be placed on a map, so {path} was not written.")
    parts = chain([first], parts)
    if write := {".csv": _write_csv, ".json": _write_coco, ".zip": _write_dota}.get(suffix):
        with replacing_ours(path, overwrite) as staged:
            write(parts, staged)
    elif suffix == ".gpkg":
        from mmrs.inference.outputs.layer_file import write_layer

        with _writing_aside(path, overwrite, keeps_checks=bool(reviewed)) as temporary:
            return write_layer(
                parts, places, first.classes, temporary, record, reviewed, origin or {}
            )
    else:
        _write_single_layer(parts, places, path, overwrite, outlines)
    return []


def _write_single_layer(
    parts: Iterable[Prediction],
    places: Sequence[Georeference],
    path: Path,
    overwrite: bool,
    outlines: Sequence[Outline],
) -> None:
    """Write a vector format other than GeoPackage, with its outlines in a second file."""
    from mmrs.inference.outputs import vector
    from mmrs.layer.features import crs_text

    origin: dict[str, Any] = {}
    beside, suffix = outlines_path(path), path.suffix.lower()
    assert beside
    with _writing_aside(path, overwrite) as temporary:
        in_degrees = suffix in _IN_DEGREES or len(set(map(crs_text, places))) > 1
        if in_degrees and not all(place.is_on_earth for place in places):
            raise UserError(f"{path} holds one CRS, and some images have none: write .gpkg.")
        batches = vector.detection_batches(noting_origin(parts, origin), in_degrees)
        if suffix == ".geojson":
            vector.write_geojson(batches, DETECTIONS, temporary, origin)
        else:
            vector.write_whole(batches, temporary)
            _write_companions(path, temporary, origin, overwrite)
    if outlines := [outline for outline in outlines if outline.place.is_on_earth]:
        with _writing_aside(beside, overwrite) as temporary:
            vector.write_geojson(vector.outline_batches(outlines), OUTLINES, temporary, origin)
    else:
        remove_ours(beside, overwrite)  # which outlines an earlier job's ground


def check_keeps_checks(path: Path) -> None:
    """Not even --overwrite deletes checked ground."""
    if ticks := count_ticks(path):
        raise UserError(
            f"{path} is not replaced, since its {counted(ticks, 'checked plot')} would be lost. "
            "Choose another name."
        )


@contextmanager
def _writing_aside(path: Path, overwrite: bool, keeps_checks: bool = False) -> Iterator[Path]:
    """Write under a plain name first: pyogrio takes a '!' in a path for an archive."""
    remove_temporaries(path, Path(tempfile.gettempdir()))
    with (
        tempfile.TemporaryDirectory(prefix=staging_prefix(path)) as folder,
        # A file that holds a person's checks never counts as our own unedited output.
        replacing(path) if keeps_checks else replacing_ours(path, overwrite) as staged,
    ):
        temporary = Path(folder, "draft" + path.suffix.lower())
        yield temporary
        if not keeps_checks:
            check_keeps_checks(path)  # some may have been made during a long job
        shutil.copyfile(temporary, staged)  # moved, it would keep that folder's rights on Windows


def _write_companions(path: Path, temporary: Path, origin: dict[str, Any], overwrite: bool) -> None:
    for each in (path, *companions(path)):
        check_replaceable(each, overwrite)
    with replacing_ours(_origin_path(path), overwrite) as staged:
        staged.write_text(json.dumps({ORIGIN: origin}))
    if temporary.suffix == ".shp":
        for part in _SHAPEFILE_PARTS:
            if temporary.with_suffix(part).exists():
                with replacing_ours(path.with_suffix(part), overwrite) as staged:
                    shutil.copyfile(temporary.with_suffix(part), staged)
            else:
                remove_ours(path.with_suffix(part), overwrite)


def _origin_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.origin.json")


def outlines_path(path: Path) -> Path | None:
    """Only a GeoPackage holds two layers, so elsewhere the searched ground is a second file."""
    return path.with_suffix(OUTLINES_SUFFIX) if path.suffix.lower() in _LAYERS[1:] else None


def companions(path: Path) -> list[Path]:
    """Return the other files that may be written with an output."""
    suffix = path.suffix.lower()
    parts = [path.with_suffix(part) for part in _SHAPEFILE_PARTS] if suffix == ".shp" else []
    origin = _origin_path(path) if suffix in _WRITTEN_WHOLE else None
    return [*parts, *filter(None, (origin, outlines_path(path)))]


def check_output(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"{path}: the output's name must end in {', '.join(SUFFIXES)}.")
    if suffix == ".parquet":
        require_package("pyarrow", "Writing GeoParquet")


def check_placeable(path: Path, source: str, is_on_earth: bool) -> None:
    if path.suffix.lower() in _IN_DEGREES and not is_on_earth:
        raise UserError(
            f"{source} has no CRS, and {path.suffix} holds only longitudes and latitudes. "
            "Write .gpkg, .csv or .json instead."
        )


def _write_csv(parts: Iterable[Prediction], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer, has_terms = csv.writer(file), False
        for index, found in enumerate(parts):
            lonlat = np.full((len(found), 2), np.nan)
            if found.georeference.is_on_earth:
                lonlat = found.georeference.to_lonlat(found.objects.boxes.centres)
            longitude, latitude = lonlat.round(DEGREE_DECIMALS).T
            table = {**found.columns(), "longitude": longitude, "latitude": latitude}
            table |= found.survey_columns()
            if found.is_rotated:
                names = (f"corner{number}_{axis}" for number in "1234" for axis in "xy")
                table |= zip(names, found.corners.reshape(-1, 8).round(3).T, strict=True)
            if origin := found.origin:
                cells = [origin.cells(name) for name in found.classes]
                table |= {
                    k: np.array([c[k] for c in cells], object)[found.labels] for k in cells[0]
                }
                table["terms"] = np.full(len(found), "", object)
                if len(found) and not has_terms:  # they are long, so only the first row has them
                    table["terms"][0], has_terms = origin.terms, True
            if index == 0:
                writer.writerow(table)
            for row in zip(*(column.tolist() for column in table.values()), strict=True):
                writer.writerow(csv_text(v) if isinstance(v, str) else _or_none(v) for v in row)


def _write_coco(parts: Iterable[Prediction], path: Path) -> None:
    """A whole COCO file: a bare list of results means nothing without its labels' ids."""
    images: list[dict] = []
    origin: dict[str, Any] = {}
    written, last = 0, None
    with path.open("w") as file:
        file.write('{"annotations": [')
        for found in noting_origin(parts, origin):
            is_new = not last or found.georeference is not last[0] or found.source != last[1]
            last = found.georeference, found.source
            content = coco_file(
                [_coco_image(found, len(images) + is_new)], found.classes, decimals=4
            )
            images += content["images"] if is_new else []
            for entry in content.pop("annotations"):
                written += 1
                text = json.dumps(entry | {"id": written}, allow_nan=False)
                file.write(f", {text}" if written > 1 else text)
        file.write(
            "], " + json.dumps(content | {"images": images, "info": {ORIGIN: origin}})[1:] + "\n"
        )


def _write_dota(parts: Iterable[Prediction], path: Path) -> None:
    first = next(parts := iter(parts))
    write_task1(
        ((each.source, each.objects) for each in chain([first], parts)), first.classes, path
    )


def _coco_image(found: Prediction, image_id: int) -> CocoImage:
    table = {name: column.tolist() for name, column in found.columns().items()}
    columns = {
        "file_name": table["source"],
        "category_name": table["class"],
        "score": table["score"],
        **{
            side: list(map(_or_none, values.round(3).tolist()))
            for side, values in found.measures.items()
        },
        **({} if found.areas is None else {"area_name": found.areas.tolist()}),
    }
    size = found.georeference.width, found.georeference.height
    return CocoImage(image_id, found.source, size, found.objects, columns)


def _or_none(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else value
