"""Writing the record of a search: its ground, and its detections as the model gave them."""

import json
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmrs.geometry import Objects
from mmrs.layer.plot_size import fit_to_detections
from mmrs.layer.schema import (
    AREAS_TABLE,
    FOUND_TABLE,
    GROUNDS_TABLE,
    JOB_TABLE,
    SCENES_TABLE,
    SEARCH_TABLES,
    Job,
    SceneInfo,
    pack_objects,
)


class SearchWriter:
    """Gathers the record on disk while the features are written, so that memory stays flat."""

    def __init__(self, out: Path, job: Job, areas: Any = None) -> None:
        """`areas` are those of interest, whose whole outlines say how much of each was searched."""
        self.job = job
        self._folder, self._spool = out.absolute().parent, sqlite3.connect("")
        for name, columns in SEARCH_TABLES.items():
            self._spool.execute(f"CREATE TABLE {name} ({columns})")
        if areas:
            crs = areas.crs.to_wkt(version="WKT2_2019") if areas.crs else None
            rows = ((area, crs, outline.wkb) for area, outline in areas.outlines.items())
            self._spool.executemany(f"INSERT INTO {AREAS_TABLE} VALUES (?, ?, ?)", rows)

    def add_objects(self, scene: int, found: Objects, is_low_confidence: bool = False) -> None:
        """Objects under the threshold are in no layer, but make a plot likelier to be drawn."""
        if len(found):
            row = scene, pack_objects(found), is_low_confidence
            self._spool.execute(f"INSERT INTO {FOUND_TABLE} VALUES (?, ?, ?)", row)

    def add_scene(
        self, scene: int, file: Path | None, info: SceneInfo, grounds: Mapping[str, Any]
    ) -> None:
        """`file` is None for a URL, which may hold a credential. `grounds` are shapes, by area."""
        paths = [] if file is None else [os.path.abspath(file)]
        if paths and Path(paths[0]).drive == self._folder.drive:
            paths.insert(0, Path(os.path.relpath(paths[0], self._folder)).as_posix())
        row = scene, json.dumps(vars(info) | {"paths": paths})
        self._spool.execute(f"INSERT INTO {SCENES_TABLE} VALUES (?, ?)", row)
        rows = ((scene, area, ground.wkb) for area, ground in grounds.items() if ground.area)
        self._spool.executemany(f"INSERT INTO {GROUNDS_TABLE} VALUES (?, ?, ?)", rows)

    def write(self, geopackage: Path) -> None:
        fit_to_detections(self._spool)
        self._spool.execute(f"INSERT INTO {JOB_TABLE} VALUES (?)", [json.dumps(asdict(self.job))])
        with closing(self._spool), closing(sqlite3.connect(geopackage)) as file, file:
            file.execute("PRAGMA synchronous=OFF")  # the finished file is synced
            for name, columns in SEARCH_TABLES.items():
                file.execute(f"CREATE TABLE {name} ({columns})")
                marks = ", ".join("?" for _ in columns.split(","))
                rows = self._spool.execute(f"SELECT * FROM {name}")
                file.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)
            file.execute(f"CREATE INDEX mmrs_found_by_scene ON {FOUND_TABLE} (scene)")
