"""Test-time augmentation: detecting in all eight flips and quarter turns of an image."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from mmrs.geometry import Boxes, Objects, scaling, translation
from mmrs.geometry.selection import capped
from mmrs.inference.backends import Backend
from mmrs.inference.merging import same_class_iou


def detect_in_symmetries(backend: Backend, images: np.ndarray, score_thr: float) -> list[Objects]:
    """The fused detections of each of (B, H, W, 3) images. The threshold is for the mean score."""
    (height, width), test_cfg = images.shape[1:3], backend.card.test_cfg
    views = []
    for transposed, across, down in product((False, True), (1, -1), (1, -1)):
        pixels = (images.swapaxes(1, 2) if transposed else images)[:, ::down, ::across]
        rows, columns = pixels.shape[1:3]
        back = translation(columns * (across < 0), rows * (down < 0)) @ scaling(across, down)
        back = back[[1, 0, 2]] if transposed else back
        # A view that is under the threshold still counts towards the mean.
        found = backend(np.ascontiguousarray(pixels), min(score_thr, test_cfg["score_thr"]))
        views.append([each.mapped(back).inside(width, height) for each in found])
    fused = map(fuse_views, zip(*views, strict=True))
    return [capped(each[each.scores > score_thr], test_cfg["max_per_img"]) for each in fused]


def fuse_views(views: Sequence[Objects]) -> Objects:
    """Merge each object's boxes, at most one a view, so that close neighbours stay apart.

    The box is their mean by score. The score is the mean over all views, those that missed too.
    """
    found = Objects.concatenate(views)
    view_of = np.repeat(np.arange(len(views)), [len(view) for view in views])
    order = np.argsort(-found.scores, kind="stable")
    boxes, scores, labels = [], [], []
    for label in np.unique(found.labels):
        free = order[found.labels[order] == label]
        while len(free):
            (overlaps,) = found.boxes[free[:1]].overlap(found.boxes[free])
            near = np.flatnonzero(overlaps >= same_class_iou(found.boxes))
            taken = near[np.unique(view_of[free[near]], return_index=True)[1]]
            weights = found.scores[free[taken]].astype(np.float64)
            boxes.append(found.boxes[free[taken]].fused(weights))
            scores.append(weights.sum() / len(views))
            labels.append(label)
            free = np.delete(free, taken)
    return Objects.of(Boxes.concatenate(boxes), labels, scores).best_first()
