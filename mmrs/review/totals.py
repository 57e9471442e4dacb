"""The totals of some ground, from the random plots and the known ground that lie on it."""

import sqlite3
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from mmrs.geometry import Objects
from mmrs.geometry.ground import holds
from mmrs.layer.scenes import SearchedScene
from mmrs.review.estimate import Sample, Screens, estimate
from mmrs.review.forecast import Future, more_plots
from mmrs.review.plots import Plots, RandomPlots

NO_CLASS = "(no class)"


def figures(detected: int | None, seen: int | None, is_exact: bool = False) -> dict[str, Any]:
    """One class's figures on ground that has no estimate, unless all of it was checked."""
    total = seen if is_exact else None
    bounds = {"estimate": total, "low": total, "high": total}
    return {"detected": detected, **bounds, "seen": seen, "more_plots": 0 if is_exact else None}


class Domain:
    """Ground that gets a total: a visit to an area, or to all of them.

    Args:
        parts: Each scene's share of it, in its pixels, with the detections there.
        known: The ground that was checked, but not at random.
    """

    def __init__(
        self,
        plots: Plots,
        parts: Iterable[tuple[SearchedScene, Any, Objects]],
        known: dict[SearchedScene, Any],
    ) -> None:
        self.plots, classes = plots, len(plots.job.classes)
        self.known: dict[SearchedScene, Any] = {}
        self.unknown: dict[SearchedScene, Any] = {}
        self.detections = np.zeros(classes, int)
        self._area = self._empty_area = 0.0
        of_cells = [(np.zeros(0, int), np.zeros(0), np.zeros((0, classes), int))]
        for scene, ground, found in parts:
            self.detections += np.bincount(found.labels, minlength=classes)
            cells, areas = scene.cells_under(ground)
            self._area += areas.sum()
            self._empty_area += areas[plots.looks_empty[cells]].sum()
            if scene in known:
                self.known[scene] = ground.intersection(known[scene])
                ground = ground.difference(known[scene])
                found = found[holds(ground, found.boxes.centres)]
                cells, areas = scene.cells_under(ground)
            self.unknown[scene] = ground
            of_cells.append((cells, areas, _by_cell(scene, found, cells, classes)))
        # Of the cells that have unknown ground.
        self.cells, self.areas, self.detected = map(np.concatenate, zip(*of_cells, strict=True))

    @cached_property
    def weights(self) -> np.ndarray:
        order = self.plots.layer.order
        return order.weights[self.cells] if order else np.ones(len(self.cells))

    def _among(self, numbers: list[int]) -> np.ndarray:
        return np.isin(self.cells, [self.plots.cell_of(number) for number in numbers])

    def plots_of(self, random: RandomPlots) -> int:
        """How many of the plots that were checked one at a time lie here."""
        return int(self._among(random.single).sum())

    def empty_ground(self, random: RandomPlots) -> dict[str, float] | None:
        """The share of this ground in which the model saw nothing, and of that which was seen."""
        if not self._empty_area:
            return None
        is_unseen = self.plots.looks_empty[self.cells] & ~self._among(random.numbers)
        seen = max(0, 1 - self.areas[is_unseen].sum() / self._empty_area)
        shares = {"share": self._empty_area / self._area, "seen": seen}
        return {key: round(float(share), 6) for key, share in shares.items()}

    def totals(
        self, file: sqlite3.Connection, random: RandomPlots, precision: float, future: Future | None
    ) -> dict[str, dict[str, Any]]:
        """Each class's figures, for the model's classes and any other that was seen here."""
        plots, order, known = self.plots, self.plots.layer.order, Counter[str]()
        for scene, ground in self.known.items():
            known.update(plots.layer.features_on(file, scene, ground).names)
        number_of = {plots.cell_of(number): number for number in random.numbers}
        is_checked, seen = self._among(random.numbers), []
        for cell in self.cells[is_checked].tolist():
            if features := plots.objects_in(file, number_of[cell]):
                features = features.within(self.unknown[plots.layer.scene_of(cell)])
            seen.append(Counter(row.name for row in features.rows))
        is_screened = order.is_screened[self.cells] if order else np.zeros(len(self.cells), bool)
        screens = Screens(
            random.next_screen_key,
            is_screened[is_checked],
            is_screened[~is_checked],
            int(self._among(random.screened).sum()),
        )
        # A cell with no weight had no chance of being drawn, so no sample can stand for it.
        can_estimate = not (random.unconfirmed and (self.weights == 0).any())
        covariates = np.column_stack([np.zeros(len(self.cells)), self.weights, self.areas])
        classes, totals = plots.job.classes, {}
        names = dict.fromkeys([*classes, *known, *(name for plot in seen for name in plot)])
        for label, name in enumerate(names):
            is_models = label < len(classes)
            covariates[:, 0] = self.detected[:, label] if is_models else 0
            counts = np.array([plot[name] for plot in seen], float)
            checked, rest = covariates[is_checked], covariates[~is_checked]
            sample = Sample(counts, checked, random.next_key, rest, known[name], screens)
            detected = int(self.detections[label]) if is_models else 0
            row = totals[name or NO_CLASS] = figures(detected, int(known[name] + counts.sum()))
            if can_estimate:
                row["estimate"], row["low"], row["high"] = estimate(sample)
                row["more_plots"] = more_plots(sample, precision, future)
        return totals


def _by_cell(scene: SearchedScene, found: Objects, cells: np.ndarray, classes: int) -> np.ndarray:
    """The (cells, classes) counts of detections. `cells` rise."""
    of_found = scene.cell_of(found.boxes.centres)
    is_here = np.isin(of_found, cells)
    places = np.searchsorted(cells, of_found[is_here]) * classes + found.labels[is_here]
    return np.bincount(places, minlength=len(cells) * classes).reshape(-1, classes)
