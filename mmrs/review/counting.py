"""From a layer's checked plots to each class's total and interval, by area and visit."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.problems import printable
from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.review.estimate import FEWEST_PLOTS, Sample, estimate, more_plots
from mmrs.review.plots import Plots
from mmrs.review.scenes import Searched, holds

USUAL_PRECISION = 0.1
NO_CLASS = "(no class)"
_FEWEST_TO_FIT = 20  # objects, for a threshold


@dataclass(eq=False)
class _Domain:
    """Ground that gets a total: a visit to an area, or to all of them."""

    area: str | None
    visit: int
    known: dict[Searched, Any] = field(default_factory=dict)  # the part that was checked by choice
    unknown: dict[Searched, Any] = field(default_factory=dict)
    total: Any = 0  # of the detections, by class
    # Of the cells that have unknown ground.
    cells: Any = None
    areas: Any = None
    detected: Any = None


def count(
    layer: str | Path,
    *,
    draw: int | None = None,
    seed: int | None = None,
    precision: float = USUAL_PRECISION,
    report: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Estimate a layer's true counts from its checked plots, as `mmrs count --json` does.

    Args:
        layer: A GeoPackage from `mmrs predict`.
        draw: First put so many unchecked plots in its layer `plots`.
        precision: The half-width, as a share of the total, for which to say how many more plots.
        report: An HTML file to write.
    """
    if not 0 < precision < 1:
        raise UserError(f"--precision is a share of the total, such as 0.1, not {precision:g}.")
    if (draw is not None and draw < 1) or (seed is not None and not draw):
        raise UserError("--draw takes a number of plots from 1, and --seed goes with it.")
    plots = Plots(layer)
    if draw:
        plots.begin(seed)
        plots.draw(draw)
    counts = Counts(plots).read(precision)
    if report:
        from mmrs.review.report import write_report

        write_report(plots, counts, Path(report), overwrite)
    return counts


class Counts:
    """Kept between a page's saves, so that only what has changed is worked out again."""

    def __init__(self, plots: Plots) -> None:
        self.plots, self.classes = plots, list(plots.job["classes"])
        self._chosen: Any = None
        self._domains: dict[tuple[str | None, int], _Domain] = {}

    def read(self, precision: float = USUAL_PRECISION, by_area: bool = True) -> dict[str, Any]:
        plots = self.plots
        with plots.opened() as file:
            if self._chosen is not plots.progress.chosen:
                self._chosen, self._domains = plots.progress.chosen, {}
            # A plot that is passed over is chosen too, so the sample ends at the first such.
            gap = next(plots.waiting(), len(plots.order) + 1)
            sample = sorted(number for number in plots.progress.checked if number < gap)
            design, is_done = plots.design, gap > len(plots.order)
            key = np.inf if is_done or not design else design.keys[plots.order[gap - 1]]
            rows: list[dict[str, Any]] = [
                {"area": domain.area, "visit": domain.visit}
                | {"classes": self._totals(file, domain, sample, key, precision)}
                for domain in self._each_domain(by_area)
            ]
            thresholds = self._thresholds(file, sample, key)
        whole = [row for row in rows if row["area"] is None]
        # Pictures with no CRS are visit 0, and are not added to maps.
        mapped = [row for row in whole if row["visit"]] or whole
        classes = mapped[0]["classes"] if len(mapped) == 1 else None
        for name, row in (classes or {}).items():
            row["threshold"] = thresholds.get(name)
        return {
            "classes": classes,
            "table": rows if len(rows) > 1 else [],
            "plots": {
                "checked": len(sample),
                "drawn": len(plots.progress.rows),
                "all": len(plots.order),
            },
            "precision": precision,
            "remarks": list(self._remarks(len(sample), gap, classes is None)),
        }

    def _each_domain(self, by_area: bool) -> Iterator[_Domain]:
        areas = [name for name in self.plots.job["areas"] if name and by_area]
        for area in (None, *areas):
            for visit in sorted({scene.about["visit"] for scene in self.plots.scenes}):
                if (area, visit) not in self._domains:
                    self._domains[area, visit] = self._make_domain(area, visit)
                if (domain := self._domains[area, visit]).unknown:
                    yield domain

    def _make_domain(self, area: str | None, visit: int) -> _Domain:
        domain, parts = _Domain(area, visit), []
        for scene in (each for each in self.plots.scenes if each.about["visit"] == visit):
            ground = scene.ground if area is None else scene.grounds.get(area)
            if ground is None or ground.is_empty:
                continue
            found = scene.found[~scene.found.ignored]
            found = found if area is None else found[holds(ground, found.boxes.centres)]
            domain.total += np.bincount(found.labels, minlength=len(self.classes))
            if scene in self._chosen:
                chosen = shapely.union_all(self._chosen[scene])
                domain.known[scene], ground = ground.intersection(chosen), ground.difference(chosen)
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
        self,
        file: sqlite3.Connection,
        domain: _Domain,
        sample: list[int],
        key: float,
        wanted: float,
    ) -> dict[str, Any]:
        plots, known = self.plots, Counter[str]()
        for scene, ground in domain.known.items():
            known.update(scene.present(file, ground, plots.layers).names)
        cells = plots.order[np.array(sample, int) - 1]
        is_checked, seen = np.isin(domain.cells, cells), []
        number_of = dict(zip(cells.tolist(), sample, strict=True))
        for cell in domain.cells[is_checked].tolist():
            present = plots.objects_in(file, number_of[cell])
            seen.append(Counter(present.within(domain.unknown[plots.scene_of(cell)]).names))
        weights = plots.design.weights[domain.cells] if plots.design else np.ones(len(domain.cells))
        clues, totals = np.column_stack([np.zeros(len(weights)), weights, domain.areas]), {}
        for label, name in enumerate(
            dict.fromkeys([*self.classes, *known, *(n for c in seen for n in c)])
        ):
            is_models = label < len(self.classes)
            clues[:, 0] = domain.detected[:, label] if is_models else 0
            counts = np.array([each[name] for each in seen], float)
            own = Sample(counts, clues[is_checked], key, clues[~is_checked], known[name])
            total, low, high = estimate(own)
            totals[name or NO_CLASS] = {
                "detected": int(domain.total[label]) if is_models else 0,
                "estimate": total,
                "low": low,
                "high": high,
                "seen": int(known[name] + counts.sum()),
                "more_plots": more_plots(own, wanted),
            }
        return totals

    def _thresholds(
        self, file: sqlite3.Connection, sample: list[int], key: float
    ) -> dict[str, float]:
        """Return the scores above which the model would find as many objects as the plots hold."""
        plots, truth, seen = self.plots, Counter[str](), Counter[str]()
        parts = [np.zeros((0, 3))]
        for number in unlearned(plots, sample):
            assert plots.design
            scene = plots.scene_of(cell := plots.order[number - 1])
            weight = -1 / np.expm1(-plots.design.weights[cell] * key)
            names = Counter(plots.objects_in(file, number).names)
            seen.update(names)
            truth.update({name: weight * each for name, each in names.items()})
            found = scene.found_in(cell)
            parts.append(np.column_stack([found.labels, found.scores, np.full(len(found), weight)]))
        rows, fitted = np.concatenate(parts), {}
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        for label, name in enumerate(self.classes):
            _, scores, weights = rows[rows[:, 0] == label].T
            if seen[name] >= _FEWEST_TO_FIT and weights.sum() >= truth[name]:
                last = int(np.abs(weights.cumsum() - truth[name]).argmin())
                fitted[name] = round(float(scores[last : last + 2].mean()), 3)
        return fitted

    def _remarks(self, sample: int, gap: int, has_repeats: bool) -> Iterator[str]:
        plots = self.plots
        if sample < FEWEST_PLOTS and (gap <= len(plots.order) or not plots.design):
            yield f"A total needs {FEWEST_PLOTS} checked plots."
        if later := len(plots.progress.checked) - sample:
            yield f"Plot {gap} is not checked, so the {later:,} checked after it do not count yet."
        if plots.design and (edited := len(plots.design.edited)):
            yield f"{edited:,} plots were edited before the draw, and count as wholly corrected."
        if has_repeats:
            yield "Some ground is shown more than once, so the visits are not added up."


def unlearned(plots: Plots, numbers: list[int]) -> Iterator[int]:
    """Yield those that the model was not trained on, which alone may judge it."""
    for number in numbers:
        scene = plots.scene_of(cell := plots.order[number - 1])
        learned = Boxes.from_xywh(scene.about["trained"])
        if not Boxes(scene.boxes_of(cell).bounds).overlap(learned).any():
            yield number


def describe_total(row: dict[str, Any], plots: int) -> str:
    """Return one class's figures in words. `plots` is the number that are checked."""
    text = f"{row['detected']:,} detected"
    if row["low"] is not None and row["low"] == row["high"]:
        return f"{text}; {row['estimate']:,} counted, with all the ground checked"
    if row["low"] is not None:
        return f"{text}; {row['estimate']:,} estimated (95%: {row['low']:,} to {row['high']:,})"
    if plots < FEWEST_PLOTS:
        return f"{text}; {row['seen']:,} seen in the plots" if row["seen"] else text
    return f"{text}; {row['seen']:,} seen, in too few plots for an interval"


def describe_counts(counts: dict[str, Any]) -> str:
    lines, plots, wanted = [], counts["plots"]["checked"], counts["precision"]
    has_visits = len({row["visit"] for row in counts["table"]}) > 1
    for part in shown_parts(counts):
        if counts["table"]:
            visit = f", visit {part['visit']}" if has_visits else ""
            lines.append(printable(f"{part['area'] or 'In all'}{visit}"))
        for name, row in part["classes"].items():
            text = f"{printable(name)}: {describe_total(row, plots)}"
            if row["more_plots"]:
                text += f". About {row['more_plots']:,} more plots would give ±{wanted:.0%}"
            if row.get("threshold"):
                text += f". A threshold of {row['threshold']:g} fits these plots"
            lines.append(f"  {text}" if counts["table"] else text)
    waiting = counts["plots"]["drawn"] - plots
    lines.append(
        f"{plots:,} random plots are checked"
        + (f"; {waiting:,} more are drawn." if waiting else ".")
    )
    return "\n".join([*lines, *counts["remarks"]])


def shown_parts(counts: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each area and visit with the classes that were detected or seen, commonest first."""
    for part in counts["table"] or [{"area": None, "classes": counts["classes"] or {}}]:
        most = {name: max(row["detected"], row["seen"]) for name, row in part["classes"].items()}
        names = sorted([name for name in most if most[name]] or most, key=lambda name: -most[name])
        yield part | {"classes": {name: part["classes"][name] for name in names}}
