"""Reading and editing a GeoPackage's features in SQLite. pyogrio can only add to a layer."""

import os
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from mmrs.errors import UserError
from mmrs.files import sqlite_uri
from mmrs.geometry import reproject
from mmrs.imagery.gdal import environment
from mmrs.layer.peeking import quoted_name as _quoted

_ENVELOPE_BYTES = (0, 32, 48, 48, 64, 0, 0, 0)  # by three bits of a geometry's flags
_WAIT_SECONDS = 2
# As QGIS makes it.
_STYLES = """CREATE TABLE layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30), update_time DATETIME)"""
# A GeoPackage's own tables that may have a row about a layer.
_CATALOGUES = (
    "gpkg_metadata_reference", "gpkg_data_columns", "gpkg_extensions", "gpkg_ogr_contents",
    "gpkg_geometry_columns", "gpkg_contents",
)  # fmt: skip


@contextmanager
def transaction(path: Path, writes: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection, whose changes are all saved or all undone."""
    if writes:
        check_not_being_edited(path)
    try:
        uri = sqlite_uri(path.absolute()) + "?mode=rw"
        with closing(sqlite3.connect(uri, _WAIT_SECONDS, uri=True)) as file, file:
            # The triggers of the spatial index call these.
            file.create_function("ST_IsEmpty", 1, lambda blob: np.isnan(_bounds(blob)[0]).item())
            for index, name in enumerate(("MinX", "MinY", "MaxX", "MaxY")):
                file.create_function(f"ST_{name}", 1, lambda b, i=index: _bounds(b)[i])
            file.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield file
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be {'written' if writes else 'read'}: {error}.") from error


@contextmanager
def snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """Read a copy, where nothing may be written: SQLite writes beside a file that it reads."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        for ending in ("", "-wal"):
            if os.path.exists(f"{path}{ending}"):
                shutil.copyfile(f"{path}{ending}", f"{copy}{ending}")
        with transaction(copy) as file:
            yield file


def check_not_being_edited(path: Path) -> None:
    """QGIS keeps this log beside a file while it edits it, and would save over our changes."""
    if os.path.exists(f"{path}-wal"):
        raise UserError(
            f"{path} is being edited in another program, such as QGIS, which keeps it open even "
            "after the edits are saved. Save them, close the project or the program, and try again."
        )


def _decoded(blobs: Sequence[bytes]) -> np.ndarray:
    bodies = [blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :] for blob in blobs]
    return shapely.from_wkb(np.array(bodies, object), on_invalid="fix")


@lru_cache(maxsize=1)  # each trigger asks five times
def _bounds(blob: bytes) -> tuple[float, ...]:
    return tuple(shapely.bounds(_decoded([blob])[0]).tolist())


@lru_cache(maxsize=64)
def _crs_of(organization: str, code: int, definition: str) -> CRS | None:
    if definition == "undefined" or '"Undefined ' in definition:
        return None
    with environment():
        crs = CRS.from_epsg(code) if organization.upper() == "EPSG" else CRS.from_wkt(definition)
    return crs if crs.is_projected or crs.is_geographic else None


class Table:
    """One layer of features. With no such layer it has no `fields`, and no rows."""

    def __init__(self, file: sqlite3.Connection, name: str) -> None:
        self.file, self.name = file, name
        query = "SELECT column_name, srs_id, geometry_type_name FROM gpkg_geometry_columns"
        found = file.execute(f"{query} WHERE table_name = ?", [name]).fetchone()
        column: tuple[str, int, str] = found or ("", 0, "")
        self._geometry, self._srs, self._geometry_type = column
        columns = file.execute("SELECT name, type, pk FROM pragma_table_info(?)", [name]).fetchall()
        self.fields = [field for field, *_ in columns]
        # Of the attributes, which are all but the id and the geometry.
        self.types = {f: kind for f, kind, is_id in columns if not is_id and f != self._geometry}

    @cached_property
    def crs(self) -> CRS | None:
        """As it is now, since a GIS may save a layer back in another. None is off the Earth."""
        cursor = self.file.execute(
            "SELECT * FROM gpkg_spatial_ref_sys WHERE srs_id = ?", [self._srs]
        )
        row = dict(
            zip((each[0] for each in cursor.description), cursor.fetchone() or (), strict=False)
        )
        # The second holds what the first, in an older form of WKT, cannot.
        texts = (row.get(column) for column in ("definition_12_063", "definition"))
        definition = next((text for text in texts if text and text != "undefined"), "undefined")
        return _crs_of(row.get("organization", ""), row.get("organization_coordsys_id"), definition)

    def _has(self, field: str) -> bool:
        """SQLite's names are the same in any case."""
        return field.lower() in map(str.lower, self.fields)

    def rows(
        self, fields: Sequence[str], bounds: Sequence[float] | None = None
    ) -> tuple[np.ndarray, list[tuple]]:
        """Return the shapes that may reach into `bounds`, and each one's id and fields."""
        if not self.fields:
            return np.zeros(0, object), []
        geometry, index = _quoted(self._geometry), f"rtree_{self.name}_{self._geometry}"
        columns = [_quoted(name) if self._has(name) else "NULL" for name in fields]
        query = f"SELECT {', '.join([geometry, 'rowid', *columns])} FROM {_quoted(self.name)}"
        query += f" WHERE length({geometry}) > 8"
        near = list(bounds) if bounds is not None and _exists(self.file, index) else []
        if near:
            query += f" AND rowid IN (SELECT id FROM {_quoted(index)} WHERE "
            query += "maxx >= ? AND maxy >= ? AND minx <= ? AND miny <= ?)"
        rows = self.file.execute(f"{query} ORDER BY rowid", near).fetchall()
        shapes = _decoded([row[0] for row in rows])
        has_more = shapely.get_coordinate_dimension(shapes) > 2  # a copy of each is slow
        shapes[has_more] = shapely.force_2d(shapes[has_more])
        is_drawn = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
        return shapes[is_drawn], [row[1:] for row, kept in zip(rows, is_drawn, strict=True) if kept]

    def values(self, fid: int) -> dict[str, Any]:
        """One feature's attributes."""
        columns = ", ".join(map(_quoted, self.types))
        query = f"SELECT {columns} FROM {_quoted(self.name)} WHERE rowid = ?"
        return dict(zip(self.types, self.file.execute(query, [fid]).fetchone(), strict=True))

    def shape(self, fid: int, crs: CRS | None) -> Any:
        query = f"SELECT {_quoted(self._geometry)} FROM {_quoted(self.name)} WHERE rowid = ?"
        (shape,) = _decoded(self.file.execute(query, [fid]).fetchone())
        return shapely.transform(shape, lambda xy: reproject(xy, self.crs, crs))

    def ids_without(self, field: str) -> list[int]:
        if not self._has(field):
            return []
        query = f"SELECT rowid FROM {_quoted(self.name)} WHERE {_quoted(field)} IS NULL"
        return [
            fid
            for (fid,) in self.file.execute(f"{query} AND length({_quoted(self._geometry)}) > 8")
        ]

    def shapes_where(self, field: str, value: Any, most: int) -> np.ndarray:
        """The shapes of the latest features that have this value."""
        geometry = _quoted(self._geometry)
        query = f"SELECT {geometry} FROM {_quoted(self.name)} WHERE {_quoted(field)} = ? "
        query += f"AND length({geometry}) > 8 ORDER BY rowid DESC LIMIT ?"
        shapes = _decoded([blob for (blob,) in self.file.execute(query, [value, most])])
        return shapely.force_2d(shapes[~(shapely.is_missing(shapes) | shapely.is_empty(shapes))])

    def insert(self, shape: Any, values: Mapping[str, Any], fid: int | None = None) -> int:
        """Return the new feature's id, which is `fid` if no other has that.

        Values that the layer has no field for are left out.
        """
        row = {self._geometry: self._blob(shape)}
        row |= {field: value for field, value in values.items() if self._has(field)}
        holder = f"SELECT 1 FROM {_quoted(self.name)} WHERE rowid = ?"
        if fid is not None and not self.file.execute(holder, [fid]).fetchall():
            row["rowid"] = fid
        names, marks = ", ".join(map(_quoted, row)), ", ".join("?" * len(row))
        query = f"INSERT INTO {_quoted(self.name)} ({names}) VALUES ({marks})"
        fid = self.file.execute(query, [*row.values()]).lastrowid
        self._forget_extent()
        assert fid is not None
        return fid

    def set_shape(self, fid: int, shape: Any) -> None:
        self.update(fid, {self._geometry: self._blob(shape)})
        self._forget_extent()

    def _blob(self, shape: Any) -> Any:
        if self._geometry_type == "MULTIPOLYGON":  # the standard allows no plain polygon there
            shape = shapely.multipolygons(shapely.get_parts(shape))
        return b"GP\0\1" + struct.pack("<i", self._srs) + shape.wkb

    def _forget_extent(self) -> None:
        """A GIS zooms to the extent that is stored, and works it out if there is none."""
        unknown = "min_x = NULL, min_y = NULL, max_x = NULL, max_y = NULL"
        self.file.execute(f"UPDATE gpkg_contents SET {unknown} WHERE table_name = ?", [self.name])

    def update(self, fid: int, values: Mapping[str, Any]) -> None:
        if values := {field: value for field, value in values.items() if self._has(field)}:
            changes = ", ".join(f"{_quoted(field)} = ?" for field in values)
            query = f"UPDATE {_quoted(self.name)} SET {changes} WHERE rowid = ?"
            self.file.execute(query, [*values.values(), fid])

    def delete(self, fid: int) -> None:
        self.file.execute(f"DELETE FROM {_quoted(self.name)} WHERE rowid = ?", [fid])

    def with_columns(self, columns: Mapping[str, str]) -> "Table":
        """Add those of these columns, by name and type, that it lacks."""
        for field, kind in columns.items():
            if not self._has(field):
                self.file.execute(f"ALTER TABLE {_quoted(self.name)} ADD {_quoted(field)} {kind}")
        return Table(self.file, self.name)

    def beside(self, name: str, geometry: str, columns: Mapping[str, str], style: str) -> "Table":
        """Return another layer, with these columns. If it is not there, it is made in this CRS."""
        if not Table(self.file, name).fields:
            run = self.file.execute
            key = "fid INTEGER PRIMARY KEY AUTOINCREMENT"
            run(f"CREATE TABLE {_quoted(name)} ({key}, geom {geometry})")
            contents = "gpkg_contents (table_name, data_type, identifier, srs_id)"
            run(f"INSERT INTO {contents} VALUES (?, 'features', ?, ?)", [name, name, self._srs])
            row = name, geometry, self._srs
            run("INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)", row)
            Table(self.file, name).set_style(style)
        return Table(self.file, name).with_columns(columns)

    def set_style(self, style: str) -> None:
        """Make it the one that QGIS opens the layer with, unless the user has saved their own."""
        run = self.file.execute
        if not _exists(self.file, "layer_styles"):
            run(_STYLES)
            run(
                "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id) "
                "VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
            )
        of_this_layer = "FROM layer_styles WHERE f_table_name = ?"
        run(f"DELETE {of_this_layer} AND styleName = 'mmrs'", [self.name])
        if not run(f"SELECT 1 {of_this_layer}", [self.name]).fetchall():
            run(
                "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, "
                "f_geometry_column, styleName, styleQML, useAsDefault) "
                "VALUES ('', '', ?, ?, 'mmrs', ?, 1)",
                [self.name, self._geometry, style],
            )

    def drop(self) -> None:
        for name in (self.name, f"rtree_{self.name}_{self._geometry}"):
            self.file.execute(f"DROP TABLE IF EXISTS {_quoted(name)}")
        for catalogue in (name for name in _CATALOGUES if _exists(self.file, name)):
            self.file.execute(f"DELETE FROM {catalogue} WHERE table_name = ?", [self.name])


def _exists(file: sqlite3.Connection, table: str) -> bool:
    return bool(file.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall())
