"""The score thresholds that a model predicts with."""

from collections.abc import Mapping, Sequence

import numpy as np

from mmrs.evaluation.matching import ClassMatches, Matcher
from mmrs.evaluation.metric import AT_50

ENOUGH_LABELS = 20  # for a class to have a threshold of its own
ENOUGH_TO_COMPARE = 50  # labels. On fewer, chance decides which of two like models scores better.


def counting_thresholds(matcher: Matcher) -> dict[str, float] | None:
    """For each class, the threshold at which precision equals recall. None if nothing was hit.

    As many objects are then found as were labelled, so counts are unbiased. A class with few
    labels takes the threshold that does this for all classes together.
    """
    return balancing(matcher.as_counted().matches(AT_50), matcher.labels.classes)


def balancing(
    matches: Mapping[str, ClassMatches], classes: Sequence[str]
) -> dict[str, float] | None:
    """Return `counting_thresholds` for these matches."""
    if (pooled := _balance(list(matches.values()))) is None:
        return None
    own = {name: _balance([m]) for name, m in matches.items() if m.objects.sum() >= ENOUGH_LABELS}
    return {name: own.get(name) or pooled for name in classes}


def _balance(classes: Sequence[ClassMatches]) -> float | None:
    hits = np.concatenate([[], *(each.score[each.hit] for each in classes)])
    if not len(hits):
        return None
    labels = sum(int(each.objects.sum()) for each in classes)
    scores = np.concatenate([each.score for each in classes])
    # Going below the weakest hit would add only false alarms.
    return cut_after(scores, min(labels, int((scores >= hits.min()).sum())))


def cut_after(scores: np.ndarray, count: int) -> float:
    """A threshold that `count` of the scores pass, midway by ratio between two of them."""
    ranked = np.sort(scores)[::-1][: count + 1].astype(np.float64)
    return float(np.sqrt(ranked[-2] * ranked[-1]) if len(ranked) > count else ranked[-1] / 2)
