"""From a layer's checked plots to each class's total and interval, by area and visit."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from mmrs.inference.job.ground import square_kilometres
from mmrs.layer.checks import is_on_screen
from mmrs.layer.scenes import CountingUnit
from mmrs.review.area_totals import AreaTotals, unsearched_row
from mmrs.review.areas import Areas
from mmrs.review.estimate import FEWEST_PLOTS
from mmrs.review.forecast import Future, future_of
from mmrs.review.plots import Coverage, Plots, RandomPlots
from mmrs.review.sampling import inclusion_probabilities
from mmrs.review.totals import Domain
from mmrs.review.wording import ALL_SEARCHED, percent
from mmrs.text import counted, first_few

USUAL_PRECISION = 0.1
_FEWEST_TO_FIT = 20  # objects, for a threshold
_MOST_NAMED = 10

Row = dict[str, Any]


class Counts:
    """Kept between a page's saves, so that only what has changed is worked out again.

    Args:
        areas: Those to count by, in place of the job's own.
    """

    def __init__(self, plots: Plots, areas: Areas | None = None) -> None:
        self.plots, self._has_other_areas = plots, areas is not None
        if areas is None:
            with plots.opened() as file:
                areas = Areas.of_job(plots.layer, file)
        self.areas = areas
        self.scenes = [scene for scene in plots.scenes if scene.ground.area]
        self.visits = sorted({scene.unit for scene in self.scenes})
        # With the known ground that each was made for, which also keeps that one's id in use.
        self._domains: dict[tuple[int, CountingUnit], tuple[Any, Domain]] = {}

    def read(self, precision: float = USUAL_PRECISION, by_area: bool = True) -> dict[str, Any]:
        plots = self.plots
        with plots.opened() as file:
            coverage = plots.coverage()
            random = plots.sample(coverage)
            rows = self._rows(file, precision, by_area)
            thresholds = self._thresholds(file, random)
        whole = [row for row in rows if row["area"] is None]
        # Pictures with no CRS are visit 0, and are not added to maps.
        mapped = [row for row in whole if row["visit"]] or whole
        total = mapped[0] if len(mapped) == 1 else {}
        for name, row in total.get("classes", {}).items():
            row["threshold"] = thresholds.get(name)
        left_out = self._left_out(has_pictures_apart=len(mapped) < len(whole))
        is_exact = all(
            figures["low"] is not None and figures["low"] == figures["high"]
            for row in whole
            for figures in row["classes"].values()
        )
        remarks = [] if is_exact else list(self._remarks(coverage, random))
        if any("photo" in row for row in whole):
            remarks.append("By their positions, images may overlap, so they are not added up.")
        if len({row["visit"] for row in mapped}) > 1:
            remarks.append(
                "Some ground is shown more than once, so the visits are not added up. A difference "
                "between visits is not a measured change: each has its own errors and conditions."
            )
        if strays := plots.layer.strays:
            remarks.append(
                f"The totals leave out {counted(strays, 'detection')} centred outside the "
                "searched ground."
            )
        return {
            **{key: total.get(key) for key in ("classes", "searched_km2", "empty_ground")},
            "table": rows if len(rows) > 1 else [],
            "has_model": plots.job.has_model,
            "images": len(self.scenes),
            "plots": self._plot_counts(random),
            "precision": precision,
            "left_out": left_out,
            "remarks": [*remarks, *self._on_parts(), *_naming(left_out)],
        }

    def _plot_counts(self, random: RandomPlots) -> dict[str, int]:
        plots = self.plots
        earlier = len({check.row for check in plots.checks if check.is_of_earlier_order})
        drawn = sum(not all(map(is_on_screen, rows)) for rows in plots.drawn.values())
        return {
            "checked": len(random.single) + earlier,
            "random": len(random.single),
            "screened": len(random.screened),
            "drawn": drawn + earlier,
            "all": len(plots.numbers),
        }

    def _rows(self, file: sqlite3.Connection, precision: float, by_area: bool) -> list[Row]:
        """The totals of each area and visit. Classes may be checked on different ground."""
        plots = self.plots
        named = sorted({name for check in plots.checks for name in check.classes or ()})
        coverages = {name: plots.coverage(name) for name in (None, *named)}
        in_use = {id(coverage.known) for coverage in coverages.values()}
        self._domains = {key: made for key, made in self._domains.items() if key[0] in in_use}
        by_visit = self._area_totals if by_area else []
        rows: dict[tuple[int, CountingUnit], Row] = {}  # by area, which is -1 for them all
        for name, coverage in coverages.items():
            random = plots.sample(coverage)
            future = self._future(file, random)
            found = {
                (-1, visit): self._whole_row(file, visit, coverage, random, precision, future)
                for visit in self.visits
            }
            for totals in by_visit:
                totals.keep_only(list(coverages.values()))
                of_areas = totals.rows(file, coverage, random, precision, future)
                found |= {(area, totals.visit): row for area, row in of_areas.items()}
            for key, row in found.items():
                if rows.setdefault(key, row) is not row and name in row["classes"]:
                    rows[key]["classes"][name] = row["classes"][name]
        if by_area:
            for area in set(range(len(self.areas.names))) - {area for area, _ in rows}:
                rows[area, CountingUnit(0)] = unsearched_row(
                    self.areas.names[area], plots.job.classes
                )
        for totals in by_visit if self._has_other_areas else []:
            in_areas = zip(plots.job.classes, totals.in_any.tolist(), strict=True)
            rows[-1, totals.visit]["detected_in_areas"] = dict(in_areas)
        return [rows[key] for key in sorted(rows)]

    def _whole_row(
        self,
        file: sqlite3.Connection,
        visit: CountingUnit,
        coverage: Coverage,
        random: RandomPlots,
        precision: float,
        future: Future | None,
    ) -> Row:
        if (key := (id(coverage.known), visit)) not in self._domains:
            parts = [(s, s.ground, s.detections) for s in self.scenes if s.unit == visit]
            self._domains[key] = coverage.known, Domain(self.plots, parts, coverage.known)
        domain = self._domains[key][1]
        return {
            "area": None,
            **visit.fields,
            "searched_km2": self._km2[visit],
            "plots": domain.plots_of(random),
            "empty_ground": domain.empty_ground(random),
            "classes": domain.totals(file, random, precision, future),
        }

    @cached_property
    def _area_totals(self) -> list[AreaTotals]:
        visits = sorted({part.scene.unit for part in self.areas.on_scenes if len(part.rows)})
        return [AreaTotals(self.plots, self.areas, visit) for visit in visits]

    @cached_property
    def _km2(self) -> dict[CountingUnit, float | None]:
        sizes = dict.fromkeys(self.visits, 0.0)
        for scene in self.scenes:
            is_known = scene.place.is_on_earth
            size = square_kilometres([scene.ground], scene.place)[0] if is_known else np.nan
            sizes[scene.unit] += size
        return {visit: None if np.isnan(size) else round(size, 6) for visit, size in sizes.items()}

    def _future(self, file: sqlite3.Connection, random: RandomPlots) -> Future | None:
        plots, order = self.plots, self.plots.layer.order
        if not order or random.next_number is None:
            return None
        is_left = np.isfinite(order.keys)
        is_left[[plots.cell_of(number) for number in random.numbers]] = False
        opened = plots.with_objects(file, random) / max(len(random.screened), 1)
        keys = random.next_key, random.next_screen_key
        return future_of(order.weights[is_left], order.is_screened[is_left], *keys, opened)

    def _thresholds(self, file: sqlite3.Connection, random: RandomPlots) -> dict[str, float]:
        """Return the scores above which the model would find as many objects as the plots hold."""
        plots, order, truth, seen = (
            self.plots,
            self.plots.layer.order,
            Counter[str](),
            Counter[str](),
        )
        parts, keys = [np.zeros((0, 3))], (random.next_key, random.next_screen_key)
        for number in plots.unlearned(random.numbers):
            assert order
            scene = plots.layer.scene_of(cell := plots.cell_of(number))
            weight = 1 / inclusion_probabilities(
                order.weights[cell], order.is_screened[cell], *keys
            )
            names = Counter(row.name for row in plots.objects_in(file, number).rows)
            seen.update(names)
            truth.update({name: weight * count for name, count in names.items()})
            for found in scene.found_in(cell):
                weights = np.full(len(found), weight)
                parts.append(np.column_stack([found.labels, found.scores, weights]))
        rows, fitted = np.concatenate(parts), {}
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        for label, name in enumerate(plots.job.classes):
            _, scores, weights = rows[rows[:, 0] == label].T
            if seen[name] >= _FEWEST_TO_FIT and weights.sum() >= truth[name]:
                last = int(np.abs(weights.cumsum() - truth[name]).argmin())
                fitted[name] = round(float(scores[last : last + 2].mean()), 3)
        return fitted

    def _left_out(self, has_pictures_apart: bool) -> dict[str, list[str]]:
        scenes, areas = self.plots.scenes, self.areas
        searched = {row for part in areas.on_scenes for row in part.rows.tolist()}
        return {
            "files": self.plots.job.left_out,
            "areas": [name for row, name in enumerate(areas.names) if row not in searched],
            "pictures": [s.info.source for s in scenes if has_pictures_apart and not s.info.visit],
        }

    @cached_property
    def _partly_searched(self) -> list[str]:
        parts = []
        for visit in self.visits if self.areas.names and not self.areas.is_grid else []:
            shares = self.areas.searched_shares(visit)
            when = f", visit {visit.visit}" if len(self.visits) > 1 else ""
            rows = np.flatnonzero((shares > 0) & (shares < ALL_SEARCHED))
            parts += [f"{self.areas.names[row]} ({percent(shares[row])}{when})" for row in rows]
        return parts

    def _on_parts(self) -> Iterator[str]:
        if self._partly_searched:
            yield (
                "Areas that were searched only in part, and whose counts are of that part: "
                f"{first_few(self._partly_searched, _MOST_NAMED)}."
            )

    def _remarks(self, coverage: Coverage, random: RandomPlots) -> Iterator[str]:
        if len(random.single) < FEWEST_PLOTS:
            yield f"A total needs {FEWEST_PLOTS} checked plots."
        ticks = [c for c in self.plots.checks if c.number and c.number in self.plots.random_numbers]
        later = coverage.checked - set(random.numbers)
        if single := len(later & {c.number for c in ticks if not is_on_screen(c.row)}):
            yield (
                f"Plot {random.next_number} is not checked, so the {single:,} checked after it "
                f"{'does' if single == 1 else 'do'} not count yet."
            )
        if later & {c.number for c in ticks if is_on_screen(c.row)}:
            yield f"Screen {random.screens + 1} counts once all its plots are checked."
        if random.unconfirmed:
            yield (
                f"An earlier mmrs took {counted(random.unconfirmed, 'plot')} for checked, since "
                "they were edited before the draw. There is no total until you confirm them: they "
                "come first in `mmrs review`, or tick their whole image."
            )


def _naming(left_out: dict[str, list[str]]) -> Iterator[str]:
    leads = {
        "files": "Left out of the total in whole or in part, since they could not be read",
        "areas": "Areas left out of the total, since none of their ground was searched",
        "pictures": "Pictures with no CRS, which are not added to the maps",
    }
    for kind, names in left_out.items():
        if names:
            yield f"{leads[kind]}: {first_few(names, _MOST_NAMED)}."
