"""AP on test sets redrawn with replacement, which tells a gain from the luck of the test images."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from mmrs.evaluation.matching import ClassMatches, Matcher
from mmrs.evaluation.protocols import IOU_THRESHOLDS

RESAMPLES = 1000
_CELLS_AT_ONCE = 2**22


def draw_images(images: int, resamples: int = RESAMPLES) -> np.ndarray:
    """How often each image is drawn, as (images, resamples).

    The draws depend on nothing else, which pairs all detectors that are scored on one test set.
    """
    # Unlike a Generator's, this stream is the same in every version of NumPy.
    random = np.random.RandomState(0)
    return random.multinomial(images, np.full(images, 1 / images), resamples).T


def resampled_scores(matcher: Matcher, draws: np.ndarray) -> dict[str, np.ndarray]:
    """AP and AP50 for each column of `draws`. Columns that drew no label are left out."""
    levels = matcher.protocol.recall_points
    by_threshold = [
        _mean_ap(matcher.matches(iou), draws, levels) for iou in range(len(IOU_THRESHOLDS))
    ]
    return {"AP": np.mean(by_threshold, axis=0), "AP50": by_threshold[0]}


def paired_interval(
    after: Sequence[Sequence[float]], before: Sequence[Sequence[float]]
) -> tuple[float, float]:
    """The 95% interval of a gain in the mean over seeds, from (seeds, resamples) scores."""
    low, high = np.percentile(np.mean(after, axis=0) - np.mean(before, axis=0), [2.5, 97.5])
    return float(low), float(high)


def widened_for_seeds(
    interval: tuple[float, float], after: Sequence[float], before: Sequence[float]
) -> tuple[float, float]:
    """A gain's interval over test images, made to cover training's own luck too.

    `after` and `before` are each seed's score. Resampling so few would understate their spread, so
    it is Student's interval with a pooled variance, added in quadrature.
    """
    if not (freedom := len(after) + len(before) - 2):
        return interval
    variance = sum(np.var(side) * len(side) for side in (after, before)) / freedom
    margin = stdtrit(freedom, 0.975) * np.sqrt(variance * (1 / len(after) + 1 / len(before)))
    gain, (low, high) = np.mean(after) - np.mean(before), interval
    return float(gain - np.hypot(gain - low, margin)), float(gain + np.hypot(high - gain, margin))


def _mean_ap(
    matches: Mapping[str, ClassMatches], draws: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    total, classes = np.zeros((2, draws.shape[1]))
    for verdicts in matches.values():
        total += _class_ap(verdicts, draws, levels)
        classes += verdicts.objects @ draws > 0
    return total[classes > 0] / classes[classes > 0]


def _class_ap(verdicts: ClassMatches, draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Interpolated AP. Only hits can set it, so the ranking is summed from hit to hit."""
    hits = int(verdicts.hit.sum())
    ap = np.zeros(draws.shape[1])
    if not hits:
        return ap
    next_hit = np.cumsum(verdicts.hit) - verdicts.hit
    since_last_hit = csr_array(
        (np.ones(len(next_hit)), (next_hit, verdicts.image)), shape=(hits + 1, len(draws))
    )[:hits]
    step = max(_CELLS_AT_ONCE // hits, 1)
    for start in range(0, len(ap), step):
        weights = draws[:, start : start + step]
        found = weights[verdicts.image[verdicts.hit]].cumsum(axis=0)
        precision = found / (since_last_hit @ weights).cumsum(axis=0).clip(min=1)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        recall = found / (verdicts.objects @ weights).clip(min=1)
        points = np.diff(np.searchsorted(levels, recall, side="right"), axis=0, prepend=0)
        ap[start : start + step] = (envelope * points).sum(axis=0) / len(levels)
    return ap
