"""Thresholding and NMS without torch, by the rules that validation uses."""

from collections.abc import Mapping

import cv2
import numpy as np

DEFAULT_SCORE_THR = 0.25
# The cap on boxes per image is for the long tail of doubtful ones. It never drops a box this sure:
# one tile of a car park may hold more cars than any training image did.
ALWAYS_KEPT = DEFAULT_SCORE_THR

Selected = tuple[np.ndarray, np.ndarray, np.ndarray]  # boxes, scores, labels


def select(boxes: np.ndarray, scores: np.ndarray, test_cfg: Mapping) -> Selected:
    """One image's detections, best first, from boxes (N, 4) and scores (N, classes)."""
    rows, labels = np.nonzero(scores > test_cfg["score_thr"])
    if not test_cfg["multi_label"]:
        is_best = labels == scores[rows].argmax(axis=1)
        rows, labels = rows[is_best], labels[is_best]
    passed = scores[rows, labels]
    limit = max(test_cfg["max_per_img"], int((passed >= ALWAYS_KEPT).sum()))
    nms = test_cfg["nms"]
    order = np.argsort(-passed, kind="stable")[: max(test_cfg["nms_pre"], limit) if nms else limit]
    boxes, passed, labels = boxes[rows[order]], passed[order], labels[order]
    if nms and len(boxes):
        kept = _survivors(boxes, labels, nms["iou_threshold"], limit)
        boxes, passed, labels = boxes[kept], passed[kept], labels[kept]
    return apply_cap((boxes, passed, labels), test_cfg["max_per_img"])


def apply_cap(selected: Selected, cap: int) -> Selected:
    boxes, scores, labels = selected
    count = max(cap, int((scores >= ALWAYS_KEPT).sum()))
    return boxes[:count], scores[:count], labels[:count]


def _survivors(boxes: np.ndarray, labels: np.ndarray, iou: float, limit: int) -> np.ndarray:
    """Indices that NMS within each class keeps, of boxes sorted best first; `limit` are enough."""
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    ranks = np.arange(len(boxes), 0, -1, dtype=np.float32)
    prefix = 3 * limit  # only a better box suppresses another, so a prefix decides for itself
    while True:
        kept = []
        for label in np.unique(labels[:prefix]):
            members = np.flatnonzero(labels[:prefix] == label)
            kept.append(members[cv2.dnn.NMSBoxes(xywh[members], ranks[members], 0, iou)])
        survivors = np.sort(np.concatenate(kept))
        if len(survivors) >= limit or prefix >= len(boxes):
            return survivors
        prefix *= 4
