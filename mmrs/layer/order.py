"""The random order of a layer's plots. It is fixed once, so that nobody can draw until it suits."""

import sqlite3
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mmrs.layer.geopackage import Table
from mmrs.layer.peeking import record_table
from mmrs.layer.schema import ORDER_TABLE


@dataclass(frozen=True, eq=False)
class PlotOrder:
    """Each cell's sampling weight and random key. Plots are the cells by rising key."""

    seed: int
    weights: np.ndarray
    keys: np.ndarray  # infinite for a cell with no searched ground
    first_number: int = 1  # lower numbers belong to earlier orders, whose plots are known ground
    # Format 3 took the cells that were edited before the draw for checked, and gave them no key.
    # No random plot stands for them, so each must be checked. They take the last numbers.
    unconfirmed: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # The cells that had no detection when this was fixed, whose plots are also shown on screens.
    # None in an order of format 3, until its review goes on.
    screened: np.ndarray | None = None

    @cached_property
    def cells(self) -> np.ndarray:
        """The cell of each plot, by its number."""
        keyed = np.argsort(self.keys, kind="stable")[: np.isfinite(self.keys).sum()]
        return np.concatenate([keyed, self.unconfirmed])

    @cached_property
    def is_screened(self) -> np.ndarray:
        """By cell."""
        return np.isin(np.arange(len(self.keys)), [] if self.screened is None else self.screened)

    @cached_property
    def screened_numbers(self) -> np.ndarray:
        random = self.cells[: len(self.random_numbers)]
        return self.first_number + np.flatnonzero(self.is_screened[random])

    @property
    def numbers(self) -> range:
        return range(self.first_number, self.first_number + len(self.cells))

    @property
    def random_numbers(self) -> range:
        return self.numbers[: len(self.cells) - len(self.unconfirmed)]

    def cell_of(self, number: int) -> int:
        return int(self.cells[number - self.first_number])

    def key_of(self, number: int) -> float:
        return float(self.keys[self.cell_of(number)])

    def renumbered(self, cells: np.ndarray) -> "PlotOrder":
        """The same order, for a layer whose cell n was this one's `cells[n]`."""
        new_of = np.argsort(cells)
        return replace(
            self,
            weights=self.weights[cells],
            keys=self.keys[cells],
            unconfirmed=new_of[self.unconfirmed],
            screened=None if self.screened is None else new_of[self.screened],
        )

    @classmethod
    def read(cls, file: sqlite3.Connection) -> "PlotOrder | None":
        table = record_table(file, ORDER_TABLE)
        if not (fields := Table(file, table).fields):
            return None
        values = file.execute(f"SELECT * FROM {table}").fetchone()
        row = dict(zip(fields, values, strict=True))
        screened = row.get("screened")
        return cls(
            int(row["seed"]),
            np.frombuffer(row["weights"]),
            np.frombuffer(row["keys"]),
            row.get("first_number", 1),
            np.frombuffer(row["edited"], np.int64),
            None if screened is None else np.frombuffer(screened, np.int64),
        )

    def write(self, file: sqlite3.Connection) -> None:
        table = record_table(file, ORDER_TABLE)
        columns = "seed TEXT, weights BLOB, keys BLOB, edited BLOB, first_number INTEGER"
        file.execute(f"DROP TABLE IF EXISTS {table}")
        file.execute(f"CREATE TABLE {table} ({columns}, screened BLOB)")
        blobs = (array.tobytes() for array in (self.weights, self.keys, self.unconfirmed))
        screened = None if self.screened is None else self.screened.astype(np.int64).tobytes()
        row = str(self.seed), *blobs, self.first_number, screened
        file.execute(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", row)
