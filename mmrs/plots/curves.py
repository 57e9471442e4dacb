"""Loss and AP by epoch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mmrs.plots.canvas import add_caption, chart, line_style, plain_log_ticks

History = Sequence[Mapping[str, Any]]


def plot_history(history: History, work_dir: str | Path, caption: str = "") -> Path:
    """Write `curves.png` for one run: every `loss*` entry, beside AP50 and AP."""
    path = Path(work_dir) / "curves.png"
    losses = list(
        dict.fromkeys(key for epoch in history for key in epoch if key.startswith("loss"))
    )
    with chart(path, 9, 3.6) as figure:
        left, right = figure.subplots(1, 2, sharex=True)
        for axes, title, keys in (
            (left, "Training loss", losses),
            (right, "Validation", ["AP50", "AP"]),
        ):
            lines = [_draw(axes, history, key, index) for index, key in enumerate(keys)]
            _finish(axes, title)
            axes.legend(lines, keys)
        add_caption(figure, caption)
    return path


def plot_runs(histories: Mapping[str, History], path: str | Path, caption: str = "") -> None:
    """Several runs on the same axes."""
    panels = {key: key for key in ("AP50", "AP", "precision", "recall")}
    panels["loss"] = "Training loss (each model's own)"
    with chart(path, 12, 7) as figure:
        *grid, spare = figure.subplots(2, 3, sharex=True).flat
        for axes, (key, heading) in zip(grid, panels.items(), strict=True):
            lines = [_draw(axes, run, key, index) for index, run in enumerate(histories.values())]
            _finish(axes, heading)
            # One model's loss can be a hundred times another's.
            if key == "loss" and axes.dataLim.ymax > 10 * axes.dataLim.ymin > 0:
                axes.set_ylim(0.8 * axes.dataLim.ymin, 1.25 * axes.dataLim.ymax)
                axes.set_yscale("log")
                plain_log_ticks(axes.yaxis)
            axes.tick_params(labelbottom=True)
        spare.set_axis_off()
        spare.legend(lines, list(histories), loc="center")
        add_caption(figure, caption)


def _draw(axes: Axes, history: History, key: str, index: int) -> Line2D:
    known = [epoch for epoch in history if epoch.get(key) is not None]
    epochs, values = [epoch["epoch"] for epoch in known], [epoch[key] for epoch in known]
    return axes.plot(epochs, values, marker="." if len(known) <= 30 else "", **line_style(index))[0]


def _finish(axes: Axes, title: str) -> None:
    axes.set(title=title, xlabel="epoch")
    axes.set_ylim(0, max(axes.get_ylim()[1], 0.01))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
