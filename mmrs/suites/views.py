"""What trained models see in the same few test images: detections and heat maps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from mmrs.datasets import Record
from mmrs.datasets.checks.samples import window_around
from mmrs.geometry import Boxes, Objects, scaling
from mmrs.imagery import on_square, resize, resize_long_side
from mmrs.inference import Detector
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.plots.comparison import overlay_heat
from mmrs.plots.detections import draw_boxes

SHOWN_SIDE = 672
# Images are picked by their number of objects, never by how a model does on them.
CROWDING_QUANTILES = (0.5, 0.75, 0.95)


class View(NamedTuple):
    image: np.ndarray
    objects: Objects

    def draw(self, objects: Objects, classes: Sequence[str]) -> np.ndarray:
        shown = resize_long_side(self.image, SHOWN_SIDE)
        zoom = len(shown) / len(self.image)
        return draw_boxes(shown, objects.mapped(scaling(zoom, zoom)), classes)


def pick_views(records: Sequence[Record], crop_side: int | None) -> list[View]:
    """Whole images or, with `crop_side`, a window around each one's first object."""
    ranked = sorted((r for r in records if len(r.boxes)), key=lambda r: (len(r.boxes), r.name))
    picks = dict.fromkeys(ranked[int(q * len(ranked))] for q in CROWDING_QUANTILES if ranked)
    return [View(*window_around(r, 0, crop_side or max(r.width, r.height))) for r in picks]


@torch.no_grad()
def look(
    backend: TorchBackend, view: View, score_thr: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Pictures of the detections and of the heat map, which mmdet's heads do not give."""
    card, (height, width) = backend.card, view.image.shape[:2]
    found = Detector(backend, score_thr=card.test_cfg["score_thr"])(view.image).objects
    drawn = view.draw(found[found.scores >= score_thr], card.classes)
    if not backend.model.can_decode:
        return drawn, None
    is_resized = card.mode == "resize"
    pixels = resize_long_side(view.image, card.img_scale) if is_resized else view.image
    square, placed = on_square(pixels, card.img_scale, width, height, centred=is_resized)
    _, (scores,) = backend.network(torch.from_numpy(square)[None])
    heat = confidence_map(scores, backend.model.bbox_head.featmap_strides, len(square))
    (frame,) = Boxes([0, 0, width, height]).mapped(placed.matrix).envelopes
    left, top, right, bottom = frame.round().astype(int)
    shown = resize_long_side(view.image, SHOWN_SIDE)
    return drawn, overlay_heat(shown, resize(heat[top:bottom, left:right], *shown.shape[1::-1]))


def confidence_map(scores: torch.Tensor, strides: Sequence[int], size: int) -> np.ndarray:
    """The highest score at each input pixel, over classes, anchors and levels.

    `scores` is (N, classes), in order of level, row, column and anchor.
    """
    sides = [-(-size // stride) for stride in strides]
    cells = [side**2 for side in sides]
    levels = scores.reshape(sum(cells), -1).amax(1).split(cells)
    maps = [
        F.interpolate(level.view(1, 1, side, side), (size, size), mode="bilinear")[0, 0]
        for level, side in zip(levels, sides, strict=True)
    ]
    return torch.stack(maps).amax(0).numpy()
