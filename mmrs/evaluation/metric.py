"""AP, and precision and recall at the best F1."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mmrs.evaluation.columns import Results
from mmrs.evaluation.errors import CAUSES, Breakdown
from mmrs.evaluation.matching import ClassMatches, Matcher

AT_50, AT_75 = 0, 5


def score(
    labels: Mapping[str, Any], predictions: Results, protocol: str = "auto"
) -> dict[str, Any]:
    """Score COCO-format results on every image that `labels` lists.

    Figures run from 0 to 1, and are None for a class or a size range that has no label.
    `precision`, `recall` and `f1` are means over classes at IoU 0.5, at the one `score_thr`
    that gives the best mean F1.
    """
    return summarise(Matcher(labels, predictions, protocol))


def summarise(matcher: Matcher) -> dict[str, Any]:
    """Return the scores. They have no count error, since these images choose their threshold."""
    precision = matcher.precision()
    matches = matcher.matches(AT_50)
    threshold = best_threshold(matches)
    at_best = {name: _operating_point(verdicts, threshold) for name, verdicts in matches.items()}
    none = np.zeros(len(matcher.labels.images), np.int64)
    most = np.max([none, *(verdicts.objects for verdicts in matches.values())], axis=0)
    point_keys = ("precision", "recall", "f1")
    breakdown, classes = Breakdown(matcher), range(len(matcher.labels.classes))
    lost = [breakdown.lost(label) for label in classes]
    doubts = (breakdown.unlabelled(label, lost[label]) for label in classes)
    per_class = {
        name: {
            "AP": _mean(precision[:, :, label, 0]),
            "AP50": _mean(precision[AT_50, :, label, 0]),
            **at_best.get(name, dict.fromkeys(point_keys)),
            "labels": int(matches[name].objects.sum()) if name in matches else 0,
            "counted": breakdown.count(label, np.inf if threshold is None else threshold),
            "count_error": None,
            "lost_AP50": lost[label],
        }
        for label, name in enumerate(matcher.labels.classes)
    }
    of_boxes = {"AP75": _mean(precision[AT_75, ..., 0])}
    of_boxes |= {key: _mean(precision[..., n]) for n, key in enumerate(matcher.protocol.sizes, 1)}
    kind = "rotated" if matcher.labels.is_rotated else "upright"
    return {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[AT_50, ..., 0]),
        **(dict.fromkeys(of_boxes) if matcher.labels.are_points else of_boxes),
        **{key: _mean(np.array([point[key] for point in at_best.values()])) for key in point_keys},
        "score_thr": threshold,
        "counted_at": "score_thr",
        "unlabelled": {n: d for n, d in zip(matcher.labels.classes, doubts, strict=True) if d},
        "lost_AP50": {key: _mean(np.array([own[key] for own in lost if own])) for key in CAUSES},
        "per_class": per_class,
        "protocol": matcher.protocol.name,
        "boxes": "points" if matcher.labels.are_points else kind,
        "max_dets": matcher.protocol.max_dets,
        "images": len(matcher.labels.images),
        "labels": sum(int(verdicts.objects.sum()) for verdicts in matches.values()),
        "detections": int(matcher.detections.counts.sum()),
        "images_over_cap": int((most > (matcher.protocol.max_dets or np.inf)).sum()),
        "notes": _notes(matcher, most),
    }


def best_threshold(matches: Mapping[str, ClassMatches]) -> float | None:
    """The highest threshold, one for all classes, that gives the best mean F1; None with no hit."""
    # F1 rises only at a hit, so only the scores of hits can win.
    scores = [verdicts.score[verdicts.hit] for verdicts in matches.values()]
    candidates = np.unique(np.concatenate(scores or [[]]))[::-1]
    if not candidates.size:
        return None
    total = np.zeros(len(candidates))
    for verdicts in matches.values():
        hits, false_alarms = _counts(verdicts, candidates)
        total += 2 * hits / (hits + false_alarms + verdicts.objects.sum())
    return float(candidates[total.argmax()])


def _counts(verdicts: ClassMatches, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hits and false alarms that score at least each threshold."""
    hits, false_alarms = (
        np.searchsorted(-verdicts.score[kind], -thresholds, side="right")
        for kind in (verdicts.hit, ~verdicts.hit)
    )
    return hits, false_alarms


def _operating_point(verdicts: ClassMatches, threshold: float | None) -> dict[str, float]:
    hits, false_alarms = (
        int(n[0]) for n in _counts(verdicts, np.array([np.inf if threshold is None else threshold]))
    )
    objects = int(verdicts.objects.sum())
    return {
        "precision": hits / max(hits + false_alarms, 1),
        "recall": hits / objects,
        "f1": 2 * hits / (hits + false_alarms + objects),
    }


def _mean(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else None


def _notes(matcher: Matcher, most: np.ndarray) -> list[str]:
    """`most` is each image's largest number of labels of one class."""
    notes = [] if most.any() else ["These images have no labels, so nothing can be scored."]
    if matcher.found_rotated and not matcher.labels.is_rotated:
        notes.append("The labels are upright, so the rotated detections count as their envelopes.")
    cap, images = matcher.protocol.max_dets, len(matcher.labels.images)
    if crowded := int((most > (cap or np.inf)).sum()):
        notes.append(
            f"The labels exceed the cap of {cap} detections per class in {crowded} of {images} "
            f"images (up to {most.max()} objects), so even a perfect detector scores below 1. "
            "The protocol 'auto' fits the cap to the labels."
        )
    if silent := int(((most > 0) & (matcher.detections.counts == 0)).sum()):
        notes.append(
            f"{silent} of {images} images have labels but no detection, and count as missed."
        )
    return notes
