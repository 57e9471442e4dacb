"""From examples to a head with its thresholds, and what it finds where it did not learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmrs.geometry import Objects
from mmrs.geometry.selection import select
from mmrs.models.heatmap import USUAL_THRESHOLD, nms_iou
from mmrs.quick.examples import SYMMETRIES, Example, Rows, sample_rows
from mmrs.quick.features import Maps, Network
from mmrs.quick.fitting import FOLDS, fit_heads
from mmrs.quick.head import Head
from mmrs.quick.scoring import Hits, pair_by_centres

_LEAST_SCORE, _MOST_IN_A_TILE = 0.05, 3000
# What bounds time and memory, in input pixels: examples are seen in fewer symmetries as they grow
# past the first, and only the second's worth are scored.
_VARIED_PIXELS, _SCORED_PIXELS = 10e6, 4e6
_MOST_ROWS = 90_000  # of 2.8 kB
_EVERY_HEAD = -1  # the fold of an example that none leaves out


@dataclass(frozen=True)
class Learned:
    head: Head
    test_cfg: dict[str, Any]  # as a card has it
    thresholds: np.ndarray  # by class
    left_out: dict[Example, Objects]  # each as found by a head that did not learn it, at any score

    def detect(self, maps: Maps) -> Objects:
        return self.passing(select(*self.head.peaks(maps), self.test_cfg))

    def passing(self, found: Objects) -> Objects:
        return found[found.scores > self.thresholds[found.labels]]

    def hits(self, label: int) -> Hits:
        """Return how the heads did on a class, in the examples that they left out."""
        return Hits.joined([checked_hits(*pair, label) for pair in self.left_out.items()])


def checked_hits(example: Example, found: Objects, label: int) -> Hits:
    """Score one class. A detection off the checked ground is neither right nor wrong."""
    found, truth = (each[each.labels == label] for each in (found, example.objects))
    is_hit = pair_by_centres(found, truth) >= 0
    counts = is_hit | (
        example.is_checked_at(found.boxes.centres) & (label not in example.unlabelled)
    )
    return Hits(found.scores[counts], is_hit[counts], len(truth))


class Learner:
    """It keeps each example's features, so learning again costs only the new ones and the fit."""

    def __init__(self, network: Network, classes: int, seed: int = 0) -> None:
        self.network, self.classes, self.rng = network, classes, np.random.default_rng(seed)
        self._rows: dict[Example, Rows] = {}
        self._maps: dict[Example, Maps] = {}

    def learn(self, examples: Sequence[Example]) -> Learned | None:
        """Return None if they show no object. The last ones are those that are scored."""
        self._study(examples)
        if not any((rows.scores > USUAL_THRESHOLD).any() for rows in self._rows.values()):
            return None
        folds = dict(zip(examples, _assign_folds(examples, self.classes).tolist(), strict=True))
        rows = Rows(*map(np.concatenate, zip(*self._rows.values(), strict=True)))
        lengths = [len(each.scores) for each in self._rows.values()]
        heads = fit_heads(rows, np.repeat([folds[each] for each in self._rows], lengths), self.rng)
        iou = nms_iou(example.objects.boxes for example in examples)
        test_cfg = {
            "multi_label": False,
            "nms_pre": 10 * _MOST_IN_A_TILE,
            "nms": {"type": "nms", "iou_threshold": iou, "class_agnostic": True},
            "score_thr": _LEAST_SCORE,
            "max_per_img": _MOST_IN_A_TILE,
        }
        left_out = {}
        for example, maps in self._maps.items():
            if folds[example] != _EVERY_HEAD:
                boxes, scores = heads[folds[example]].peaks(maps)
                left_out[example] = select(boxes, scores, test_cfg)
        learned = Learned(Head.mean_of(heads), test_cfg, np.zeros(0), left_out)
        thresholds = [learned.hits(label).best_threshold() for label in range(self.classes)]
        return replace(learned, thresholds=np.array(thresholds))

    def _study(self, examples: Sequence[Example]) -> None:
        pixels = np.array([example.is_checked.size for example in examples])
        has_objects = np.array([len(example.objects) > 0 for example in examples], bool)
        views = int(np.clip(_VARIED_PIXELS // max(pixels[has_objects].sum(), 1), 1, SYMMETRIES))
        is_scored = pixels[::-1].cumsum()[::-1] - pixels < _SCORED_PIXELS
        scored = {example for example, is_so in zip(examples, is_scored, strict=True) if is_so}
        self._maps = {key: maps for key, maps in self._maps.items() if key in scored}
        self._rows = {key: self._rows[key] for key in examples if key in self._rows}
        for example in (example for example in examples if example not in self._rows):
            maps = self.network.maps(example.pixels)
            if example in scored:
                self._maps[example] = maps
            parts = [sample_rows(example, maps, self.classes, self.rng)]
            others = (views if len(example.objects) else min(views, 2)) - 1
            for symmetry in self.rng.permutation(range(1, SYMMETRIES))[:others].tolist():
                view = example.varied(symmetry, self.rng)
                parts.append(
                    sample_rows(view, self.network.maps(view.pixels), self.classes, self.rng)
                )
            self._rows[example] = Rows(*map(np.concatenate, zip(*parts, strict=True)))
            self._thin_rows()

    def _thin_rows(self) -> None:
        """Past the limit, cut the examples with most rows down to a common length."""
        lengths = [len(rows.scores) for rows in self._rows.values()]
        if sum(lengths) > _MOST_ROWS:
            most = int(0.75 * _MOST_ROWS / len(lengths))
            for example, length in zip(self._rows, lengths, strict=True):
                if length > most:
                    self._rows[example] = self._rows[example].taken(
                        self.rng.permutation(length)[:most]
                    )


def _assign_folds(examples: Sequence[Example], classes: int) -> np.ndarray:
    """Share out each class's objects. A head that lacked most of a class would spoil the mean."""
    counts = np.array([np.bincount(each.objects.labels, minlength=classes) for each in examples])
    shares = counts / np.maximum(counts.sum(0), 1)
    folds, held = np.arange(len(examples)) % FOLDS, np.zeros((FOLDS, classes))
    for index in np.argsort(-shares.max(1), kind="stable")[: counts.any(1).sum()]:
        folds[index] = (
            (held @ shares[index]).argmin() if shares[index].max() <= 0.5 else _EVERY_HEAD
        )
        if folds[index] != _EVERY_HEAD:
            held[folds[index]] += shares[index]
    return folds
