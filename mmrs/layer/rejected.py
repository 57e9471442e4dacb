"""The columns of detections that were rejected on the page, until they are taken back.

The page offers every rejected detection again, also days later, and what a user had typed into its
row must come back with it.
"""

import sqlite3
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmrs.layer.geopackage import Table
from mmrs.layer.schema import REJECTED_TABLE, SAME_SCORE

# One row for each field. `value` has no type, so SQLite returns whatever it was given.
_COLUMNS = "scene INTEGER, score REAL, x REAL, y REAL, fid INTEGER, field TEXT, value"


class RejectedRows:
    """Those of one scene. A row is known by its score, and among equal scores by its centre."""

    def __init__(self, file: sqlite3.Connection, scene: int) -> None:
        self.file, self.scene = file, scene

    def keep(self, score: float, centre: np.ndarray, fid: int, values: Mapping[str, Any]) -> None:
        self.file.execute(f"CREATE TABLE IF NOT EXISTS {REJECTED_TABLE} ({_COLUMNS})")
        rows = ((self.scene, score, *centre.tolist(), fid, *item) for item in values.items())
        self.file.executemany(f"INSERT INTO {REJECTED_TABLE} VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def take(
        self, score: float, centre: np.ndarray, plot: tuple[float, ...]
    ) -> tuple[int | None, dict[str, Any]]:
        """Return and forget the id and values of a row within the bounds `plot`, if it is there."""
        if not Table(self.file, REJECTED_TABLE).fields:
            return None, {}
        nearest = self.file.execute(
            f"SELECT fid, x, y FROM {REJECTED_TABLE} WHERE scene = ? AND abs(score - ?) < ? "
            "AND x >= ? AND y >= ? AND x <= ? AND y <= ? ORDER BY abs(x - ?) + abs(y - ?)",
            [self.scene, score, SAME_SCORE, *plot, *centre.tolist()],
        ).fetchone()
        if nearest is None:
            return None, {}
        its_rows = f"FROM {REJECTED_TABLE} WHERE scene = ? AND fid = ? AND x = ? AND y = ?"
        key = self.scene, *nearest
        values = dict(self.file.execute(f"SELECT field, value {its_rows}", key))
        self.file.execute(f"DELETE {its_rows}", key)
        return nearest[0], values
