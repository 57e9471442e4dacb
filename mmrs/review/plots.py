"""A layer's plots: their stored random order, which of them are checked, and what they hold."""

import hashlib
import sqlite3
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.datasets.parsing.predicted import CHECKED, PLOTS
from mmrs.errors import UserError
from mmrs.files import file_state
from mmrs.inference.outputs.styles import outline_style
from mmrs.inference.outputs.vector import DETECTIONS
from mmrs.overwrite import is_ours
from mmrs.review import sampling
from mmrs.review.geopackage import Table, transaction
from mmrs.review.scenes import Present, Searched, read_frame

_COLUMNS = f"number INTEGER, {CHECKED} BOOLEAN NOT NULL DEFAULT 0, source TEXT, visit INTEGER"
_MOVED = 1.0  # px


class Design(NamedTuple):
    """It is fixed at the first draw. A cell that was corrected before then has no weight."""

    seed: int
    weights: np.ndarray
    keys: np.ndarray
    edited: np.ndarray  # those cells


class Progress(NamedTuple):
    rows: dict[int, tuple[str, int]]  # the layer and id of each drawn plot, by its number
    checked: set[int]
    chosen: dict[Searched, list[Any]]  # ground that was checked by choice, in each one's pixels


class Plots:
    """Plots are numbered from 1, in the order of the draw. Use it from one thread at a time."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise UserError(
                f"{path}: no such layer. Write one with `mmrs predict --out FILE.gpkg`."
            )
        with transaction(self.path) as file:
            self.job, self.scenes = read_frame(file, self.path)
            self.design = _read_design(file)
        self.layers = list({scene.about["suffix"]: scene for scene in self.scenes}.values())
        self._firsts = [scene.first_cell for scene in self.scenes]
        self._state: Any = None

    @contextmanager
    def opened(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """What was read is kept for as long as no other program changes the file."""
        state, self._state = self._state, None
        with transaction(self.path, writes) as file:
            if state != self._file_state():
                self.held: dict[int, Present] = {}
                self.progress = self._read_progress(file)
            yield file
        self._state = self._file_state()

    def _file_state(self) -> Any:
        return file_state(self.path), file_state(f"{self.path}-wal")[1:2]

    def begin(self, seed: int | None = None) -> None:
        """Fix the order of the plots, unless that has been done."""
        is_untouched = not self.design and is_ours(self.path)
        with transaction(self.path, writes=True) as file:
            self.design = _read_design(file) or self._make_design(file, seed or 0, is_untouched)
        if seed not in (None, self.design.seed):
            raise UserError(f"The plots of {self.path} were drawn with --seed {self.design.seed}.")
        vars(self).pop("order", None)
        self._state = None

    def _make_design(self, file: sqlite3.Connection, seed: int, is_untouched: bool) -> Design:
        areas = np.zeros(self.scenes[-1].first_cell + self.scenes[-1].cell_count)
        scores, edited = np.zeros((len(areas), len(self.job["classes"]))), set()
        for scene in self.scenes:
            cells, own = scene.cells_under(scene.ground)
            areas[cells], found = own, scene.found
            np.add.at(scores, (scene.cell_of(found.boxes.centres), found.labels), found.scores)
            edited |= set() if is_untouched else self._edited_cells(file, scene)
        areas[list(edited)] = 0
        # Another model gets another order, or it would be judged on the plots that it learned from.
        entropy = hashlib.sha256(f"{seed} {self.job['model']}".encode() + scores.tobytes()).digest()
        weights, keys, is_open = np.zeros(len(areas)), np.full(len(areas), np.inf), areas > 0
        if is_open.any():
            weights[is_open] = sampling.weights(scores[is_open], areas[is_open])
            keys[is_open] = sampling.keys(weights[is_open], np.random.default_rng(list(entropy)))
        design = Design(seed, weights, keys, np.array(sorted(edited), np.int64))
        file.execute("CREATE TABLE mmrs_design (seed TEXT, weights BLOB, keys BLOB, edited BLOB)")
        row = str(seed), *(each.tobytes() for each in design[1:])
        file.execute("INSERT INTO mmrs_design VALUES (?, ?, ?, ?)", row)
        return design

    def _edited_cells(self, file: sqlite3.Connection, scene: Searched) -> set[int]:
        written, now = (
            scene.found[~scene.found.ignored],
            scene.present(file, scene.ground, self.layers),
        )
        names = np.array(self.job["classes"], object)[written.labels]
        before = Counter(zip(scene.cell_of(written.boxes.centres).tolist(), names, strict=True))
        before.subtract(zip(scene.cell_of(now.centres).tolist(), now.names, strict=True))
        return {cell for (cell, _), change in before.items() if change}

    @cached_property
    def order(self) -> np.ndarray:
        """The cell of each plot."""
        keys = self.design.keys if self.design else np.zeros(0)
        return np.argsort(keys, kind="stable")[: np.isfinite(keys).sum()]

    def scene_of(self, cell: int) -> Searched:
        return self.scenes[bisect_right(self._firsts, cell) - 1]

    def plot(self, number: int) -> tuple[Searched, Any]:
        """Return its scene, and its ground in that one's pixels."""
        scene = self.scene_of(cell := self.order[number - 1])
        parts = shapely.get_parts(scene.boxes_of(cell).intersection(scene.ground))
        return scene, shapely.union_all(parts[shapely.area(parts) > 0])

    def objects_in(self, file: sqlite3.Connection, number: int) -> Present:
        if number not in self.held:
            scene, ground = self.plot(number)
            self.held[number] = scene.present(file, ground, self.layers)
        return self.held[number]

    def _read_progress(self, file: sqlite3.Connection) -> Progress:
        progress = Progress({}, set(), {})
        for own in self.layers:
            table = Table(file, PLOTS + own.about["suffix"])
            for shape, row in zip(*table.rows(("number", CHECKED, "source", "visit")), strict=True):
                fid, number, is_checked, source, visit = row
                if self._is_as_drawn(number, shape, own):
                    progress.rows[int(number)] = table.name, fid
                    progress.checked.update([int(number)] if is_checked else ())
                elif is_checked:
                    for scene in self.scenes:
                        if scene.about["suffix"] == own.about["suffix"] and scene.shows(
                            source, visit
                        ):
                            ground = shapely.make_valid(scene.from_layer(shape, own))
                            if ground.intersects(scene.ground):
                                progress.chosen.setdefault(scene, []).append(ground)
        for cell in self.design.edited if self.design else ():
            scene = self.scene_of(cell)
            progress.chosen.setdefault(scene, []).append(scene.boxes_of(cell))
        return progress

    def _is_as_drawn(self, number: Any, shape: Any, own: Searched) -> bool:
        """A plot that was moved, or copied to another place, was chosen."""
        if not (isinstance(number, int | float) and 1 <= number <= len(self.order)):
            return False
        scene, ground = self.plot(int(number))
        return np.allclose(scene.from_layer(shape, own).bounds, ground.bounds, 0, _MOVED)

    def waiting(self) -> Iterator[int]:
        """Yield the numbers of the plots that are still to check, in order."""
        chosen = {scene: shapely.union_all(own) for scene, own in self.progress.chosen.items()}
        for number in (n for n in range(1, len(self.order) + 1) if n not in self.progress.checked):
            scene, ground = self.plot(number)
            if scene not in chosen or ground.difference(chosen[scene]).area >= 1:
                yield number

    def draw(self, count: int) -> None:
        """Let the layer hold the next so many plots that are still to check."""
        with self.opened(writes=True) as file:
            for number in list(islice(self.waiting(), count)):
                self.mark(file, number, False)

    def mark(self, file: sqlite3.Connection, number: int, is_checked: bool) -> None:
        scene, ground = self.plot(number)
        detections = Table(file, DETECTIONS + scene.about["suffix"])
        table = detections.beside(PLOTS + scene.about["suffix"], _COLUMNS, outline_style())
        if number not in self.progress.rows:
            shape = shapely.orient_polygons(shapely.transform(ground, scene.place.to_layer))
            table.insert(
                shape, {"number": number, **{k: scene.about[k] for k in ("source", "visit")}}
            )
            (fid,) = file.execute("SELECT last_insert_rowid()").fetchone()
            self.progress.rows[number] = table.name, fid
        table.update(self.progress.rows[number][1], CHECKED, is_checked)
        (self.progress.checked.add if is_checked else self.progress.checked.discard)(number)


def _read_design(file: sqlite3.Connection) -> Design | None:
    if not Table(file, "mmrs_design").fields:
        return None
    seed, weights, keys, edited = file.execute("SELECT * FROM mmrs_design").fetchone()
    arrays = np.frombuffer(weights), np.frombuffer(keys), np.frombuffer(edited, np.int64)
    return Design(int(seed), *arrays)
