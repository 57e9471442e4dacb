"""The figures that go with a suite's table."""

import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.benchmark.columns import column
from mmrs.benchmark.plan import Entry, Run
from mmrs.benchmark.results import RESULT
from mmrs.benchmark.suite import Suite
from mmrs.benchmark.views import look, pick_views
from mmrs.checkpoints import load_model
from mmrs.datasets import LabelledData
from mmrs.engine.work_folder import LAST
from mmrs.plots.comparison import plot_side_by_side
from mmrs.plots.curves import plot_runs
from mmrs.plots.scores import plot_pr_curves
from mmrs.plots.tradeoff import plot_tradeoff

_PER_RUN = ("confusion", "pr_curves")
_FIGURES = ("tradeoff", "training", "pr", "detections", "heat_maps", *(f"{n}-*" for n in _PER_RUN))
_THRESHOLD_WITHOUT_HITS = 0.25


def draw_figures(
    suite: Suite, report: Mapping[str, Any], entries: Mapping[Path, Entry], folder: Path
) -> None:
    """Draw what the results allow, each row from its first seed, in place of earlier figures."""
    for earlier in [path for name in _FIGURES for path in folder.glob(f"{name}.png")]:
        earlier.unlink()
    labels = dict.fromkeys(row["run"] for row in report["rows"] if row["runs"])
    caption = "Measured: " + " | ".join(labels)
    _draw_tradeoff(report, textwrap.fill(caption, 75), folder)
    scored = {
        row.name: (run, result, entries[row.config])
        for row in suite.rows
        if row.config and suite.needs_training
        for run in [run for run in entries[row.config].runs if run.result][:1]
        if (result := run.result)
    }
    if not scored:
        return
    if any(len(row["runs"]) > 1 for row in report["rows"]):
        caption += ". The first seed is shown."
    histories = {name: run.history() for name, (run, _, _) in scored.items()}
    plot_runs(histories, folder / "training.png", caption)
    curves = {name: result["pr_curve"] for name, (_, result, _) in scored.items()}
    curves = {name: np.array(curve) for name, curve in curves.items() if curve}
    plot_pr_curves(curves, folder / "pr.png", caption)

    compared = {name: scored[name] for name in suite.compare or list(scored)[:2] if name in scored}
    for run, _, entry in compared.values():
        for figure in _PER_RUN:
            if (drawn := run.folder / RESULT.with_name(f"{figure}.png")).is_file():
                shutil.copyfile(drawn, folder / f"{figure}-{entry.path.stem}.png")
    if len({result["run"]["data"]["fingerprint"] for _, result, _ in compared.values()}) == 1:
        runs = {
            name: run for name, (run, _, _) in compared.items() if (run.folder / LAST).is_file()
        }
        if runs and (data := next(iter(compared.values()))[2].data):
            _draw_views(runs, data, caption, folder)


def _draw_tradeoff(report: Mapping[str, Any], caption: str, folder: Path) -> None:
    key = "AP50" if "AP50" in report["columns"] else "AP"
    panels = {}
    for source, title in (("measured", caption), ("published", "Published")):
        points = {
            row["name"]: (
                float(row[source]["params"]),
                float(row[source][key]),
                row["deviation"].get(key, 0) if source == "measured" else 0,
            )
            for row in report["rows"]
            if "params" in row[source] and key in row[source]
        }
        if points:
            panels[title] = points
    if panels:
        plot_tradeoff(panels, folder / "tradeoff.png", column(key).heading)


def _draw_views(runs: Mapping[str, Run], data: LabelledData, caption: str, folder: Path) -> None:
    models = {name: load_model(run.folder / LAST) for name, run in runs.items()}
    crop_sides = [card.img_scale for _, card in models.values() if card.mode == "crop"]
    views = pick_views(data.records("test"), min(crop_sides, default=None))
    if not views:
        return
    truth = {"Labels": [view.draw(view.boxes, view.labels, data.classes) for view in views]}
    detections, heat_maps = {}, {}
    for name, (model, card) in models.items():
        threshold = (runs[name].result or {})["scores"]["score_thr"] or _THRESHOLD_WITHOUT_HITS
        pictures = [look(model, card, view, threshold) for view in views]
        detections[f"{name}, score {threshold:.2f} or more"] = [drawn for drawn, _ in pictures]
        if heat := [heat for _, heat in pictures if heat is not None]:
            heat_maps[name] = heat
    plot_side_by_side(truth | detections, folder / "detections.png", caption)
    if heat_maps:
        scale = "highest score before NMS"
        plot_side_by_side(truth | heat_maps, folder / "heat_maps.png", caption, scale)
