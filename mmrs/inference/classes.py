"""Keeping, renaming and merging a model's classes: the work of `--classes` and `--rename`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmrs.datasets.options import Renaming, as_new_names
from mmrs.datasets.problems import quoted
from mmrs.datasets.renaming import renamed, unknown_classes
from mmrs.errors import UserError
from mmrs.geometry import Objects
from mmrs.geometry.selection import one_class_each
from mmrs.inference.merging import same_class_iou
from mmrs.models.card import ModelCard


class ClassMap:
    """From a model's own classes to those that are reported, which are `names`."""

    def __init__(
        self, card: ModelCard, keep: Sequence[str] | None = None, rename: Renaming | None = None
    ) -> None:
        """`keep` names classes as they are before or after the renaming."""
        own = card.classes
        keep, rename = [keep] if isinstance(keep, str) else keep, as_new_names(rename, "--rename")
        new_of = renamed(own, rename) if rename else {name: name for name in own}
        strangers = [name for name in keep or () if name not in (*own, *new_of.values())]
        if unknown := strangers + unknown_classes(rename, own):
            raise UserError(
                f"The model has no class {unknown[0]!r}, only {', '.join(map(quoted, own))}."
            )
        named = set(keep or ())
        # `--rename "*=thing" --classes thing` does not name a class that must be asked for.
        renamed_to_named = {old for old, new in new_of.items() if old in rename and new in named}
        muted = set(card.optional) - named - renamed_to_named
        self.new_of = {
            old: new
            for old, new in new_of.items()
            if new and old not in muted and (not named or {old, new} & named)
        }
        if not self.new_of:
            raise UserError("--classes and --rename leave the model no class.")
        self.names = tuple(dict.fromkeys(self.new_of.values()))
        index = {old: self.names.index(new) for old, new in self.new_of.items()}
        self._labels = np.array([index.get(name, -1) for name in own])
        self._merged = np.flatnonzero(np.bincount(list(index.values())) > 1).tolist()
        # These take no object from another class, so it is as if the model lacked them.
        self.muted = tuple(label for label, name in enumerate(own) if name in muted)
        self._kinds = [
            (own.index(kind), own.index(wider))
            for kind, wider in card.kind_of.items()
            if kind not in muted
        ]

    def counted_once(self, found: Objects, thresholds: np.ndarray) -> Objects:
        """Return what passes the thresholds, each object under one of the model's own labels.

        That is its likeliest class or, if it passes for one, a kind of that class.
        """
        is_kept = found.scores > np.delete(thresholds, self.muted).min()
        if self.muted:
            is_kept &= ~np.isin(found.labels, self.muted)
        ranks = found.scores.copy()
        for kind, wider in self._kinds:
            is_kept &= (found.labels != kind) | (found.scores > thresholds[kind])
            kinds, others = (np.flatnonzero(is_kept & (found.labels == n)) for n in (kind, wider))
            if len(kinds) and len(others):
                overlaps = found.boxes[kinds].overlap(found.boxes[others])
                has_twin = overlaps.max(1) >= same_class_iou(found.boxes)
                kinds, twins = kinds[has_twin], others[overlaps.argmax(1)[has_twin]]
                # A sure vehicle is no boat, however doubtful it is that it is a large one.
                ranks[kinds] = np.maximum(ranks[kinds], ranks[twins])
                is_kept[twins] = False
        found = found[is_kept][one_class_each(replace(found, scores=ranks)[is_kept])]
        return found[found.scores > thresholds[found.labels]].best_first()

    def least_of(self, values: np.ndarray) -> np.ndarray:
        """For each reported class, the least of the values of the model's classes in it."""
        return np.array([values[self._labels == label].min() for label in range(len(self.names))])

    def __call__(self, found: Objects) -> Objects:
        """Return the kept objects under their new labels. Merged classes report an object once."""
        labels = self._labels[found.labels]
        is_kept = labels >= 0
        for merged in self._merged:
            rows = np.flatnonzero(labels == merged)
            is_kept[np.delete(rows, one_class_each(found[rows]))] = False
        return replace(found, labels=labels)[is_kept]
