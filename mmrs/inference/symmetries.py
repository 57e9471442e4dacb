"""Test-time augmentation: detecting in all eight flips and quarter turns of a square image."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from .backend import Backend
from .detections import DetectBatch, Detections, pairwise_iou
from .selection import Selected, apply_cap

SAME_OBJECT_IOU = 0.5


class SymmetricBackend(Backend):
    """Takes over another backend, and applies its threshold to the mean scores."""

    def __init__(self, backend: Backend) -> None:
        score_thr = backend.test_cfg["score_thr"]
        super().__init__(backend.card, score_thr)
        self.backend, self.is_gpu = backend, backend.is_gpu
        # A view that is under the threshold still counts towards the mean.
        backend.test_cfg["score_thr"] = min(score_thr, self.card.model["test_cfg"]["score_thr"])

    def __call__(self, images: np.ndarray) -> list[Selected]:
        results = []
        for found in detect_in_symmetries(self.backend, images):
            kept = found[found.scores > self.test_cfg["score_thr"]]
            columns = kept.boxes, kept.scores, kept.labels
            results.append(apply_cap(columns, self.test_cfg["max_per_img"]))
        return results


def detect_in_symmetries(detect_batch: DetectBatch, images: np.ndarray) -> list[Detections]:
    """The fused detections of each of (B, S, S, 3) images, best first."""
    side = images.shape[1]
    views = []
    for transposed, mirrored, upturned in product((False, True), repeat=3):
        pixels = images.swapaxes(1, 2) if transposed else images
        pixels = pixels[:, :: -1 if upturned else 1, :: -1 if mirrored else 1]
        view = []
        for boxes, scores, labels in detect_batch(np.ascontiguousarray(pixels)):
            x, y = boxes[:, 0::2], boxes[:, 1::2]
            x, y = side - x[:, ::-1] if mirrored else x, side - y[:, ::-1] if upturned else y
            boxes = np.stack((y, x) if transposed else (x, y), axis=2).clip(0, side)
            view.append(Detections.of(boxes, scores, labels))
        views.append(view)
    return [fuse_views(of_one_image) for of_one_image in zip(*views, strict=True)]


def fuse_views(views: Sequence[Detections]) -> Detections:
    """Merge each object's boxes, at most one a view, so that close neighbours stay apart.

    The box is their mean by score. The score is the mean over all views, those that missed too.
    """
    found = Detections.concatenate(views)
    view_of = np.repeat(np.arange(len(views)), [len(view) for view in views])
    order = np.argsort(-found.scores, kind="stable")
    boxes, scores, labels = [], [], []
    for label in np.unique(found.labels):
        free = order[found.labels[order] == label]
        while len(free):
            overlaps = pairwise_iou(found.boxes[free[:1]], found.boxes[free])[0]
            near = np.flatnonzero(overlaps >= SAME_OBJECT_IOU)
            taken = near[np.unique(view_of[free[near]], return_index=True)[1]]
            weights = found.scores[free[taken]].astype(np.float64)
            boxes.append(weights @ found.boxes[free[taken]] / weights.sum())
            scores.append(weights.sum() / len(views))
            labels.append(label)
            free = np.delete(free, taken)
    fused = Detections.of(np.array(boxes), np.array(scores), np.array(labels))
    return fused[np.argsort(-fused.scores, kind="stable")]
