"""A review of a layer: drawing its plots, and keeping track of which are checked."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.files import file_state
from mmrs.geometry import Boxes
from mmrs.layer.checks import Check, add_plot, by_scene, highest_number, read_checks, set_tick
from mmrs.layer.geopackage import transaction
from mmrs.layer.order import PlotOrder
from mmrs.layer.reading import Features, Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.review import sampling


class Coverage(NamedTuple):
    """What is checked for some class."""

    checked: set[int]  # the numbers of random plots
    known: dict[SearchedScene, Any]  # all other checked ground, in each scene's pixels


class Plots:
    """Use it from one thread at a time."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise UserError(
                f"{path}: no such layer. Write one with `mmrs predict --out FILE.gpkg`."
            )
        with transaction(self.path) as file:
            self.layer = Layer(file, self.path)
        self.job, self.scenes, self.plot = self.layer.job, self.layer.scenes, self.layer.plot
        self._state: Any = None

    @property
    def numbers(self) -> range:
        return self.layer.order.numbers if self.layer.order else range(0)

    @property
    def random_numbers(self) -> range:
        return self.layer.order.random_numbers if self.layer.order else range(0)

    def cell_of(self, number: int) -> int:
        assert self.layer.order
        return self.layer.order.cell_of(number)

    @contextmanager
    def opened(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """What was read is kept for as long as no other program changes the file."""
        state, self._state = self._state, None
        with transaction(self.path, writes) as file:
            if state != self._file_state():
                if not self.layer.is_current(file):
                    raise UserError(f"{self.path} has been predicted again: start the review anew.")
                self.checks, self.drawn = read_checks(self.layer, file)
                self.held: dict[int, Features] = {}
                self._known: dict[tuple[bool, ...], dict[SearchedScene, Any]] = {}
            yield file
        self._state = self._file_state()

    def forget(self) -> None:
        """Read the checks afresh next time. Call it after `opened`, if that block changed them."""
        self._state = None

    def _file_state(self) -> Any:
        return file_state(self.path), file_state(f"{self.path}-wal")[1:2]

    def begin(self, seed: int | None = None) -> None:
        """Fix the order of the plots, unless that has been done."""
        with transaction(self.path, writes=True) as file:
            if not (order := PlotOrder.read(file)):
                order = self._draw_order(seed or 0, highest_number(file) + 1)
                order.write(file)
        self.layer.order, self._state = order, None
        if seed not in (None, order.seed):
            raise UserError(f"The plots of {self.path} were drawn with --seed {order.seed}.")

    def _draw_order(self, seed: int, first_number: int) -> PlotOrder:
        areas = np.zeros(self.layer.cell_count)
        scores = np.zeros((len(areas), len(self.job.classes)))
        for scene in self.scenes:
            cells, cell_areas = scene.cells_under(scene.ground)
            areas[cells] = cell_areas
            for found in (scene.detections, scene.low_confidence):
                np.add.at(scores, (scene.cell_of(found.boxes.centres), found.labels), found.scores)
        # Another model or round gets another order, or it would be judged on plots that it learned.
        words = [seed, self.job.model, *([first_number] if first_number > 1 else [])]
        entropy = hashlib.sha256(" ".join(map(str, words)).encode() + scores.tobytes()).digest()
        weights, keys, is_open = np.zeros(len(areas)), np.full(len(areas), np.inf), areas > 0
        if is_open.any():
            weights[is_open] = sampling.weights(scores[is_open], areas[is_open])
            keys[is_open] = sampling.keys(weights[is_open], np.random.default_rng(list(entropy)))
        return PlotOrder(seed, weights, keys, first_number)

    def coverage(self, name: str | None = None) -> Coverage:
        """Of one class or, with None, of every class at once. Call it inside `opened`."""
        random = self.random_numbers
        chosen = [check for check in self.checks if not self._is_random(check, random)]
        key = tuple(check.covers(name) for check in chosen)
        if key not in self._known:  # the same object each time, by which `Counts` keeps its work
            grouped = by_scene(check for check in chosen if check.covers(name))
            self._known[key] = {
                scene: shapely.union_all([check.ground for check in checks])
                for scene, checks in grouped.items()
            }
        checked = {c.number for c in self.checks if c.number is not None and c.covers(name)}
        return Coverage(checked, self._known[key])

    @staticmethod
    def _is_random(check: Check, random_numbers: range) -> bool:
        return check.number is not None and check.number in random_numbers

    def waiting(
        self, coverage: Coverage | None = None, numbers: range | None = None
    ) -> Iterator[int]:
        """The numbers of the plots that are still to check, in the order to check them."""
        checked, known = coverage or self.coverage()
        unconfirmed = self.numbers[len(self.random_numbers) :]
        for span in (unconfirmed, self.random_numbers) if numbers is None else (numbers,):
            for number in (number for number in span if number not in checked):
                scene, ground = self.plot(number)
                if scene not in known or ground.difference(known[scene]).area >= 1:
                    yield number

    def objects_in(self, file: sqlite3.Connection, number: int) -> Features:
        if number not in self.held:
            self.held[number] = self.layer.features_on(file, *self.plot(number))
        return self.held[number]

    def unlearned(self, numbers: list[int]) -> Iterator[int]:
        """Those that the model was not trained on, which alone may judge it."""
        for number in numbers:
            scene = self.layer.scene_of(cell := self.cell_of(number))
            learned = Boxes.from_xywh(scene.info.trained)
            if not Boxes(scene.boxes_of(cell).bounds).overlap(learned).any():
                yield number

    def draw(self, count: int) -> None:
        """Let the layer hold the next so many plots that are still to check."""
        with self.opened(writes=True) as file:
            for number in list(islice(self.waiting(), count)):
                if not self.drawn[number]:
                    self.drawn[number].append(add_plot(self.layer, file, number))

    def mark(self, file: sqlite3.Connection, number: int, is_checked: bool) -> None:
        """Saving a plot unticked leaves a tick that a GIS gave for only some classes."""
        if not self.drawn[number]:
            self.drawn[number].append(add_plot(self.layer, file, number))
        if is_checked == (number in self.coverage().checked):
            return
        self.checks = [check for check in self.checks if check.number != number]
        for row in self.drawn[number]:
            set_tick(self.layer, file, row, is_checked)
            if is_checked:
                self.checks.append(Check(row, *self.plot(number), None, number))
        if number not in self.random_numbers:
            self._known = {}
