"""A review of a layer: drawing its plots, and keeping track of which are checked."""

import hashlib
import math
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.files import file_state
from mmrs.geometry import Boxes
from mmrs.layer.checks import (
    Check,
    add_plot,
    by_scene,
    highest_number,
    is_on_screen,
    is_opened,
    read_checks,
    set_opened,
    set_tick,
)
from mmrs.layer.geopackage import transaction
from mmrs.layer.order import PlotOrder
from mmrs.layer.reading import Features, Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.review import sampling


class Coverage(NamedTuple):
    """What is checked for some class."""

    checked: set[int]  # the numbers of random plots
    known: dict[SearchedScene, Any]  # all other checked ground, in each scene's pixels


class RandomPlots(NamedTuple):
    """The plots that were checked in their order, and on whole screens, up to the first gap."""

    single: list[int]  # the numbers of those that were checked one at a time
    screened: list[int]  # and of those that came on a screen, opened or not
    next_number: int | None  # None once all are checked
    next_key: float
    screens: int  # that are done
    next_screen_key: float  # 0 if none was seen
    unconfirmed: int  # plots of format 3 that no random plot stands for, and that still wait

    @property
    def numbers(self) -> list[int]:
        return sorted([*self.single, *self.screened])


class Step(NamedTuple):
    """A plot or a screen to look at. A plot that was opened from a screen has both."""

    plot: int | None
    screen: int | None = None


class ScreenPlot(NamedTuple):
    number: int
    is_checked: bool
    is_opened: bool  # picked out, to be checked by itself
    has_marks: bool  # so that a glance cannot check it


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

    @cached_property
    def looks_empty(self) -> np.ndarray:
        """By cell, whether the model detected nothing there. With no model, none does."""
        is_empty = np.full(self.layer.cell_count, self.job.has_model)
        for scene in self.scenes:
            is_empty[scene.cell_of(scene.detections.boxes.centres)] = False
        return is_empty

    @property
    def screens(self) -> range:
        """The numbers of the screens, which show the empty-looking plots in their order."""
        plots = len(self.layer.order.screened_numbers) if self.layer.order else 0
        return range(1, 1 + math.ceil(plots / sampling.SCREEN_SIZE))

    def numbers_on(self, screen: int) -> list[int]:
        if screen not in self.screens:
            raise UserError(f"There is no screen {screen}.")
        assert self.layer.order
        start = (screen - 1) * sampling.SCREEN_SIZE
        return self.layer.order.screened_numbers[start : start + sampling.SCREEN_SIZE].tolist()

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
        """Fix the order of the plots, and which are on screens, unless that has been done."""
        with transaction(self.path, writes=True) as file:
            if not (order := PlotOrder.read(file)):
                order = self._draw_order(seed or 0, highest_number(file) + 1)
            if order.screened is None:
                order = replace(order, screened=np.flatnonzero(self.looks_empty))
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
        self, coverage: Coverage | None = None, numbers: Iterable[int] | None = None
    ) -> Iterator[int]:
        """The numbers of the plots that are still to check, in the order to check them."""
        checked, known = coverage or self.coverage()
        unconfirmed = self.numbers[len(self.random_numbers) :]
        for span in (unconfirmed, self.random_numbers) if numbers is None else (numbers,):
            for number in (number for number in span if number not in checked):
                scene = self.layer.scene_of(cell := self.cell_of(number))
                if scene not in known or scene.ground_of(cell).difference(known[scene]).area >= 1:
                    yield number

    def sample(self, coverage: Coverage | None = None) -> RandomPlots:
        """The plots that an estimate may use. To pass over one is a choice, and ends the sample."""
        coverage, order = coverage or self.coverage(), self.layer.order
        random = self.random_numbers
        gap = next(self.waiting(coverage, random), None)
        numbers = {n for n in coverage.checked if n in random and (gap is None or n < gap)}
        single = numbers & {check.number for check in self.checks if not is_on_screen(check.row)}
        screens = 0
        while screens < len(self.screens) and not self._waiting_on(screens + 1, coverage):
            screens += 1
            numbers |= coverage.checked.intersection(self.numbers_on(screens))
        key, screen_key = np.inf, 0.0
        if order and gap is not None:
            key = order.key_of(gap)
        if order and screens and numbers != single:
            is_last = screens == len(self.screens)
            screen_key = np.inf if is_last else order.key_of(self.numbers_on(screens + 1)[0])
        unconfirmed = len(list(self.waiting(coverage, self.numbers[len(random) :])))
        screened = sorted(numbers - single)
        return RandomPlots(sorted(single), screened, gap, key, screens, screen_key, unconfirmed)

    def _waiting_on(self, screen: int, coverage: Coverage) -> list[int]:
        return list(self.waiting(coverage, self.numbers_on(screen)))

    def steps(self, file: sqlite3.Connection) -> Iterator[Step]:
        """What a review shows next, and after that if nothing more is opened from a screen."""
        checked, known = self.coverage()
        sample = self.sample(coverage := Coverage(set(checked), known))
        plots, with_objects = len(sample.single), self.with_objects(file, sample)
        screen, single = sample.screens + 1, self.waiting(coverage)
        while True:
            waiting = self._waiting_on(screen, coverage) if screen in self.screens else None
            if waiting is not None and all(self._is_opened(file, number) for number in waiting):
                yield from (Step(number, screen) for number in waiting)
            elif waiting and sampling.is_screen_next(plots, screen - 1, with_objects):
                yield Step(None, screen)
            elif (number := next(single, None)) is not None:
                yield Step(number)
                coverage.checked.add(number)
                plots += 1
                continue
            else:
                return
            coverage.checked.update(waiting)
            screen += 1

    def with_objects(self, file: sqlite3.Connection, sample: RandomPlots) -> int:
        """How many of the plots that came on screens hold something."""
        return sum(bool(self.objects_in(file, number)) for number in sample.screened)

    def _is_opened(self, file: sqlite3.Connection, number: int) -> bool:
        return any(is_on_screen(row) and is_opened(file, row) for row in self.drawn[number])

    def screen(self, file: sqlite3.Connection, screen: int) -> list[ScreenPlot]:
        """A screen's plots, less those on known ground or that were checked one at a time."""
        checked, known = self.coverage()
        single = {c.number for c in self.checks if c.number and not is_on_screen(c.row)}
        return [
            ScreenPlot(n, n in checked, self._is_opened(file, n), bool(self.objects_in(file, n)))
            for n in self.waiting(Coverage(single & checked, known), self.numbers_on(screen))
        ]

    def see_screen(self, file: sqlite3.Connection, screen: int, opened: Collection[int]) -> None:
        """Check a screen's plots as empty, but for those opened, which are the next steps.

        A plot that holds marks is always opened, and one that was opened and checked stays so.
        """
        if not set(opened) <= set(self.numbers_on(screen)):
            raise UserError(f"Those plots are not on screen {screen}.")
        for plot in self.screen(file, screen):
            if plot.is_checked and (plot.is_opened or plot.number not in opened):
                continue
            rows, opens = self.drawn[plot.number], plot.number in opened or plot.has_marks
            if not any(map(is_on_screen, rows)):
                rows.append(add_plot(self.layer, file, plot.number, screen))
            for row in filter(is_on_screen, rows):
                set_opened(file, row, opens)
            self._set_tick(file, plot.number, not opens)

    def objects_in(self, file: sqlite3.Connection, number: int) -> Features:
        if number not in self.held:
            self.held[number] = self.layer.features_on(file, *self.plot(number))
        return self.held[number]

    def unlearned(self, numbers: list[int]) -> Iterator[int]:
        """Those that the model was not trained on, which alone may judge it."""
        for number in numbers:
            scene = self.layer.scene_of(cell := self.cell_of(number))
            learned = Boxes.from_xywh(scene.info.trained)
            if not len(learned) or not Boxes(scene.boxes_of(cell).bounds).overlap(learned).any():
                yield number

    def draw(self, count: int) -> None:
        """Let `plots` hold the next so many that are still to check, and add their screens."""
        with self.opened(writes=True) as file:
            coverage, sample = self.coverage(), self.sample()
            numbers = list(islice(self.waiting(), count))
            for number in numbers:
                if all(map(is_on_screen, self.drawn[number])):
                    self.drawn[number].append(add_plot(self.layer, file, number))
            plots, with_objects = len(sample.single) + len(numbers), self.with_objects(file, sample)
            for screen in self.screens[sample.screens :]:
                if not sampling.is_screen_next(plots, screen - 1, with_objects):
                    break
                for number in self._waiting_on(screen, coverage):
                    # Even one that `plots` holds, so that either layer can be done by itself.
                    if not any(map(is_on_screen, self.drawn[number])):
                        self.drawn[number].append(add_plot(self.layer, file, number, screen))

    def mark(self, file: sqlite3.Connection, number: int, is_checked: bool) -> None:
        """Saving a plot unticked leaves a tick that a GIS gave for only some classes."""
        was_checked = number in self.coverage().checked
        came_on_screen = was_checked or self._is_opened(file, number)
        if all(map(is_on_screen, self.drawn[number])) and not came_on_screen:
            self.drawn[number].append(add_plot(self.layer, file, number))
        if is_checked != was_checked:
            self._set_tick(file, number, is_checked)

    def _set_tick(self, file: sqlite3.Connection, number: int, is_checked: bool) -> None:
        self.checks = [check for check in self.checks if check.number != number]
        for row in self.drawn[number]:
            set_tick(self.layer, file, row, is_checked)
            if is_checked:
                self.checks.append(Check(row, *self.plot(number), None, number))
        if number not in self.random_numbers:
            self._known = {}
