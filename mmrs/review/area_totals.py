"""One visit's figures for each of many areas, worked out together.

Most parcels or cells hold no plot, or lie wholly on checked ground. Only the few others are
estimated, one by one.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import shapely

from mmrs.geometry import Objects
from mmrs.geometry.ground import holds, only_polygons
from mmrs.layer.scenes import CountingUnit, SearchedScene
from mmrs.review.areas import Areas, SceneAreas
from mmrs.review.estimate import FEWEST_PLOTS
from mmrs.review.forecast import Future
from mmrs.review.plots import Coverage, Plots, RandomPlots
from mmrs.review.totals import NO_CLASS, Domain, figures

FEWEST_FOR_AN_ESTIMATE = 5  # plots in an area. With fewer, one plot's corner could set its total
PLOTS_AHEAD = 1000  # how far along the order an area's twentieth plot is looked for


class AreaTotals:
    """What does not change while a review goes on is worked out once."""

    def __init__(self, plots: Plots, areas: Areas, visit: CountingUnit) -> None:
        self.plots, self.names, self.visit = plots, areas.names, visit
        self.parts = {p.scene: p for p in areas.on_scenes if p.scene.unit == visit}
        size, classes = len(areas.names), len(plots.job.classes)
        self.detected, self.in_any = np.zeros((size, classes), int), np.zeros(classes, int)
        self.pixels, self.km2 = np.zeros(size), np.zeros(size)
        for scene, part in self.parts.items():
            (found, places), labels = part.detections, scene.detections.labels
            np.add.at(self.detected, (part.rows[places], labels[found]), 1)
            self.in_any += np.bincount(
                labels[found[np.diff(found, prepend=-1) > 0]], minlength=classes
            )
            self.pixels[part.rows] += shapely.area(part.grounds)
            self.km2[part.rows] += part.km2
        self.shares = areas.searched_shares(visit)
        # With the known ground that each was made for, which also keeps that one's id in use.
        self._domains: dict[int, tuple[Any, dict[int, Domain]]] = {}

    def keep_only(self, coverages: list[Coverage]) -> None:
        in_use = {id(coverage.known) for coverage in coverages}
        self._domains = {key: made for key, made in self._domains.items() if key in in_use}

    def rows(
        self,
        file: sqlite3.Connection,
        coverage: Coverage,
        random: RandomPlots,
        precision: float,
        future: Future | None,
    ) -> dict[int, dict[str, Any]]:
        """The row of each area that this visit searched, by its place among the areas."""
        checked, plots, seen = self._checked(file, coverage, random)
        is_exact = self.pixels - checked < 1
        waits = self._plots_to_interval(coverage, plots)
        classes, rows = self.plots.job.classes, {}
        for area in np.flatnonzero(self.pixels).tolist():
            here, exact = seen.get(area, Counter[str]()), bool(is_exact[area] and checked[area])
            row = rows[area] = {
                "area": self.names[area],
                **self.visit.fields,
                "searched_km2": _rounded(self.km2[area]),
                "searched_share": _rounded(self.shares[area], 4),
                "plots": int(plots[area]),
                "plots_to_interval": 0 if exact else waits.get(area),
                "empty_ground": None,
            }
            if plots[area] >= FEWEST_FOR_AN_ESTIMATE and not exact:
                domain = self._domain(area, coverage.known)
                row["empty_ground"] = domain.empty_ground(random)
                row["classes"] = domain.totals(file, random, precision, future)
                continue
            detected = dict(zip(classes, self.detected[area].tolist(), strict=True))
            row["classes"] = {
                name or NO_CLASS: figures(detected.get(name, 0), here.get(name, 0), exact)
                for name in (*classes, *here)
            }
        return rows

    def _checked(
        self, file: sqlite3.Connection, coverage: Coverage, random: RandomPlots
    ) -> tuple[np.ndarray, np.ndarray, dict[int, Counter[str]]]:
        """Each area's checked square pixels, its single plots, and the objects seen in it."""
        checked, plots = np.zeros(len(self.names)), np.zeros(len(self.names), int)
        seen: dict[int, Counter[str]] = defaultdict(Counter)

        def add_objects(part: SceneAreas, centres: np.ndarray, names: np.ndarray) -> None:
            found, places = part.index.holding_points(centres)
            pairs = Counter(zip(part.rows[places].tolist(), names[found], strict=True))
            for (area, name), count in pairs.items():
                seen[area][name] += count

        for scene in self.parts.keys() & coverage.known.keys():
            part, ground = self.parts[scene], coverage.known[scene]
            _, places, shared = part.overlaps(shapely.get_parts(ground))
            np.add.at(checked, part.rows[places], shared)
            features = self.plots.layer.features_on(file, scene, ground)
            add_objects(part, features.centres, features.names)
        for part, numbers in self._by_scene(random.numbers):
            known = coverage.known.get(part.scene)
            rows, places, shared = part.overlaps(self._unknown(part.scene, numbers, known))
            np.add.at(checked, part.rows[places], shared)
            np.add.at(
                plots, part.rows[places], (shared >= 1) & np.isin(numbers, random.single)[rows]
            )
            held = [self.plots.objects_in(file, number) for number in numbers]
            centres = np.concatenate([features.centres for features in held])
            names = np.concatenate([features.names for features in held])
            is_new = ~holds(known, centres) if known else np.ones(len(centres), bool)
            add_objects(part, centres[is_new], names[is_new])
        return checked, plots, seen

    def _plots_to_interval(self, coverage: Coverage, plots: np.ndarray) -> dict[int, int]:
        """After how many more of the review's plots each area has enough, if it is in sight."""
        waits = dict.fromkeys(np.flatnonzero(plots >= FEWEST_PLOTS).tolist(), 0)
        if not self.plots.layer.order:
            return waits
        # Once screens have begun, the empty-looking plots come on those.
        order, has_screens = self.plots.layer.order, self.plots.sample(coverage).next_screen_key
        numbers = (n for n in order.numbers if n not in coverage.checked)
        single = (n for n in numbers if not (has_screens and order.is_screened[order.cell_of(n)]))
        ahead = list(islice(single, PLOTS_AHEAD))
        turns = defaultdict(list)
        for part, of_scene in self._by_scene(ahead):
            boxes = part.scene.boxes_of(np.array([order.cell_of(number) for number in of_scene]))
            rows, places = part.index.near(shapely.centroid(boxes))
            is_in = holds(
                part.grounds[places], shapely.get_coordinates(shapely.centroid(boxes))[rows]
            )
            for row, area in zip(rows[is_in], part.rows[places[is_in]].tolist(), strict=True):
                turns[area].append(of_scene[row])
        for area, its_numbers in turns.items():
            if 0 < (lacking := FEWEST_PLOTS - plots[area]) <= len(its_numbers):
                waits[area] = ahead.index(sorted(its_numbers)[lacking - 1]) + 1
        if len(ahead) < PLOTS_AHEAD:  # at the end, every area has its exact count
            return dict.fromkeys(range(len(self.names)), len(ahead)) | waits
        return waits

    def _by_scene(self, numbers: list[int]) -> Iterator[tuple[SceneAreas, list[int]]]:
        grouped = defaultdict(list)
        for number in numbers:
            grouped[self.plots.layer.scene_of(self.plots.cell_of(number))].append(number)
        return ((self.parts[s], own) for s, own in grouped.items() if s in self.parts)

    def _unknown(self, scene: SearchedScene, numbers: list[int], known: Any) -> np.ndarray:
        boxes = scene.boxes_of(np.array([self.plots.cell_of(number) for number in numbers]))
        return only_polygons(shapely.difference(boxes, known)) if known else boxes

    def _domain(self, area: int, known: dict[SearchedScene, Any]) -> Domain:
        domains = self._domains.setdefault(id(known), (known, {}))[1]
        if area not in domains:
            domains[area] = Domain(self.plots, self._parts_of(area), known)
        return domains[area]

    def _parts_of(self, area: int) -> Iterator[tuple[SearchedScene, Any, Objects]]:
        for scene, part in self.parts.items():
            for place in np.flatnonzero(part.rows == area):
                found, places = part.detections
                yield scene, part.grounds[place], scene.detections[found[places == place]]


def unsearched_row(name: str, classes: list[str]) -> dict[str, Any]:
    """The row of an area that no image shows."""
    row = {"area": name, "visit": None, "searched_km2": 0.0, "searched_share": 0.0, "plots": 0}
    row |= {"plots_to_interval": None, "empty_ground": None}
    return row | {"classes": {each: figures(None, None) for each in classes}}


def _rounded(value: float, digits: int = 6) -> float | None:
    return None if np.isnan(value) else round(float(value), digits)
