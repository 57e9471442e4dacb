"""How far counts are from the labels, on scenes that had no part in choosing their threshold."""

from typing import Any

import numpy as np

from mmrs.evaluation.errors import ON_A_CROWD, outcomes
from mmrs.evaluation.matching import ClassMatches, Matcher
from mmrs.evaluation.metric import AT_50
from mmrs.evaluation.thresholds import balancing

FOLDS = 10
SPREAD = (0.05, 0.95)  # quantiles of the scenes' errors, each weighted by its labels


def with_count_errors(
    scores: dict[str, Any],
    matcher: Matcher,
    counted: Matcher,
    scene: np.ndarray,
    is_new: np.ndarray,
) -> dict[str, Any]:
    """Return `scores` with each class's count, its error and that error's spread over scenes.

    Args:
        matcher: Of all detections.
        counted: Of those that the model's own thresholds keep.
        scene: For each of the labels' images, the number of its scene.
        is_new: For each, whether the model and its thresholds have not met it. If none is, each
            scene is counted at thresholds that are chosen on the others.
    """
    truth = matcher.labels
    is_new = ~np.isin(scene, scene[~is_new])
    shape = scene.max() + 1, len(truth.classes)
    labels, counts = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    np.add.at(labels, (scene[truth.image[~truth.crowd]], truth.label[~truth.crowd]), 1)
    if is_new.any():
        for own, (found, _, kind, _) in zip(scene, outcomes(counted), strict=True):
            np.add.at(counts[own], found.label[kind != ON_A_CROWD], 1)
        is_used = np.isin(np.arange(len(labels)), scene[is_new])
    else:
        is_used = _count_crosswise(matcher, scene, counts)
    rows = {
        name: {**row, **_errors(counts[is_used, label], labels[is_used, label], bool(is_new.any()))}
        for label, (name, row) in enumerate(scores["per_class"].items())
    }
    how = "model" if is_new.any() else "other_scenes"
    return scores | {"per_class": rows, "counted_at": how, "counted_scenes": int(is_used.sum())}


def _count_crosswise(matcher: Matcher, scene: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Fill `counts` by cross-validation, and return the scenes for which that could be done."""
    classes, once = matcher.labels.classes, matcher.as_counted()
    matches, fold_of = once.matches(AT_50), np.arange(len(counts)) % FOLDS
    thresholds = np.full(counts.shape, np.inf)
    for fold in np.unique(fold_of):
        is_other = fold_of[scene] != fold
        if chosen := balancing({n: _among(m, is_other) for n, m in matches.items()}, classes):
            thresholds[fold_of == fold] = [chosen[name] for name in classes]
    for own, (found, _, kind, _) in zip(scene, outcomes(once), strict=True):
        is_kept = (found.score > thresholds[own, found.label]) & (kind != ON_A_CROWD)
        np.add.at(counts[own], found.label[is_kept], 1)
    return np.isfinite(thresholds[:, 0])


def _among(matches: ClassMatches, images: np.ndarray) -> ClassMatches:
    rows = images[matches.image]
    return ClassMatches(
        matches.score[rows], matches.image[rows], matches.hit[rows], matches.objects * images
    )


def _errors(counts: np.ndarray, labels: np.ndarray, has_total: bool) -> dict[str, Any]:
    """Return one class's figures, given its scenes'. One scene alone has no spread, so no error.

    Cross-validation has no total: the scenes' errors cancel, however poor the model.
    """
    row: dict[str, Any] = {"counted": int(counts.sum()) if has_total else None}
    row |= {"counted_labels": int(labels.sum()), "count_error": None, "count_spread": None}
    if np.count_nonzero(labels) > 1:
        errors = np.repeat(counts / np.maximum(labels, 1) - 1, labels)
        row["count_spread"] = np.quantile(errors, SPREAD, method="inverted_cdf").tolist()
        row["count_error"] = float(counts.sum() / labels.sum() - 1) if has_total else None
    return row
