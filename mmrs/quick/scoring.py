"""Scoring detections by their centres, and the threshold that follows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from mmrs.geometry import Objects
from mmrs.models.heatmap import USUAL_THRESHOLD

_THRESHOLDS, _SMOOTHING = np.arange(0.1, 0.905, 0.01), 4  # steps
_USUAL_SPREAD = 0.12  # of the best threshold, among kinds of object
_LEAST_REACH = 3.0  # pixels


class Hits(NamedTuple):
    """Detections' scores and whether each is right, and how many objects there were to find."""

    scores: np.ndarray
    is_hit: np.ndarray
    objects: int

    @classmethod
    def of(cls, found: Objects, truth: Objects) -> "Hits":
        pairs = pair_by_centres(found, truth)
        return cls(found.scores, pairs >= 0, len(truth))

    @classmethod
    def joined(cls, parts: Sequence["Hits"]) -> "Hits":
        scores, is_hit, objects = zip(cls(np.zeros(0), np.zeros(0, bool), 0), *parts, strict=True)
        return cls(np.concatenate(scores), np.concatenate(is_hit), sum(objects))

    def errors(self, threshold: float = 0) -> int:
        """Return the objects that are missed, and those that are false."""
        passed = self.is_hit[self.scores > threshold]
        return int(self.objects + len(passed) - 2 * passed.sum())

    def f1(self, threshold: float = 0) -> float:
        return 1 - self.errors(threshold) / max(self.objects + (self.scores > threshold).sum(), 1)

    def best_threshold(self) -> float:
        """Return the mean of the thresholds, each weighed by its F1 and by how usual it is.

        The peak of F1 on a few plots is mostly chance, and on a plateau may lie at its very edge.
        """
        curve = gaussian_filter1d(list(map(self.f1, _THRESHOLDS)), _SMOOTHING, mode="nearest")
        strangeness = ((_THRESHOLDS - USUAL_THRESHOLD) / _USUAL_SPREAD) ** 2 / 2
        weights = softmax(self.objects**0.5 * curve - strangeness)
        return round(float(weights @ _THRESHOLDS), 3)


def pair_by_centres(found: Objects, truth: Objects) -> np.ndarray:
    """Return each detection's object, or -1: the nearest free one of its class, within its radius.

    Better detections choose first.
    """
    pairs = np.full(len(found), -1)
    reach = np.maximum(np.sqrt(truth.boxes.areas) / 2, _LEAST_REACH)
    gaps = np.linalg.norm(found.boxes.centres[:, None] - truth.boxes.centres, axis=2) / reach
    gaps[found.labels[:, None] != truth.labels] = np.inf
    for row in np.argsort(-found.scores, kind="stable"):
        if gaps[row].min(initial=1) < 1:
            pairs[row] = gaps[row].argmin()
            gaps[:, pairs[row]] = np.inf
    return pairs
