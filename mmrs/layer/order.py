"""The random order of a layer's plots. It is fixed once, so that nobody can draw until it suits."""

import sqlite3
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mmrs.layer.geopackage import Table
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

    @cached_property
    def cells(self) -> np.ndarray:
        """The cell of each plot, by its number."""
        keyed = np.argsort(self.keys, kind="stable")[: np.isfinite(self.keys).sum()]
        return np.concatenate([keyed, self.unconfirmed])

    @property
    def numbers(self) -> range:
        return range(self.first_number, self.first_number + len(self.cells))

    @property
    def random_numbers(self) -> range:
        return self.numbers[: len(self.cells) - len(self.unconfirmed)]

    def cell_of(self, number: int) -> int:
        return int(self.cells[number - self.first_number])

    @classmethod
    def read(cls, file: sqlite3.Connection) -> "PlotOrder | None":
        if not Table(file, ORDER_TABLE).fields:
            return None
        seed, weights, keys, edited, *first = file.execute(
            f"SELECT * FROM {ORDER_TABLE}"
        ).fetchone()
        arrays = np.frombuffer(weights), np.frombuffer(keys)
        return cls(int(seed), *arrays, first[0] if first else 1, np.frombuffer(edited, np.int64))

    def write(self, file: sqlite3.Connection) -> None:
        columns = "seed TEXT, weights BLOB, keys BLOB, edited BLOB, first_number INTEGER"
        file.execute(f"CREATE TABLE {ORDER_TABLE} ({columns})")
        blobs = (array.tobytes() for array in (self.weights, self.keys, self.unconfirmed))
        row = str(self.seed), *blobs, self.first_number
        file.execute(f"INSERT INTO {ORDER_TABLE} VALUES (?, ?, ?, ?, ?)", row)
