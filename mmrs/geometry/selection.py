"""From one image's dense predictions to its detections: thresholds, NMS and the cap."""

from collections.abc import Callable, Mapping

import numpy as np

from mmrs.geometry.boxes import Boxes
from mmrs.geometry.objects import Objects

# The cap on boxes per image is for the long tail of doubtful ones. It never drops a box this sure:
# one tile of a car park may hold more cars than any training image did.
ALWAYS_KEPT = 0.25
# Rotated boxes of neighbours hardly overlap, and two views of a thin object may overlap little.
ROTATED_IOU = 0.3
OTHER_CLASS_IOU = 0.7  # from which boxes of two classes show one object
_OF_ANY_NMS = ("type", "iou_threshold", "rotated_iou_threshold", "class_agnostic", "vote_iou")
NMS_SETTINGS = {"nms": _OF_ANY_NMS, "soft_nms": (*_OF_ANY_NMS, "method", "sigma", "min_score")}
_MOST_VOTERS = 1000  # the best candidates, since every pair is compared
_MOST_FAINT, _FAINT_IOU = 5000, 0.5
_MOST_SURE = 30_000  # a broken model is sure of everything, and NMS is quadratic


def select(boxes: Boxes, scores: np.ndarray, test_cfg: Mapping) -> Objects:
    """Detections, best first, given (N, classes) scores.

    Args:
        test_cfg: `score_thr`, `max_per_img`, `nms_pre` (candidates considered), `multi_label`
            (whether a box may be reported under several classes), `min_bbox_size` and `nms` (as
            `suppressed` takes it, or None for a head that needs no suppression).
    """
    passes = scores > test_cfg["score_thr"]
    if not test_cfg.get("multi_label"):
        passes &= np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    places = np.flatnonzero(passes)
    passed, nms = scores.ravel()[places], test_cfg["nms"]
    limit = max(test_cfg["max_per_img"], min(int((passed >= ALWAYS_KEPT).sum()), _MOST_SURE))
    best = _best(passed, max(test_cfg["nms_pre"], limit) if nms else limit)
    rows, labels = np.divmod(places[best], scores.shape[1])
    found = Objects.of(boxes[rows], labels, passed[best])
    if nms and len(found):
        found = suppressed(found, nms, limit, test_cfg["score_thr"])
    # A head that predicts distances can turn a box inside out, which a map would set right.
    is_sound = found.boxes.sides.min(1) >= max(test_cfg.get("min_bbox_size", 0), 0)
    return capped(found[is_sound], test_cfg["max_per_img"])


def suppressed(found: Objects, nms: Mapping, limit: int, score_thr: float) -> Objects:
    """What NMS leaves of boxes sorted best first; `limit` are enough.

    `nms` has mmcv's settings, as `NMS_SETTINGS` lists them, and with mmcv's defaults. `vote_iou`
    turns on box voting.
    """
    iou = nms.get("iou_threshold", 0.3)
    if found.boxes.is_rotated:
        iou = nms.get("rotated_iou_threshold", ROTATED_IOU)
    groups = np.zeros_like(found.labels) if nms.get("class_agnostic") else found.labels

    def decay(overlaps: np.ndarray) -> np.ndarray:
        if nms.get("method") == "gaussian":
            return np.exp(-(overlaps**2) / nms.get("sigma", 0.5))
        return np.where(overlaps >= iou, 1 - overlaps, 1)

    if nms.get("type") == "soft_nms":
        kept = _softened(found, groups, decay, limit, max(nms.get("min_score", 1e-3), score_thr))
    else:
        kept = found[_survivors(found.boxes, groups, iou, limit)]
    return _voted(kept, found[:_MOST_VOTERS], nms["vote_iou"]) if nms.get("vote_iou") else kept


def low_confidence(boxes: Boxes, scores: np.ndarray, least: float, below: np.ndarray) -> Objects:
    """Return the objects that score from `least` up to their class's threshold, marked ignored.

    They only show where objects may have been missed, so one quick NMS serves all classes.
    """
    labels, best = scores.argmax(1), scores.max(1)
    rows = _best(best, _MOST_FAINT)
    rows = rows[best[rows] > least]
    rows = rows[boxes[rows].suppress(ROTATED_IOU if boxes.is_rotated else _FAINT_IOU)]
    rows = rows[best[rows] <= below[labels[rows]]]
    return Objects.of(boxes[rows], labels[rows], best[rows], ignored=True)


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


def _survivors(boxes: Boxes, groups: np.ndarray, iou: float, limit: int) -> np.ndarray:
    prefix = 3 * limit  # only a better box suppresses another, so a prefix decides for itself
    while True:
        members = (np.flatnonzero(groups[:prefix] == each) for each in np.unique(groups[:prefix]))
        kept = np.sort(np.concatenate([own[boxes[own].suppress(iou)] for own in members]))
        if len(kept) >= limit or prefix >= len(boxes):
            return kept
        prefix *= 4


def _voted(kept: Objects, voters: Objects, iou: float) -> Objects:
    """Box voting (Gidaris and Komodakis, 2015): a box is the mean, by score, of those like it."""
    leaders = kept[: int((kept.scores >= voters.scores[-1]).sum())][: len(voters)]
    with np.errstate(invalid="ignore"):  # two boxes may have no area
        agree = leaders.boxes.overlap(voters.boxes) > iou
    agree &= leaders.labels[:, None] == voters.labels
    values, weights = kept.boxes.values.copy(), voters.scores.astype(np.float64)
    for row in np.flatnonzero(agree.sum(1) > 1).tolist():
        (values[row],) = voters.boxes[agree[row]].fused(weights[agree[row]]).values
    return kept.with_boxes(Boxes.of(values))


def _softened(
    found: Objects,
    groups: np.ndarray,
    decay: Callable[[np.ndarray], np.ndarray],
    limit: int,
    least: float,
) -> Objects:
    """Soft-NMS (Bodla et al., 2017): the best box lowers its neighbours' scores, in turn."""
    waiting, scores = found.scores.astype(np.float64), []
    kept: list[int] = []
    while len(kept) < limit and waiting[best := int(waiting.argmax())] > least:
        kept.append(best)
        scores.append(waiting[best])
        waiting[best] = 0
        rivals = np.flatnonzero((groups == groups[best]) & (waiting > least))
        with np.errstate(invalid="ignore"):  # two boxes may have no area
            (overlaps,) = found.boxes[best : best + 1].overlap(found.boxes[rivals])
        waiting[rivals] *= decay(np.nan_to_num(overlaps))
    return Objects.of(found.boxes[np.array(kept, int)], found.labels[kept], scores)
