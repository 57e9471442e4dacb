"""Precision against recall, and the confusion matrix."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import AT_50
from mmrs.plots.canvas import add_caption, chart, draw_mean

MOST_NAMED_CURVES = 24


def plot_scores(
    matcher: Matcher,
    scores: Mapping[str, Any],
    folder: str | Path,
    title: str = "",
    suffix: str = ".png",
) -> None:
    """Write `pr_curves` and `confusion` for one detector."""
    curves = class_curves(matcher)
    mean = np.mean(list(curves.values()), axis=0) if curves else None
    plot_pr_curves(curves, Path(folder, f"pr_curves{suffix}"), title, mean)
    threshold = scores["score_thr"]
    caption = "no detection hits a label" if threshold is None else f"score {threshold:.3f} or more"
    plot_confusion(
        matcher.confusion(threshold or 0),
        matcher.labels.classes,
        Path(folder, f"confusion{suffix}"),
        f"{title}\nIoU 0.5, {caption}".strip(),
    )


def class_curves(matcher: Matcher) -> dict[str, np.ndarray]:
    """Precision at IoU 0.5 at the protocol's recall points, for each class that has labels."""
    curves = zip(matcher.labels.classes, matcher.precision()[AT_50, :, :, 0].T, strict=True)
    return {name: curve for name, curve in curves if not np.isnan(curve).any()}


def plot_pr_curves(
    curves: Mapping[str, np.ndarray],
    path: str | Path,
    title: str = "",
    mean: np.ndarray | None = None,
) -> None:
    """One curve per class or model; the legend gives each one's area, which is its AP50.

    A curve may have a row for each seed.
    """
    with chart(path, 6, 3.6 + 0.1 * min(len(curves), MOST_NAMED_CURVES)) as figure:
        axes = figure.subplots()
        legend = {}
        for index, (name, curve) in enumerate(curves.items()):
            seeds = 100 * np.atleast_2d(curve)
            line = draw_mean(axes, np.linspace(0, 100, seeds.shape[1]), seeds, index, linewidth=1.2)
            if len(curves) <= MOST_NAMED_CURVES:
                legend[line] = f"{name}  {seeds.mean():.1f}"
        if mean is not None:
            recall = np.linspace(0, 100, len(mean))
            (line,) = axes.plot(recall, 100 * mean, color="black", linewidth=2.5)
            legend[line] = f"all classes  {100 * mean.mean():.1f}"
        axes.set(xlabel="recall (%)", ylabel="precision at IoU 0.5 (%)")
        axes.set(xlim=(0, 100), ylim=(0, 102))
        figure.legend(
            list(legend), list(legend.values()), title="AP50 (%)", loc="outside right center"
        )
        add_caption(figure, title)


def plot_confusion(
    counts: np.ndarray, classes: Sequence[str], path: str | Path, title: str = ""
) -> None:
    """`counts` is (labelled, detected), background last. Colour shows a cell's share of its row."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = min(3.5 + 0.33 * len(counts), 30)
    with chart(path, side + 1, side) as figure:
        axes = figure.subplots()
        cells = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        ticks = range(len(counts))
        axes.set_xticks(ticks, [*classes, "(missed)"], rotation=45, ha="right")
        axes.set_yticks(ticks, [*classes, "(background)"])
        axes.set(xlabel="detected as", ylabel="labelled as")
        axes.grid(False)
        for row, column in np.argwhere(counts):
            ink = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=7)
        figure.colorbar(cells, label="share of the row", shrink=0.6)
        add_caption(figure, title)
