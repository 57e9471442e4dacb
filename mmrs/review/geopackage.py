"""Reading and editing a GeoPackage's features in SQLite. pyogrio can only add to a layer."""

import os
import sqlite3
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.files import sqlite_uri
from mmrs.inference.outputs.styles import ADD_STYLE

_ENVELOPE_BYTES = (0, 32, 48, 48, 64, 0, 0, 0)  # by three bits of a geometry's flags
_WAIT_SECONDS = 2


@contextmanager
def transaction(path: Path, writes: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection, whose changes are all saved or all undone."""
    if writes:
        check_not_being_edited(path)
    try:
        uri = sqlite_uri(path.absolute()) + "?mode=rw"
        with closing(sqlite3.connect(uri, _WAIT_SECONDS, uri=True)) as file, file:
            # The triggers of the spatial index call these.
            file.create_function("ST_IsEmpty", 1, lambda blob: _decoded([blob])[0].is_empty)
            for index, name in enumerate(("MinX", "MinY", "MaxX", "MaxY")):
                file.create_function(f"ST_{name}", 1, lambda b, i=index: _decoded([b])[0].bounds[i])
            file.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield file
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be {'written' if writes else 'read'}: {error}.") from error


def check_not_being_edited(path: Path) -> None:
    """QGIS keeps this log beside a file while it edits it, and would save over our changes."""
    if os.path.exists(f"{path}-wal"):
        raise UserError(f"{path} is being edited in another program, such as QGIS. Close it there.")


def _decoded(blobs: Sequence[bytes]) -> np.ndarray:
    bodies = [blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :] for blob in blobs]
    return shapely.from_wkb(np.array(bodies, object), on_invalid="fix")


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


class Table:
    """One layer of features. With no such layer it has no `fields`, and no rows."""

    def __init__(self, file: sqlite3.Connection, name: str) -> None:
        self.file, self.name = file, name
        query = "SELECT column_name, srs_id FROM gpkg_geometry_columns WHERE table_name = ?"
        column: tuple[str, int] = file.execute(query, [name]).fetchone() or ("", 0)
        self._geometry, self._srs = column
        self.fields = [row[1] for row in file.execute(f"PRAGMA table_info({_quoted(name)})")]

    def rows(
        self, fields: Sequence[str], bounds: Sequence[float] | None = None
    ) -> tuple[np.ndarray, list[tuple]]:
        """Return the shapes that may reach into `bounds`, and each one's id and fields."""
        if not self.fields:
            return np.zeros(0, object), []
        geometry, index = _quoted(self._geometry), f"rtree_{self.name}_{self._geometry}"
        columns = ", ".join(_quoted(name) if name in self.fields else "NULL" for name in fields)
        query = f"SELECT {geometry}, rowid, {columns} FROM {_quoted(self.name)}"
        query += f" WHERE length({geometry}) > 8"
        is_indexed = self.file.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [index])
        near = list(bounds) if bounds is not None and is_indexed.fetchall() else []
        if near:
            query += f" AND rowid IN (SELECT id FROM {_quoted(index)} WHERE "
            query += "maxx >= ? AND maxy >= ? AND minx <= ? AND miny <= ?)"
        rows = self.file.execute(f"{query} ORDER BY rowid", near).fetchall()
        shapes = _decoded([row[0] for row in rows])
        is_drawn = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
        return shapes[is_drawn], [row[1:] for row, kept in zip(rows, is_drawn, strict=True) if kept]

    def insert(self, shape: Any, values: Mapping[str, Any]) -> None:
        """Values that the layer has no field for are left out."""
        blob = b"GP\0\1" + struct.pack("<i", self._srs) + shape.wkb
        own = {self._geometry: blob} | {k: v for k, v in values.items() if k in self.fields}
        names, marks = ", ".join(map(_quoted, own)), ", ".join("?" * len(own))
        self.file.execute(
            f"INSERT INTO {_quoted(self.name)} ({names}) VALUES ({marks})", [*own.values()]
        )
        # A GIS zooms to the extent that is stored, and works it out if there is none.
        unknown = "min_x = NULL, min_y = NULL, max_x = NULL, max_y = NULL"
        self.file.execute(f"UPDATE gpkg_contents SET {unknown} WHERE table_name = ?", [self.name])

    def update(self, row: int, field: str, value: Any) -> None:
        query = f"UPDATE {_quoted(self.name)} SET {_quoted(field)} = ? WHERE rowid = ?"
        self.file.execute(query, [value, row])

    def delete(self, row: int) -> None:
        self.file.execute(f"DELETE FROM {_quoted(self.name)} WHERE rowid = ?", [row])

    def beside(self, name: str, columns: str, style: str) -> "Table":
        """Return another layer of polygons in this one's CRS, which is made if it is not there."""
        if not Table(self.file, name).fields:
            run = self.file.execute
            columns = f"fid INTEGER PRIMARY KEY AUTOINCREMENT, geom POLYGON, {columns}"
            run(f"CREATE TABLE {_quoted(name)} ({columns})")
            contents = "gpkg_contents (table_name, data_type, identifier, srs_id)"
            run(f"INSERT INTO {contents} VALUES (?, 'features', ?, ?)", [name, name, self._srs])
            run(
                "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', 'POLYGON', ?, 0, 0)",
                [name, self._srs],
            )
            if Table(self.file, "layer_styles").fields:
                run(ADD_STYLE, [name, style])
        return Table(self.file, name)
