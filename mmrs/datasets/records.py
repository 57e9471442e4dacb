"""What every format is read into."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Objects

SPLITS = ("train", "val", "test")

# A COCO file's ids are kept as it wrote them, so that results can be scored against it.
Id = int | str


@dataclass(frozen=True, eq=False)
class Record:
    """One image and its objects.

    Boxes are in pixels of the upright image, inside it and of positive size. Labels are indices
    into the dataset's classes.
    """

    path: Path
    name: str
    image_id: Id
    width: int
    height: int
    objects: Objects
    # A COCO file's own areas, which decide the size range that an object is scored in.
    areas: np.ndarray | None = None
    # Shared by georeferenced images that overlap on the ground.
    ground: str | None = None
    # The scene, where `path` is a window onto it.
    cut_from: Path | None = None

    @cached_property
    def counted(self) -> Objects:
        """The objects that are not ignored."""
        return self.objects[~self.objects.ignored] if self.objects.ignored.any() else self.objects

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) x1, y1, x2, y2 of the counted objects, as a prediction has them."""
        return self.counted.boxes.envelopes

    @property
    def labels(self) -> np.ndarray:
        return self.counted.labels


class Roles(NamedTuple):
    """The splits that are trained on, validated on during training, and scored by a test."""

    train: tuple[str, ...]
    val: tuple[str, ...]
    test: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class LabelledData:
    """A dataset. `notes` says what reading it dropped, clipped or decided."""

    root: Path
    name: str
    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Record]]
    roles: Roles
    notes: list[str] = field(default_factory=list)
    protocol: str = "auto"
    category_ids: tuple[Id, ...] = ()

    def __post_init__(self) -> None:
        if not self.category_ids:
            object.__setattr__(self, "category_ids", tuple(range(1, len(self.classes) + 1)))

    def records(self, role: str) -> list[Record]:
        """The images of the role 'train', 'val' or 'test'."""
        names = getattr(self.roles, role)
        records = [record for name in names for record in self.splits.get(name, ())]
        if not records:
            purpose = {"train": "train", "val": "validate", "test": "test"}[role]
            held = ", ".join(f"{len(images)} in {name}" for name, images in self.splits.items())
            raise UserError(
                f"{self.root} has no images to {purpose} on ({held}). Training needs labelled "
                "images of two scenes or more. Files and folders called train, val or test set "
                "their images' split."
            )
        return records

    def fingerprint(self) -> str:
        """A digest of classes, roles, labels and a sample of each image, wherever they lie."""
        digest = hashlib.sha256(json.dumps([self.classes, self.roles]).encode())
        for split, records in sorted(self.splits.items()):
            for r in records:
                digest.update(json.dumps([split, r.name, r.width, r.height, len(r.boxes)]).encode())
                digest.update(sample_of(r.cut_from or r.path))
                for part in (r.counted, r.objects[r.objects.ignored]):
                    digest.update(part.boxes.values.tobytes() + part.labels.tobytes())
        return digest.hexdigest()[:16]

    def with_classes(self, classes: Sequence[str]) -> "LabelledData":
        """The same data with labels that index `classes`, a model's for instance, by name."""
        index = {name: label for label, name in enumerate(classes)}
        relabel = np.array([index.get(name, -1) for name in self.classes], np.int64)
        splits = {
            split: [
                replace(r, objects=replace(r.objects, labels=relabel[r.objects.labels]))
                for r in records
            ]
            for split, records in self.splits.items()
        }
        used = {
            label
            for records in self.splits.values()
            for r in records
            for label in r.objects.labels.tolist()
        }
        if unknown := [self.classes[label] for label in sorted(used) if relabel[label] < 0]:
            raise UserError(
                f"{self.root} labels {', '.join(map(repr, unknown))}, but the classes expected "
                f"are {', '.join(map(repr, classes))}. Classes are matched by name."
            )
        ids = complete_ids(classes, dict(zip(self.classes, self.category_ids, strict=True)))
        return replace(self, classes=tuple(classes), splits=splits, category_ids=ids)


def sample_of(path: Path) -> bytes:
    """Enough of a file to notice that it was replaced: its length, and a page from its middle."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size.to_bytes(8, "little") + file.read(4096)


def complete_ids(classes: Sequence[str], known: dict[str, Id]) -> tuple[Id, ...]:
    """Each class's category id: the known one, or else one that no other class has."""
    taken = {str(value) for value in known.values()}
    free = (n for n in range(1, len(taken) + len(classes) + 1) if str(n) not in taken)
    return tuple(known[name] if name in known else next(free) for name in classes)
