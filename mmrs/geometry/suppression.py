"""Greedy NMS of upright boxes, which in a crowd compares only neighbours."""

import cv2
import numpy as np

# OpenCV compares each box with every survivor. That is faster for few boxes, or heaped ones.
_LEAST_BOXES, _MOST_SHARE_OF_PAIRS = 300, 0.03
_MOST_PAIRS = 2**23  # about 250 MB


def survivors(boxes: np.ndarray, iou: float) -> np.ndarray:
    """Indices of the (N, 4) xyxy boxes that no earlier survivor overlaps by more than `iou`."""
    sides = boxes[:, 2:] - boxes[:, :2]
    if len(boxes) >= _LEAST_BOXES and (sides > 1e-6).all() and np.isfinite(sides).all():
        # IoU is at most the shared part of either width, so rivals' left edges are this close.
        order = np.argsort(boxes[:, 0])
        lefts = boxes[order, 0]
        ends = np.searchsorted(lefts, lefts + sides[order, 0] * (1.001 - iou), "right")
        counts = (ends - np.arange(1, len(boxes) + 1)).clip(min=0)
        if counts.sum() <= min(_MOST_SHARE_OF_PAIRS * len(boxes) ** 2, _MOST_PAIRS):
            first, second = _overlapping(boxes[order], counts, iou)
            return _greedy(len(boxes), order[first], order[second])
    ranks = np.arange(len(boxes), 0, -1, dtype=np.float32)
    return np.asarray(cv2.dnn.NMSBoxes(np.hstack([boxes[:, :2], sides]), ranks, 0, iou), np.int64)


def _overlapping(boxes: np.ndarray, counts: np.ndarray, iou: float) -> tuple[np.ndarray, ...]:
    """The pairs that overlap by more than `iou`, of each box and the `counts` that follow it."""
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    starts = np.cumsum(counts) - counts
    second = np.arange(counts.sum()) + np.repeat(np.arange(1, len(boxes) + 1) - starts, counts)
    reach = (y2 - y1) * (1.001 - iou) / max(iou, 1e-9)
    gaps = np.abs(y1[second] - np.repeat(y1, counts))
    near = np.flatnonzero(gaps <= np.repeat(reach, counts))
    first, second = np.searchsorted(starts, near, "right") - 1, second[near]

    width = np.minimum(x2[first], x2[second]) - x1[second]
    height = np.minimum(y2[first], y2[second]) - np.maximum(y1[first], y1[second])
    shared, areas = width.clip(min=0) * height.clip(min=0), (x2 - x1) * (y2 - y1)
    distance = 1 - shared / (areas[first] + areas[second] - shared)
    is_over = 1 - distance.astype(np.float32) > np.float32(iou)  # rounded as OpenCV rounds it
    return first[is_over], second[is_over]


def _greedy(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In rounds: a box with no better rival left survives, and its own rivals go."""
    better, worse = np.minimum(first, second), np.maximum(first, second)
    is_kept = np.ones(count, bool)
    while len(better):
        is_threatened = np.zeros(count, bool)
        is_threatened[worse] = True
        is_kept[worse[~is_threatened[better]]] = False
        is_open = is_kept[better] & is_kept[worse]
        better, worse = better[is_open], worse[is_open]
    return np.flatnonzero(is_kept)
