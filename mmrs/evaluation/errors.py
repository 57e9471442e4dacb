"""What kind of mistake each wrong detection is, and how much AP50 each kind costs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmrs.evaluation.columns import Found, LabelColumns
from mmrs.evaluation.matching import Matcher, interpolated
from mmrs.evaluation.protocols import IOU_THRESHOLDS
from mmrs.evaluation.verdicts import overlapping_pairs, targets

# In the order in which they are put right.
RIGHT, POOR_BOX, WRONG_CLASS, BACKGROUND, ON_A_CROWD = range(5)
CAUSES = ("poor_boxes", "wrong_class", "background", "misses")
_MATCH, _TOUCH = IOU_THRESHOLDS[0], 0.1
_LEAST_LOST, _FEWEST_UNLABELLED = 0.2, 5  # of AP50, and of detections, to doubt the labels
_LEAST_SURE = 0.25  # a weak model's hits are lost among false alarms too, but at lower scores


class Outcomes(NamedTuple):
    """One image at IoU 0.5. `target` is the label that a detection hit or was aimed at, or -1."""

    found: Found
    objects: np.ndarray  # its rows of the labels
    kind: np.ndarray
    target: np.ndarray

    def missed(self, truth: LabelColumns, is_kept: np.ndarray) -> np.ndarray:
        hit = self.target[is_kept & (self.kind == RIGHT)]
        return np.setdiff1d(self.objects[~truth.crowd[self.objects]], hit)


def outcomes(matcher: Matcher) -> Iterator[Outcomes]:
    """Yield the outcomes in each of the labels' images in turn."""
    truth = matcher.labels
    for found, objects in matcher.by_image():
        kind = np.full(len(found.score), BACKGROUND, np.int8)
        target = np.full(len(kind), -1)
        rows, labels, iou = pairs = overlapping_pairs(found.boxes, truth, objects, _TOUCH)
        is_alike, is_crowd = found.label[rows] == truth.label[labels], truth.crowd[labels]
        matches = iou >= _MATCH
        # A later entry replaces an earlier one: a better fit, and then its own class.
        order = np.lexsort((iou, is_alike, matches))
        order = order[~is_crowd[order]]
        order = order[len(order) - 1 - np.unique(rows[order][::-1], return_index=True)[1]]
        kind[rows[order]] = np.where(is_alike[order], POOR_BOX, WRONG_CLASS)
        target[rows[order]] = labels[order]

        taken = targets(found.score, truth, pairs.take(is_alike & matches), matcher.protocol)
        matched = np.flatnonzero(taken >= 0)
        kind[matched] = np.where(truth.crowd[taken[matched]], ON_A_CROWD, RIGHT)
        target[matched] = taken[matched]
        yield Outcomes(found, objects, kind, target)


class Breakdown:
    """Each class's detections, with the repair that removes each or makes it a hit."""

    def __init__(self, matcher: Matcher) -> None:
        truth = self.truth = matcher.labels
        self._points = matcher.protocol.recall_points
        parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in truth.classes]
        is_found = np.zeros(len(truth.label), bool)
        for found, _, kind, target in outcomes(matcher):
            is_found[target[kind == RIGHT]] = True
            score, label, code = found.score, found.label, kind.copy()
            for step in (POOR_BOX, WRONG_CLASS):
                rows = np.flatnonzero(kind == step)
                rows = rows[~is_found[target[rows]]]
                rows = rows[np.argsort(-found.score[rows], kind="stable")]
                rows = rows[np.unique(target[rows], return_index=True)[1]]
                is_found[target[rows]] = True
                # The surest one on a label that is not yet found returns, as a hit, at this step.
                score = np.append(score, found.score[rows])
                label = np.append(label, truth.label[target[rows]])
                code = np.append(code, np.full(len(rows), -step, np.int8))
            for own in np.unique(label).tolist():
                rows = np.flatnonzero((label == own) & (code != ON_A_CROWD))
                parts[own].append((score[rows], code[rows]))
        self._parts = parts

    def _of_class(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        parts = self._parts[label] or [(np.zeros(0), np.zeros(0, np.int8))]
        scores, codes = map(np.concatenate, zip(*parts, strict=True))
        return scores, codes

    def _labelled(self, label: int) -> int:
        return int(((self.truth.label == label) & ~self.truth.crowd).sum())

    def lost(self, label: int) -> dict[str, float] | None:
        """The AP50 that each cause costs a class. Together they are 1 less its AP50."""
        if not (labelled := self._labelled(label)):
            return None
        scores, codes = self._of_class(label)
        codes, reached = codes[np.argsort(-scores, kind="stable")], []
        for step in (RIGHT, POOR_BOX, WRONG_CLASS, BACKGROUND):
            is_hit = (codes <= RIGHT) & (codes >= -step)
            ranks = np.flatnonzero(is_hit[is_hit | (codes > step)])
            reached.append(
                interpolated(ranks - np.arange(len(ranks)), labelled, self._points).mean()
            )
        return dict(zip(CAUSES, np.diff([*reached, 1.0]).tolist(), strict=True))

    def count(self, label: int, threshold: float) -> int:
        scores, codes = self._of_class(label)
        return int(((codes >= RIGHT) & (scores >= threshold)).sum())

    def unlabelled(self, label: int, lost: dict[str, float] | None) -> dict[str, float] | None:
        """Return how many sure detections lie on no label, if labels seem to be missing.

        A sure one scores as the better half of the hits do, and they must be as many. `lost` is
        the class's, from `lost`.
        """
        if not lost or lost["background"] < max(_LEAST_LOST, *lost.values()):
            return None
        scores, codes = self._of_class(label)
        if not len(hits := scores[codes == RIGHT]):
            return None
        sure = max(float(np.median(hits)), _LEAST_SURE)
        strays = int(((codes == BACKGROUND) & (scores >= sure)).sum())
        is_often = strays >= max(_FEWEST_UNLABELLED, len(hits) / 2)
        return {"detections": strays, "score_thr": sure} if is_often else None
