"""From one image's dense predictions to its detections: thresholds, NMS and the cap."""

from collections.abc import Mapping

import numpy as np

from mmrs.geometry.boxes import Boxes
from mmrs.geometry.objects import Objects

# The cap on boxes per image is for the long tail of doubtful ones. It never drops a box this sure:
# one tile of a car park may hold more cars than any training image did.
ALWAYS_KEPT = 0.25
# Rotated boxes of neighbours hardly overlap, and two views of a thin object may overlap little.
ROTATED_IOU = 0.3
OTHER_CLASS_IOU = 0.7  # from which boxes of two classes show one object
_MOST_SURE = 30_000  # a broken model is sure of everything, and NMS is quadratic


def select(boxes: Boxes, scores: np.ndarray, test_cfg: Mapping) -> Objects:
    """Detections, best first, given (N, classes) scores.

    Args:
        test_cfg: `score_thr`, `max_per_img`, `nms_pre` (candidates considered), `multi_label`
            (whether a box may be reported under several classes) and `nms` (its
            `iou_threshold`, or None for a head that needs no suppression).
    """
    passes = scores > test_cfg["score_thr"]
    if not test_cfg["multi_label"]:
        passes &= np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    places = np.flatnonzero(passes)
    passed, nms = scores.ravel()[places], test_cfg["nms"]
    limit = max(test_cfg["max_per_img"], min(int((passed >= ALWAYS_KEPT).sum()), _MOST_SURE))
    best = _best(passed, max(test_cfg["nms_pre"], limit) if nms else limit)
    rows, labels = np.divmod(places[best], scores.shape[1])
    found = Objects.of(boxes[rows], labels, passed[best])
    if nms and len(found):
        iou = (
            nms.get("rotated_iou_threshold", ROTATED_IOU)
            if boxes.is_rotated
            else nms["iou_threshold"]
        )
        found = found[_survivors(found, iou, limit)]
    # A head that predicts distances can turn a box inside out, which a map would set right.
    return capped(found[found.boxes.sides.min(1) >= 0], test_cfg["max_per_img"])


def capped(found: Objects, cap: int) -> Objects:
    return found[: max(cap, int((found.scores >= ALWAYS_KEPT).sum()))]


def one_class_each(found: Objects) -> np.ndarray:
    """Indices that keep an object only under its likeliest class, as a count needs."""
    order = np.argsort(-found.scores, kind="stable")
    if len(np.unique(found.labels)) < 2:
        return order
    return order[found.boxes[order].suppress(OTHER_CLASS_IOU)]


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """Indices of the highest, in order. A young model passes a million, too many to sort."""
    least = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    rivals = np.flatnonzero(scores >= least)
    return rivals[np.argsort(-scores[rivals], kind="stable")[:count]]


def _survivors(found: Objects, iou: float, limit: int) -> np.ndarray:
    """Indices that NMS within each class keeps, of boxes sorted best first; `limit` are enough."""
    prefix = 3 * limit  # only a better box suppresses another, so a prefix decides for itself
    while True:
        labels = found.labels[:prefix]
        classes = (np.flatnonzero(labels == label) for label in np.unique(labels))
        kept = np.sort(np.concatenate([own[found.boxes[own].suppress(iou)] for own in classes]))
        if len(kept) >= limit or prefix >= len(found):
            return kept
        prefix *= 4
