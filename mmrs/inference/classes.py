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


class ClassMap:
    """From a model's own classes to those that are reported, which are `names`."""

    def __init__(
        self, own: Sequence[str], keep: Sequence[str] | None = None, rename: Renaming | None = None
    ) -> None:
        """`keep` names classes as they are before or after the renaming."""
        keep, rename = [keep] if isinstance(keep, str) else keep, as_new_names(rename, "--rename")
        new_of = renamed(own, rename) if rename else {name: name for name in own}
        strangers = [name for name in keep or () if name not in (*own, *new_of.values())]
        if unknown := strangers + unknown_classes(rename, own):
            raise UserError(
                f"The model has no class {unknown[0]!r}, only {', '.join(map(quoted, own))}."
            )
        self.new_of = {
            old: new for old, new in new_of.items() if new and (not keep or {old, new} & set(keep))
        }
        if not self.new_of:
            raise UserError("--classes and --rename leave the model no class.")
        self.names = tuple(dict.fromkeys(self.new_of.values()))
        index = {old: self.names.index(new) for old, new in self.new_of.items()}
        self._labels = np.array([index.get(name, -1) for name in own])
        self._merged = np.flatnonzero(np.bincount(list(index.values())) > 1).tolist()

    def __call__(self, found: Objects) -> Objects:
        """Return the kept objects under their new labels. Merged classes report an object once."""
        labels = self._labels[found.labels]
        is_kept = labels >= 0
        for merged in self._merged:
            rows = np.flatnonzero(labels == merged)
            is_kept[np.delete(rows, one_class_each(found[rows]))] = False
        return replace(found, labels=labels)[is_kept]
