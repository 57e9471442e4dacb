"""Loss and AP by epoch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mmrs.plots.canvas import add_caption, chart, draw_mean, plain_log_ticks

History = Sequence[Mapping[str, Any]]
_SCORES = ("AP50", "AP", "precision", "recall")


def plot_history(history: History, work_dir: str | Path, caption: str = "") -> Path:
    """Write `curves.png` for one run: every `loss*` entry, beside AP50 and AP."""
    path = Path(work_dir) / "curves.png"
    losses = list(
        dict.fromkeys(key for epoch in history for key in epoch if key.startswith("loss"))
    )
    with chart(path, 9, 3.6) as figure:
        left, right = figure.subplots(1, 2, sharex=True)
        for axes, title, keys in (
            (left, "training loss", losses),
            (right, "validation (%)", ["AP50", "AP"]),
        ):
            lines = [_draw(axes, [history], key, index) for index, key in enumerate(keys)]
            _finish(axes, title)
            axes.legend(lines, keys)
        add_caption(figure, caption)
    return path


def plot_runs(
    histories: Mapping[str, Sequence[History]], path: str | Path, caption: str = ""
) -> None:
    """Several models on the same axes, each with a history for every seed. Scores share a scale."""
    with chart(path, 7.2, 4.4) as figure:
        *grid, spare = figure.subplots(2, 3, sharex=True).flat
        for axes in grid[1:4]:
            axes.sharey(grid[0])
        for axes, key in zip(grid, (*_SCORES, "loss"), strict=True):
            lines = [_draw(axes, own, key, index) for index, own in enumerate(histories.values())]
            axes.tick_params(labelbottom=True)
        for axes, key in zip(grid, (*_SCORES, "loss"), strict=True):
            _finish(axes, "training loss" if key == "loss" else f"{key} (%)")
        # One model's loss can be a hundred times another's.
        if axes.dataLim.ymax > 10 * axes.dataLim.ymin > 0:
            axes.set_ylim(0.8 * axes.dataLim.ymin, 1.25 * axes.dataLim.ymax)
            axes.set_yscale("log")
            plain_log_ticks(axes.yaxis)
        spare.set_axis_off()
        spare.legend(lines, list(histories), loc="center")
        add_caption(figure, caption)


def _draw(axes: Axes, seeds: Sequence[History], key: str, index: int) -> Line2D:
    """At the epochs that every seed has."""
    known = [{e["epoch"]: e[key] for e in history if e.get(key) is not None} for history in seeds]
    epochs = [epoch for epoch in known[0] if all(epoch in own for own in known)]
    values = [[own[epoch] * (100 if key in _SCORES else 1) for epoch in epochs] for own in known]
    return draw_mean(axes, epochs, values, index, marker="." if len(epochs) <= 30 else "")


def _finish(axes: Axes, quantity: str) -> None:
    axes.set(ylabel=quantity, xlabel="epoch")
    top = max(axes.get_ylim()[1], 0.01)
    axes.set_ylim(0, min(top, 100) if "%" in quantity else top)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
