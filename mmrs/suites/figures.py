"""The figures that go with a suite's table."""

import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.engine.work_folder import LAST
from mmrs.inference import Detector
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.models.card import USUAL_SCORE_THR
from mmrs.models.checkpoints import load_exactly, read_checkpoint
from mmrs.models.detector import build_detector
from mmrs.plots.comparison import plot_side_by_side
from mmrs.plots.curves import plot_runs
from mmrs.plots.scores import plot_pr_curves
from mmrs.plots.tradeoff import plot_tradeoff
from mmrs.settings import model_settings
from mmrs.suites.columns import column
from mmrs.suites.plan import Entry, Run
from mmrs.suites.results import RESULT
from mmrs.suites.suite import Suite
from mmrs.suites.views import look, pick_views

_PER_RUN = ("confusion", "pr_curves")
_FIGURES = ("tradeoff", "training", "pr", "detections", "heat_maps", *(f"{n}-*" for n in _PER_RUN))


class _Scored(NamedTuple):
    run: Run
    result: Mapping[str, Any]
    cfg: Config
    data: LabelledData


def draw_figures(
    suite: Suite, report: Mapping[str, Any], entries: Mapping[Path, Entry], folder: Path
) -> None:
    """Draw what the results allow, each row from its first seed, in place of earlier figures."""
    for earlier in [path for name in _FIGURES for path in folder.glob(f"{name}.png")]:
        earlier.unlink()
    labels = dict.fromkeys(
        label for row in report["rows"] if row["runs"] for label in row["run"].split("; ")
    )
    caption = "Measured: " + "; ".join(labels)
    _draw_tradeoff(report, textwrap.fill(caption, 75), folder)
    firsts = {row.name: _first_scored(entries[row.config]) for row in suite.rows if row.config}
    scored = {name: first for name, first in firsts.items() if first}
    if not scored or not suite.needs_training:
        return
    if any(len(row["runs"]) > 1 for row in report["rows"]):
        caption += ". The first seed is shown."
    histories = {name: own.run.history() for name, own in scored.items()}
    plot_runs(histories, folder / "training.png", caption)
    curves = {name: own.result["pr_curve"] for name, own in scored.items()}
    curves = {name: np.array(curve) for name, curve in curves.items() if curve}
    plot_pr_curves(curves, folder / "pr.png", caption)

    compared = {name: scored[name] for name in suite.compare or list(scored)[:2] if name in scored}
    for own in compared.values():
        for figure in _PER_RUN:
            if (drawn := own.run.folder / RESULT.with_name(f"{figure}.png")).is_file():
                shutil.copyfile(drawn, folder / f"{figure}-{own.run.folder.parent.name}.png")
    kept = {name: own for name, own in compared.items() if (own.run.folder / LAST).is_file()}
    if len({own.result["run"]["data"]["fingerprint"] for own in kept.values()}) == 1:
        _draw_views(kept, caption, folder)


def _first_scored(entry: Entry) -> _Scored | None:
    for run in entry.runs:
        if run.result and entry.cfg is not None and entry.data:
            return _Scored(run, run.result, entry.cfg, entry.data)
    return None


def _load(scored: _Scored) -> TorchBackend:
    """Built from the row's config, which may name the user's own modules."""
    path = scored.run.folder / LAST
    checkpoint = read_checkpoint(path)
    model = build_detector(
        model_settings(scored.cfg, len(scored.data.classes), checkpoint.card.imagery.channels)
    )
    load_exactly(model, checkpoint.state_dict, path)
    return TorchBackend(model, checkpoint.card, "cpu")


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


def _draw_views(runs: Mapping[str, _Scored], caption: str, folder: Path) -> None:
    models = {name: _load(scored) for name, scored in runs.items()}
    data = next(iter(runs.values())).data
    views = pick_views(data.records("test"), Detector(next(iter(models.values()))))
    if not views:
        return
    truth = {"Labels": [view.draw(view.objects, data.classes) for view in views]}
    detections, heat_maps = {}, {}
    for name, backend in models.items():
        threshold = runs[name].result["scores"]["score_thr"] or USUAL_SCORE_THR
        pictures = [look(backend, view, threshold) for view in views]
        detections[f"{name}, score {threshold:.2f} or more"] = [drawn for drawn, _ in pictures]
        if heat := [heat for _, heat in pictures if heat is not None]:
            heat_maps[name] = heat
    plot_side_by_side(truth | detections, folder / "detections.png", caption)
    if heat_maps:
        scale = "highest score before NMS"
        plot_side_by_side(truth | heat_maps, folder / "heat_maps.png", caption, scale)
