"""`count --out`: each area as a polygon, with its counts, its searched ground and any estimate."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.layer.features import FeatureBatch, write_batch
from mmrs.layer.geopackage import Table, transaction
from mmrs.layer.peeking import count_ticks
from mmrs.layer.scenes import CountingUnit
from mmrs.layer.styles import count_breaks, count_style
from mmrs.overwrite import check_replaceable, replacing_ours
from mmrs.review.areas import Areas
from mmrs.review.wording import unit_of

_LAYER = "counts"
_OF_GROUND = ("searched_km2", "searched_share", "plots")
_OUR_FIELDS = ("fid", "geom", "geometry", "area", "visit", "photo", *_OF_GROUND, "empty_seen")
_OF_ESTIMATES = ("estimate", "low", "high")

Row = dict[str, Any]


def check_area_file(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".gpkg", ".geojson"):
        raise UserError(f"--out takes a .gpkg or .geojson file, not {path}.")
    if count_ticks(path):
        raise UserError(f"{path} holds checked plots, and is never replaced. Choose another name.")
    check_replaceable(path, overwrite)


def write_area_file(areas: Areas, counts: Row, path: Path, overwrite: bool) -> None:
    """A GeoPackage has a layer for each visit. GeoJSON holds one, so its areas are repeated."""
    rows = [row for row in counts["table"] if row["area"] is not None]
    by_key = {(row["area"], unit_of(row)): row for row in rows}
    units = sorted({unit_of(row) for row in rows if row["visit"] is not None})
    visits = sorted({unit.visit for unit in units})
    fields, shapes = list(_class_fields(rows)), shapely.orient_polygons(areas.shapes())
    if not counts["has_model"]:  # a map of zeros would say that nothing is there
        fields = [field for field in fields if field[2] in _OF_ESTIMATES]
    if not fields:
        raise UserError("No model has searched this layer, so check some plots before --out.")
    is_multi = (shapely.get_type_id(shapes) == shapely.GeometryType.MULTIPOLYGON).any()
    crs = areas.crs.to_wkt(version="WKT2_2019") if areas.crs else None

    def write(file: Path, name: str, visits: list[int], driver: str, **options: Any) -> None:
        keys = [(area, unit) for unit in units if unit.visit in visits for area in areas.names]
        columns = _columns(keys, [by_key.get(key) for key in keys], fields, has_visits)
        values = {field: column.filled(0) for field, column in columns.items()}
        geometry = "MultiPolygon" if is_multi else "Polygon"
        batch = FeatureBatch(crs, np.tile(shapes, len(keys) // len(shapes)), values, geometry)
        masks = [np.ma.getmaskarray(column) for column in columns.values()]
        options |= {"layer": name, "field_mask": masks, "promote_to_multi": bool(is_multi)}
        write_batch(file, batch, driver, **options)

    has_visits = len(visits) > 1
    with replacing_ours(path, overwrite) as staged:
        if path.suffix.lower() == ".geojson":
            in_degrees = {"RFC7946": "YES"} if crs else {}
            return write(staged, _LAYER, visits, "GeoJSON", layer_options=in_degrees)
        names = {visit: f"{_LAYER}_visit{visit}" if has_visits else _LAYER for visit in visits}
        for visit, name in names.items():
            write(staged, name, [visit], "GPKG", dataset_options={"VERSION": "1.3"})
        with transaction(staged, writes=True) as file:
            style = _style(rows, fields)
            for name in names.values():
                Table(file, name).set_style(style)


def _class_fields(rows: list[Row]) -> Iterator[tuple[str, str, str]]:
    """Each field's name, its class, and the figure that it holds."""
    classes = dict.fromkeys(name for row in rows for name in row["classes"])
    estimated = {n for row in rows for n, f in row["classes"].items() if f["estimate"] is not None}
    wanted = [(name, name, "detected") for name in classes]
    wanted += [(f"{n}_{key}", n, key) for n in classes if n in estimated for key in _OF_ESTIMATES]
    taken = set(_OUR_FIELDS)
    for field, name, key in wanted:
        while field.lower() in taken:  # as a GeoPackage compares names
            field += f"_{key}"
        taken.add(field.lower())
        yield field, name, key


def _columns(
    keys: list[tuple[str, CountingUnit]],
    rows: list[Row | None],
    fields: list[tuple[str, str, str]],
    has_visits: bool,
) -> dict[str, np.ma.MaskedArray]:
    """A row is None for an area that this visit did not search."""
    columns = {"area": _column([area for area, _ in keys], object)}
    if has_visits:
        columns["visit"] = _column([unit.visit for _, unit in keys], int)
    if any(unit.photo for _, unit in keys):
        columns["photo"] = _column([unit.photo for _, unit in keys], object)
    for field, name, key in fields:
        lacking = {"detected": 0}  # a class that a person added elsewhere
        figures: list[Row] = [row["classes"].get(name, lacking) if row else {} for row in rows]
        columns[field] = _column([each.get(key) for each in figures], int)
    for key, kind in zip(_OF_GROUND, (float, float, int), strict=True):
        columns[key] = _column([row[key] if row else 0 for row in rows], kind)
    seen = [row and row["empty_ground"] and row["empty_ground"]["seen"] for row in rows]
    if any(share is not None for share in seen):
        columns["empty_seen"] = _column(seen, float)
    return columns


def _column(values: list[Any], kind: type) -> np.ma.MaskedArray:
    filled: np.ndarray = np.array([0 if value is None else value for value in values], kind)
    return np.ma.MaskedArray(filled, [value is None for value in values])


def _style(rows: list[Row], fields: list[tuple[str, str, str]]) -> str:
    """By the commonest class's detections or, where there are none, by its estimates."""

    def values(name: str, key: str) -> list[int]:
        return [row["classes"].get(name, {}).get(key) or 0 for row in rows]

    shown = [each for each in fields if each[2] == "detected" and any(values(*each[1:]))]
    shown = shown or [each for each in fields if each[2] == "estimate"] or fields
    field, name, key = max(shown, key=lambda each: sum(values(*each[1:])))
    lacking = "not searched" if key == "detected" else "no estimate"
    return count_style(field, count_breaks(values(name, key)), lacking)
