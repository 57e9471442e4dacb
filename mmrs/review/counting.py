"""From a layer's checked plots to each class's total and interval, by area and visit."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mmrs.geometry.ground import holds
from mmrs.layer.scenes import SearchedScene
from mmrs.review.estimate import FEWEST_PLOTS, Sample, estimate, more_plots
from mmrs.review.plots import Coverage, Plots
from mmrs.text import counted

USUAL_PRECISION = 0.1
NO_CLASS = "(no class)"
_FEWEST_TO_FIT = 20  # objects, for a threshold


@dataclass(eq=False)
class _Domain:
    """Ground that gets a total: a visit to an area, or to all of them."""

    area: str | None
    visit: int
    known: dict[SearchedScene, Any] = field(default_factory=dict)  # checked, but not at random
    unknown: dict[SearchedScene, Any] = field(default_factory=dict)
    total: Any = 0  # of the detections, by class
    # Of the cells that have unknown ground.
    cells: Any = None
    areas: Any = None
    detected: Any = None


class _RandomPlots(NamedTuple):
    """The plots that were checked in their order, up to the first that was passed over."""

    numbers: list[int]
    next_number: int | None  # None once all are checked
    next_key: float
    unconfirmed: int  # plots of format 3 that no random plot stands for, and that still wait


class Counts:
    """Kept between a page's saves, so that only what has changed is worked out again."""

    def __init__(self, plots: Plots) -> None:
        self.plots, self.classes = plots, plots.job.classes
        # With the known ground that each was made for, which also keeps that one's id in use.
        self._domains: dict[tuple[int, str | None, int], tuple[Any, _Domain]] = {}

    def read(self, precision: float = USUAL_PRECISION, by_area: bool = True) -> dict[str, Any]:
        plots = self.plots
        with plots.opened() as file:
            coverage = plots.coverage()
            sample = self._random_plots(coverage)
            rows = self._rows(file, precision, by_area)
            thresholds = self._thresholds(file, sample)
        whole = [row for row in rows if row["area"] is None]
        # Pictures with no CRS are visit 0, and are not added to maps.
        mapped = [row for row in whole if row["visit"]] or whole
        classes = mapped[0]["classes"] if len(mapped) == 1 else None
        for name, row in (classes or {}).items():
            row["threshold"] = thresholds.get(name)
        earlier = len({check.row for check in plots.checks if check.is_of_earlier_order})
        left_out = self._left_out(has_pictures_apart=len(mapped) < len(whole))
        is_exact = all(
            figures["low"] is not None and figures["low"] == figures["high"]
            for row in whole
            for figures in row["classes"].values()
        )
        remarks = [] if is_exact else list(self._remarks(coverage, sample))
        if classes is None:
            remarks.append("Some ground is shown more than once, so the visits are not added up.")
        return {
            "classes": classes,
            "table": rows if len(rows) > 1 else [],
            "plots": {
                "checked": len(sample.numbers) + earlier,
                "random": len(sample.numbers),
                "drawn": sum(map(bool, plots.drawn.values())) + earlier,
                "all": len(plots.numbers),
            },
            "precision": precision,
            "left_out": left_out,
            "remarks": [*remarks, *_naming(left_out)],
        }

    def _random_plots(self, coverage: Coverage) -> _RandomPlots:
        plots, order = self.plots, self.plots.layer.order
        numbers = plots.random_numbers
        # To pass over a plot is a choice too, so the sample ends at the first such.
        gap = next(plots.waiting(coverage, numbers), None)
        checked = sorted(n for n in coverage.checked if n in numbers and (gap is None or n < gap))
        key = order.keys[order.cell_of(gap)] if order and gap is not None else np.inf
        unconfirmed = list(plots.waiting(coverage, plots.numbers[len(numbers) :]))
        return _RandomPlots(checked, gap, key, len(unconfirmed))

    def _rows(self, file: sqlite3.Connection, precision: float, by_area: bool) -> list[dict]:
        """The totals of each area and visit. Classes may be checked on different ground."""
        plots = self.plots
        named = sorted({name for check in plots.checks for name in check.classes or ()})
        coverages = {name: plots.coverage(name) for name in (None, *named)}
        samples = {name: self._random_plots(coverage) for name, coverage in coverages.items()}
        in_use = {id(coverage.known) for coverage in coverages.values()}
        self._domains = {key: made for key, made in self._domains.items() if key[0] in in_use}
        rows = []
        for area in (None, *(name for name in plots.job.areas if name and by_area)):
            for visit in sorted({scene.info.visit for scene in plots.scenes}):
                totals: dict[str, Any] = {}
                for name, coverage in coverages.items():
                    if (domain := self._domain(coverage.known, area, visit)).unknown:
                        figures = self._totals(file, domain, samples[name], precision)
                        totals |= {key: row for key, row in figures.items() if name in (None, key)}
                if totals:
                    rows.append({"area": area, "visit": visit, "classes": totals})
        return rows

    def _domain(self, known: dict[SearchedScene, Any], area: str | None, visit: int) -> _Domain:
        if (key := (id(known), area, visit)) not in self._domains:
            self._domains[key] = known, self._make_domain(known, area, visit)
        return self._domains[key][1]

    def _make_domain(
        self, known: dict[SearchedScene, Any], area: str | None, visit: int
    ) -> _Domain:
        domain, parts = _Domain(area, visit), []
        for scene in (scene for scene in self.plots.scenes if scene.info.visit == visit):
            ground = scene.ground if area is None else scene.grounds.get(area)
            if ground is None or ground.is_empty:
                continue
            found = scene.detections
            found = found if area is None else found[holds(ground, found.boxes.centres)]
            domain.total += np.bincount(found.labels, minlength=len(self.classes))
            if scene in known:
                domain.known[scene] = ground.intersection(known[scene])
                ground = ground.difference(known[scene])
                found = found[holds(ground, found.boxes.centres)]
            domain.unknown[scene] = ground
            cells, areas = scene.cells_under(ground)
            detected = np.zeros((scene.cell_count, len(self.classes)), np.float32)
            np.add.at(
                detected, (scene.cell_of(found.boxes.centres) - scene.first_cell, found.labels), 1
            )
            parts.append((cells, areas, detected[cells - scene.first_cell]))
        if parts:
            domain.cells, domain.areas, domain.detected = map(
                np.concatenate, zip(*parts, strict=True)
            )
        return domain

    def _totals(
        self, file: sqlite3.Connection, domain: _Domain, sample: _RandomPlots, wanted: float
    ) -> dict[str, Any]:
        plots, order, known = self.plots, self.plots.layer.order, Counter[str]()
        for scene, ground in domain.known.items():
            known.update(plots.layer.features_on(file, scene, ground).names)
        number_of = {plots.cell_of(number): number for number in sample.numbers}
        is_checked, seen = np.isin(domain.cells, list(number_of)), []
        for cell in domain.cells[is_checked].tolist():
            features = plots.objects_in(file, number_of[cell])
            seen.append(Counter(features.within(domain.unknown[plots.layer.scene_of(cell)]).names))
        weights = order.weights[domain.cells] if order else np.ones(len(domain.cells))
        # A cell with no weight had no chance of being drawn, so no sample can stand for it.
        can_estimate = not (sample.unconfirmed and (weights == 0).any())
        covariates, totals = np.column_stack([np.zeros(len(weights)), weights, domain.areas]), {}
        names = dict.fromkeys([*self.classes, *known, *(name for plot in seen for name in plot)])
        for label, name in enumerate(names):
            is_models = label < len(self.classes)
            covariates[:, 0] = domain.detected[:, label] if is_models else 0
            counts = np.array([plot[name] for plot in seen], float)
            rest = covariates[~is_checked]
            of_class = Sample(counts, covariates[is_checked], sample.next_key, rest, known[name])
            total, low, high = estimate(of_class) if can_estimate else (None, None, None)
            totals[name or NO_CLASS] = {
                "detected": int(domain.total[label]) if is_models else 0,
                "estimate": total,
                "low": low,
                "high": high,
                "seen": int(known[name] + counts.sum()),
                "more_plots": more_plots(of_class, wanted) if can_estimate else None,
            }
        return totals

    def _thresholds(self, file: sqlite3.Connection, sample: _RandomPlots) -> dict[str, float]:
        """Return the scores above which the model would find as many objects as the plots hold."""
        plots, truth, seen = self.plots, Counter[str](), Counter[str]()
        parts = [np.zeros((0, 3))]
        for number in plots.unlearned(sample.numbers):
            assert plots.layer.order
            scene = plots.layer.scene_of(cell := plots.cell_of(number))
            weight = -1 / np.expm1(-plots.layer.order.weights[cell] * sample.next_key)
            names = Counter(plots.objects_in(file, number).names)
            seen.update(names)
            truth.update({name: weight * count for name, count in names.items()})
            for found in scene.found_in(cell):
                weights = np.full(len(found), weight)
                parts.append(np.column_stack([found.labels, found.scores, weights]))
        rows, fitted = np.concatenate(parts), {}
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        for label, name in enumerate(self.classes):
            _, scores, weights = rows[rows[:, 0] == label].T
            if seen[name] >= _FEWEST_TO_FIT and weights.sum() >= truth[name]:
                last = int(np.abs(weights.cumsum() - truth[name]).argmin())
                fitted[name] = round(float(scores[last : last + 2].mean()), 3)
        return fitted

    def _left_out(self, has_pictures_apart: bool) -> dict[str, list[str]]:
        job, scenes = self.plots.job, self.plots.scenes
        searched = {area for scene in scenes for area in scene.grounds}
        pictures = [s.info.source for s in scenes if has_pictures_apart and not s.info.visit]
        areas = [area for area in job.areas if area and area not in searched]
        return {"files": job.left_out, "areas": areas, "pictures": pictures}

    def _remarks(self, coverage: Coverage, sample: _RandomPlots) -> Iterator[str]:
        if len(sample.numbers) < FEWEST_PLOTS:
            yield f"A total needs {FEWEST_PLOTS} checked plots."
        numbers = self.plots.random_numbers
        if later := sum(number in numbers for number in coverage.checked) - len(sample.numbers):
            yield (
                f"Plot {sample.next_number} is not checked, so the {later:,} checked after it do "
                "not count yet."
            )
        if sample.unconfirmed:
            yield (
                f"An earlier mmrs took {counted(sample.unconfirmed, 'plot')} for checked, since "
                "they were edited before the draw. There is no total until you confirm them: they "
                "come first in `mmrs review`, or tick their whole image."
            )


def _naming(left_out: dict[str, list[str]]) -> Iterator[str]:
    leads = {
        "files": "Left out of the total in whole or in part, since they could not be read",
        "areas": "Areas left out of the total, since no image shows them",
        "pictures": "Pictures with no CRS, which are not added to the maps",
    }
    for kind, names in left_out.items():
        if names:
            yield f"{leads[kind]}: {', '.join(names)}."
