"""The figures that go with a suite's table: as PNG with the run's details, and as PDF without."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets.manifest import are_same_data
from mmrs.engine.records.work_folder import LAST
from mmrs.inference import Detector
from mmrs.models.card import USUAL_SCORE_THR
from mmrs.plots.comparison import plot_side_by_side
from mmrs.plots.curves import plot_runs
from mmrs.plots.scores import plot_pr_curves
from mmrs.plots.tradeoff import plot_tradeoff
from mmrs.suites.columns import column
from mmrs.suites.plan import Entry, Run
from mmrs.suites.results import RESULT, starter_mark
from mmrs.suites.suite import Suite
from mmrs.suites.views import load_backend, look, pick_views

_PER_RUN = ("confusion", "pr_curves")
_FIGURES = ("tradeoff", "training", "pr", "detections", "heat_maps", *(f"{n}-*" for n in _PER_RUN))
_SUFFIXES = (".png", ".pdf")


def draw_figures(
    suite: Suite, report: Mapping[str, Any], entry_of: Mapping[str, Entry], folder: Path
) -> None:
    """Draw what the results allow, in place of earlier figures."""
    for pattern in (name + suffix for name in _FIGURES for suffix in _SUFFIXES):
        for earlier in folder.glob(pattern):
            earlier.unlink()
    rows = [row for row in report["rows"] if row["runs"]]
    labels = dict.fromkeys(label for row in rows for label in row["run"].split("; "))
    caption, names = "Measured: " + "; ".join(labels), {row["name"]: _shown(row) for row in rows}
    _draw_tradeoff(report, caption, folder)
    scored = {name: [run for run in entry_of[name].runs if run.result] for name in names}
    histories = {
        names[name]: [run.history() for run in runs]
        for name, runs in scored.items()
        if entry_of[name].cfg is not None
    }
    curves = {
        names[name]: np.array(own)
        for name, runs in scored.items()
        if (own := [curve for run in runs if (curve := _result(run)["pr_curve"])])
    }
    several = any(len(runs) > 1 for runs in scored.values())
    banded = f"{caption}. A band is one standard deviation over seeds." if several else caption
    if histories:
        for path, title in _both(folder / "training", banded):
            plot_runs(histories, path, title)
    if curves:
        for path, title in _both(folder / "pr", banded):
            plot_pr_curves(curves, path, title)

    firsts = {row.name: scored[row.name][0] for row in suite.compared if row.name in scored}
    for run in firsts.values():
        for figure, suffix in ((name, suffix) for name in _PER_RUN for suffix in _SUFFIXES):
            if (drawn := run.folder / RESULT.with_name(figure + suffix)).is_file():
                shutil.copyfile(drawn, folder / f"{figure}-{run.folder.parent.name}{suffix}")
    kept = {n: run for n, run in firsts.items() if (run.folder / LAST).is_file()}
    if kept and are_same_data(*(_result(run)["run"]["data"] for run in kept.values())):
        compared = {names[name]: (entry_of[name], run) for name, run in kept.items()}
        title = f"{caption}. The first seed is shown." if several else caption
        _draw_views(suite, compared, title, folder)


def _result(run: Run) -> Mapping[str, Any]:
    return run.result or {}


def _shown(row: Mapping[str, Any]) -> str:
    """A row's name. With no title, only that can say how its model started."""
    mark = starter_mark(row["runs"][0]["run"]) if row["runs"] else ""
    return f"{row['name']} ({mark})" if mark else row["name"]


def _both(stem: Path, caption: str) -> Iterator[tuple[Path, str]]:
    return zip(map(stem.with_suffix, _SUFFIXES), (caption, ""), strict=True)


def _draw_tradeoff(report: Mapping[str, Any], caption: str, folder: Path) -> None:
    key = "AP50" if "AP50" in report["columns"] else "AP"
    measured, published = (
        {
            _shown(row) if source == "measured" else row["name"]: (
                float(row[source]["params"]),
                float(row[source][key]),
                row["deviation"].get(key, 0) if source == "measured" else 0,
            )
            for row in report["rows"]
            if "params" in row[source] and key in row[source]
        }
        for source in ("measured", "published")
    )
    for suffix, panels in (
        (".png", {caption: measured, "Published": published}),
        (".pdf", {"": measured}),
    ):
        if panels := {title: points for title, points in panels.items() if points}:
            plot_tradeoff(panels, folder / f"tradeoff{suffix}", column(key).heading)


def _draw_views(
    suite: Suite, compared: Mapping[str, tuple[Entry, Run]], caption: str, folder: Path
) -> None:
    models = {n: load_backend(run.folder / LAST, e.cfg) for n, (e, run) in compared.items()}
    data = next(entry.data for entry, _ in compared.values() if entry.data)
    views = pick_views(data.records("test"), Detector(next(iter(models.values()))), suite.images)
    if not views:
        return
    truth = {"Labels": [view.draw(view.objects, data.classes) for view in views]}
    detections, heat_maps, thresholds = {}, {}, []
    for name, backend in models.items():
        best = _result(compared[name][1])["scores"]["score_thr"]
        thresholds.append(suite.score_thr or best or USUAL_SCORE_THR)
        pictures = [look(backend, view, thresholds[-1]) for view in views]
        detections[name] = [drawn for drawn, _ in pictures]
        if heat := [heat for _, heat in pictures if heat is not None]:
            heat_maps[name] = heat
    least = ", ".join(dict.fromkeys(f"{threshold:.2f}" for threshold in thresholds))
    captions = list(suite.images.values())
    for path, title in _both(folder / "detections", f"{caption}\nScores of at least {least}"):
        plot_side_by_side(truth | detections, path, title, captions=captions)
    if heat_maps:
        for path, title in _both(folder / "heat_maps", caption):
            plot_side_by_side(truth | heat_maps, path, title, "highest score before NMS", captions)
