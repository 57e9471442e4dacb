"""Several models' views of the same images, side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable

from mmrs.plots.canvas import add_caption, chart

_HEAT_COLOURS = "turbo"


def overlay_heat(image: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """An RGB image tinted from blue to red by an (H, W) map of values from 0 to 1."""
    tint = colormaps[_HEAT_COLOURS](heat.astype(np.float64), bytes=True)[..., :3]
    return (0.5 * image + 0.5 * tint).round().astype(np.uint8)


def plot_side_by_side(
    columns: Mapping[str, Sequence[np.ndarray]],
    path: str | Path,
    title: str = "",
    heat_label: str = "",
    captions: Sequence[str] = (),
) -> None:
    """A row per image and a titled column per view. `heat_label` adds the heat maps' scale."""
    first = next(iter(columns.values()))
    shapes = [image.shape[0] / image.shape[1] for image in first]
    with chart(path, 4.5 * len(columns) + bool(heat_label), 4.5 * sum(shapes) + 0.9) as figure:
        grid = figure.subplots(len(first), len(columns), squeeze=False, height_ratios=shapes)
        for panels, (name, images) in zip(grid.T, columns.items(), strict=True):
            panels[0].set_title(name, size=14)
            for axes, image in zip(panels, images, strict=True):
                axes.imshow(image)
                axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, caption in zip(grid[:, 0], captions, strict=False):
            axes.set_ylabel(caption, size=14)
        if heat_label:
            scale = ScalarMappable(cmap=_HEAT_COLOURS)
            figure.colorbar(scale, ax=grid, label=heat_label, shrink=0.4)
        add_caption(figure, title)
