"""What a GeoPackage keeps so that its count can be checked: the sampling frame.

For each scene that is the ground that was searched, the detections as they were written, and the
faint ones. A GIS does not list these tables, and leaves them alone when the layer is edited.
"""

import json
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.geometry import Objects

TABLES = {
    "mmrs_job": "about TEXT",
    "mmrs_scenes": "scene INTEGER PRIMARY KEY, about TEXT",
    "mmrs_grounds": "scene INTEGER, area TEXT, ground BLOB",  # WKB, in the scene's pixels
    "mmrs_found": "scene INTEGER, objects BLOB",
}


class FrameWriter:
    """Gathers them on disk while the layer is written, so that memory stays flat."""

    def __init__(self, out: Path, about: Mapping[str, Any]) -> None:
        self._folder, self._spool = out.absolute().parent, sqlite3.connect("")
        for name, columns in TABLES.items():
            self._spool.execute(f"CREATE TABLE {name} ({columns})")
        self._spool.execute("INSERT INTO mmrs_job VALUES (?)", [json.dumps(about)])

    def add_objects(self, scene: int, found: Objects) -> None:
        if len(found):
            self._spool.execute(
                "INSERT INTO mmrs_found VALUES (?, ?)", (scene, pack_objects(found))
            )

    def add_scene(
        self, scene: int, file: Path | None, about: Mapping[str, Any], grounds: Mapping[str, bytes]
    ) -> None:
        """`file` is None for a URL, which may hold a credential."""
        paths = [] if file is None else [os.path.abspath(file)]
        if paths and Path(paths[0]).drive == self._folder.drive:
            paths.insert(0, Path(os.path.relpath(paths[0], self._folder)).as_posix())
        row = scene, json.dumps({**about, "paths": paths})
        self._spool.execute("INSERT INTO mmrs_scenes VALUES (?, ?)", row)
        rows = ((scene, area, ground) for area, ground in grounds.items())
        self._spool.executemany("INSERT INTO mmrs_grounds VALUES (?, ?, ?)", rows)

    def write(self, geopackage: Path) -> None:
        with closing(self._spool), closing(sqlite3.connect(geopackage)) as file, file:
            file.execute("PRAGMA synchronous=OFF")  # the finished file is synced
            for name, columns in TABLES.items():
                file.execute(f"CREATE TABLE {name} ({columns})")
                marks = ", ".join("?" for _ in columns.split(","))
                rows = self._spool.execute(f"SELECT * FROM {name}")
                file.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)
            file.execute("CREATE INDEX mmrs_found_by_scene ON mmrs_found (scene)")


def pack_objects(found: Objects) -> bytes:
    """Rows of a label, a score and the box's numbers, after the length of a row.

    A faint object's score is negated.
    """
    scores = np.where(found.ignored, -found.scores, found.scores)
    rows = np.column_stack([found.labels, scores, found.boxes.values])
    return np.append(rows.shape[1], rows).tobytes()


def unpack_objects(content: bytes) -> Objects:
    numbers = np.frombuffer(content)
    rows = numbers[1:].reshape(-1, int(numbers[0]))
    return Objects.of(rows[:, 2:], rows[:, 0], np.abs(rows[:, 1]), rows[:, 1] < 0)
