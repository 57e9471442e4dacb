"""Accuracy against model size."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes

from mmrs.plots.canvas import chart, plain_log_ticks

# Millions of parameters, accuracy, and its standard deviation over seeds.
Points = Mapping[str, tuple[float, float, float]]

# Where a name may go, in points from its dot, best first.
_PLACES = [(dx, dy) for dy in (0, 9, -9, 18, -18, 27, -27, 36, -36) for dx in (7, -7)]


def plot_tradeoff(panels: Mapping[str, Points], path: str | Path, accuracy: str) -> None:
    """One panel per source of figures, so that measured and published points never share axes."""
    with chart(path, 5.5 * len(panels), 4.2) as figure:
        grid = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, points) in zip(grid, panels.items(), strict=True):
            sizes, scores, deviations = zip(*points.values(), strict=True)
            axes.errorbar(sizes, scores, deviations if any(deviations) else None, fmt="o")
            axes.set_title(textwrap.fill(" ".join(title.split()), 56), size=10)
            axes.set(xlabel="parameters (millions)", ylabel=accuracy)
            if max(sizes) > 8 * min(sizes) > 0:
                axes.set_xscale("log")
                plain_log_ticks(axes.xaxis)
            axes.margins(0.18, 0.1)
        # Names are placed by their extent on the page, so the layout must be final.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for axes, points in zip(grid, panels.values(), strict=True):
            _name_points(axes, points)


def _name_points(axes: Axes, points: Points) -> None:
    dots = axes.transData.transform([point[:2] for point in points.values()])
    taken: list = []
    for name, point in points.items():
        for attempt, (dx, dy) in enumerate([*_PLACES, _PLACES[0]]):
            style: dict = {
                "textcoords": "offset points",
                "ha": "left" if dx > 0 else "right",
                "va": "center",
            }
            label = axes.annotate(name, point[:2], (dx, dy), size=8, **style)
            extent = label.get_window_extent()
            inside = axes.bbox.x0 < extent.x0 and extent.x1 < axes.bbox.x1
            hides = extent.count_overlaps(taken) or extent.padded(4).count_contains(dots)
            if (inside and not hides) or attempt == len(_PLACES):
                break
            label.remove()
        taken.append(extent)
        if dy:
            leader = {"arrowstyle": "-", "color": "grey", "linewidth": 0.5, "shrinkA": 0}
            axes.annotate("", point[:2], (dx, dy), textcoords="offset points", arrowprops=leader)
