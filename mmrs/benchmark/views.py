"""What trained models see in the same few test images: detections and heat maps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from mmrs.card import ModelCard
from mmrs.datasets import Record
from mmrs.imagery import PAD_VALUE, letterbox, read_image
from mmrs.imagery.resizing import resize, resize_long_side
from mmrs.models import OneStageDetector
from mmrs.plots.comparison import overlay_heat
from mmrs.plots.detections import draw_boxes

SHOWN_SIDE = 672
# Images are picked by their number of objects, never by how a model does on them.
CROWDING_QUANTILES = (0.5, 0.75, 0.95)


class View(NamedTuple):
    image: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray

    def draw(
        self,
        boxes: np.ndarray,
        labels: np.ndarray,
        classes: Sequence[str],
        scores: np.ndarray | None = None,
    ) -> np.ndarray:
        shown = resize_long_side(self.image, SHOWN_SIDE)
        return draw_boxes(shown, boxes * len(shown) / len(self.image), labels, classes, scores)


def pick_views(records: Sequence[Record], crop_side: int | None) -> list[View]:
    """Whole images or, with `crop_side`, a window around each one's first object."""
    ranked = sorted((r for r in records if len(r.boxes)), key=lambda r: (len(r.boxes), r.name))
    picks = dict.fromkeys(ranked[int(q * len(ranked))] for q in CROWDING_QUANTILES if ranked)
    views = []
    for record in picks:
        bounds = np.array([record.width, record.height])
        size = np.minimum(crop_side or bounds, bounds)
        corner = (record.boxes[0, :2] - size / 2).clip(0, bounds - size).astype(int)
        (x, y), (width, height) = corner.tolist(), size.tolist()
        boxes = record.boxes - np.tile(corner, 2)
        inside = ((boxes[:, 2:] > 0) & (boxes[:, :2] < size)).all(axis=1)
        image = read_image(record.path, (x, y, width, height))
        views.append(View(image, boxes[inside], record.labels[inside]))
    return views


@torch.no_grad()
def look(
    model: OneStageDetector, card: ModelCard, view: View, score_thr: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Pictures of the detections and of the heat map, which mmdet's heads do not give."""
    height, width = view.image.shape[:2]
    image = view.image
    if card.mode == "crop":
        margins = [(0, card.img_scale - height), (0, card.img_scale - width), (0, 0)]
        image = np.pad(image, margins, constant_values=PAD_VALUE)
    square, placed = letterbox(image, card.img_scale)
    inputs = model.data_preprocessor.normalise(torch.from_numpy(square).permute(2, 0, 1)[None])
    (found,) = model.detect(inputs)
    found = found[found.scores >= score_thr]
    boxes = placed.restore(found.bboxes.numpy())
    drawn = view.draw(boxes, found.labels.numpy(), card.classes, found.scores.numpy())
    if not model.can_decode:
        return drawn, None
    heat = confidence_map(model.decode(inputs)[1][0], model.bbox_head.featmap_strides, len(square))
    left, top, right, bottom = placed.apply(np.array([0, 0, width, height]))[0].round().astype(int)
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
