"""What every format is read into."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects
from mmrs.imagery.deliveries.finding import stored_file

SPLITS = ("train", "val", "test")
DIGESTED_WHOLE = 2**24  # bytes

# A COCO file's ids are kept as it wrote them, so that results can be scored against it.
Id = int | str


class Sampling(NamedTuple):
    """How often training draws on a source's images, and at which multiples of the run's scale."""

    source: str = ""
    weight: float = 1.0
    scale: tuple[float, float] = (1.0, 1.0)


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
    # The scene as it was read, where `path` is a window onto it.
    cut_from: "Record | None" = None
    window: tuple[int, int, int, int] | None = None  # x, y, width and height in that scene
    # These three have a row for each of `objects`, and are None where none would be of use.
    # (N, 4, 2), unclipped: a rotated label's corners, or the least rectangle around a polygon.
    corners: np.ndarray | None = None
    difficult: np.ndarray | None = None
    # Ignored regions that hold for every class, whatever their label.
    any_class: np.ndarray | None = None
    # Whether an EXIF tag turns the stored pixels.
    is_turned: bool = False
    # Names of classes that nobody looked for in this image, and so are not background in it.
    unlabelled: frozenset[str] = frozenset()
    sampling: Sampling = Sampling()  # noqa: RUF009
    # The x, y, width and height of each checked plot, where nothing else of a scene is labelled.
    plots: Sequence[tuple[int, int, int, int]] = ()
    # In a dataset of point labels, their boxes' metres. Only the centres then mean anything.
    point_size: float | None = None

    @property
    def is_plot(self) -> bool:
        return bool(self.cut_from and self.cut_from.plots)

    @property
    def content_hash(self) -> str:
        """A quick digest of the image, the same under any name."""
        return hashlib.sha256(sample_of((self.cut_from or self).path)).hexdigest()[:12]

    def with_rows(self, rows: np.ndarray) -> "Record":
        """Keep the objects that a mask or indices select."""
        columns = {
            key: getattr(self, key) for key in ("areas", "corners", "difficult", "any_class")
        }
        kept: dict[str, Any] = {key: c[rows] for key, c in columns.items() if c is not None}
        return replace(self, objects=self.objects[rows], **kept)

    def with_regions(self, regions: Boxes) -> "Record":
        """Add regions that are ignored for every class."""
        count, no = len(self.objects), np.zeros(len(regions), bool)
        added = {"areas": regions.areas, "corners": regions.corners, "difficult": no}
        columns: dict[str, Any] = {
            key: np.concatenate([getattr(self, key), column])
            for key, column in added.items()
            if getattr(self, key) is not None
        }
        any_class = np.zeros(count, bool) if self.any_class is None else self.any_class
        return replace(
            self,
            objects=Objects.concatenate([self.objects, Objects.of(regions, ignored=True)]),
            any_class=np.concatenate([any_class, ~no]),
            **columns,
        )

    def relabelled(self, new_labels: np.ndarray) -> "Record":
        """`new_labels` has an entry for each class."""
        labels = new_labels[self.objects.labels]
        if self.any_class is not None:
            labels[self.any_class] = 0
        return replace(self, objects=replace(self.objects, labels=labels))

    def for_each_class(self, classes: int) -> "Record":
        """Repeat each region of no class for every class, as a metric needs it."""
        if self.any_class is None:
            return self
        rows = np.repeat(np.arange(len(self.objects)), np.where(self.any_class, classes, 1))
        record, regions = self.with_rows(rows), self.any_class[rows]
        record.objects.labels[regions] = np.arange(regions.sum()) % classes
        return replace(record, any_class=None)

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
    # The folders that were read. With several, `root` is the one that holds them all.
    roots: tuple[Path, ...] = ()
    # The files and folders whose change may change the labels.
    inputs: tuple[Path, ...] = ()
    # The one of `notes` that says why nothing could be held out for validation, if so.
    why_no_val: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "roots", self.roots or (self.root,))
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
                "their images' split." + (self.why_no_val and f"\n{self.why_no_val}")
            )
        return records

    @property
    def all_records(self) -> list[Record]:
        return [record for records in self.splits.values() for record in records]

    def mapped(self, change: Callable[[Record], Record]) -> "LabelledData":
        return replace(self, splits={n: list(map(change, own)) for n, own in self.splits.items()})

    def with_val(self, parts: dict[str, list[Record]], note: str) -> "LabelledData":
        """Return the data once a part of it is held out, as these new train and val splits."""
        notes = [*(each for each in self.notes if each != self.why_no_val), note]
        roles = Roles(self.roles.train, ("val",), self.roles.test or ("val",))
        return replace(self, splits=self.splits | parts, roles=roles, notes=notes, why_no_val="")

    def trains_on_scored(self, role: str) -> bool:
        """Whether a split of the role 'val' or 'test' is trained on too."""
        return not set(self.roles.train).isdisjoint(getattr(self.roles, role))

    def trained_on(self) -> list[str]:
        """Digests of the training images, by which a later run keeps them out of validation."""
        records = (record for name in self.roles.train for record in self.splits.get(name, ()))
        return sorted(
            {content_digest((r.cut_from or r).path) + window_mark(r.window) for r in records}
        )

    def fingerprint(self) -> str:
        """The hash of the manifest: classes, roles, labels, windows and a sample of each image.

        It is the same wherever the files lie.
        """
        digest = hashlib.sha256(json.dumps([self.classes, self.roles]).encode())
        for split, records in sorted(self.splits.items()):
            for r in records:
                about = [
                    split,
                    r.name,
                    r.width,
                    r.height,
                    r.window,
                    r.content_hash,
                    sorted(r.unlabelled),
                ]
                digest.update(json.dumps([*about, r.point_size, len(r.objects)]).encode())
                objects = r.objects
                columns = objects.boxes.values, objects.labels, objects.ignored
                for column in (*columns, r.corners, r.any_class, r.difficult, r.areas):
                    # Rounded, since the last bits of a change of CRS differ between machines.
                    rounded = np.zeros(0) if column is None else np.round(column * 1.0, 2) + 0.0
                    digest.update(rounded.astype("<f8").tobytes() + b"|")
        return digest.hexdigest()[:16]

    def format_3_fingerprint(self) -> str:
        """What runs with no manifest recorded. It is blind to the labels' angles."""
        digest = hashlib.sha256(json.dumps([self.classes, self.roles]).encode())
        for split, records in sorted(self.splits.items()):
            for r in records:
                digest.update(json.dumps([split, r.name, r.width, r.height, len(r.boxes)]).encode())
                digest.update(sample_of((r.cut_from or r).path))
                for part in (r.counted, r.objects[r.objects.ignored]):
                    digest.update(part.boxes.values.tobytes() + part.labels.tobytes())
        return digest.hexdigest()[:16]

    def only(self, classes: Collection[str]) -> "LabelledData":
        """The same data without the objects of any other class."""
        is_kept = np.array([name in classes for name in self.classes])

        def kept(record: Record) -> Record:
            regions = False if record.any_class is None else record.any_class
            return record.with_rows(is_kept[record.objects.labels] | regions)

        return self.mapped(kept)

    def with_classes(self, classes: Sequence[str]) -> "LabelledData":
        """Return the same data with labels that index `classes`, such as a model's, by name."""
        index = {name: label for label, name in enumerate(classes)}
        relabel = np.array([index.get(name, -1) for name in self.classes], np.int64)
        used: set[int] = set()
        for r in self.all_records:
            labels = r.objects.labels if r.any_class is None else r.objects.labels[~r.any_class]
            used.update(labels.tolist())
        if unknown := [self.classes[label] for label in sorted(used) if relabel[label] < 0]:
            raise UserError(
                f"{self.root} labels {', '.join(map(repr, unknown))}, but the classes expected "
                f"are {', '.join(map(repr, classes))}. Classes are matched by name."
            )
        ids = complete_ids(classes, dict(zip(self.classes, self.category_ids, strict=True)))
        relabelled = self.mapped(lambda record: record.relabelled(relabel))
        return replace(relabelled, classes=tuple(classes), category_ids=ids)


def sample_of(path: Path) -> bytes:
    """Enough of a file to notice that it was replaced: its length, and a page from its middle."""
    with stored_file(path).open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        return size.to_bytes(8, "little") + file.read(4096)


def content_digest(path: Path) -> str:
    """The same for a file under any name. A large one is sampled at 256 places."""
    size = (path := stored_file(path)).stat().st_size
    digest = hashlib.sha256(str(size).encode())
    step, length = (DIGESTED_WHOLE, size) if size <= DIGESTED_WHOLE else (size // 256, 2**16)
    with path.open("rb") as file:
        for start in range(0, size, step):
            file.seek(start)
            digest.update(file.read(length))
    return digest.hexdigest()[:12]


def window_mark(window: tuple[int, int, int, int] | None) -> str:
    return "@{},{},{}x{}".format(*window) if window else ""


def trained_windows(digest: str, trained_on: Collection[str], width: int, height: int) -> list:
    """Return x, y, width and height of each part of an image that was trained on."""
    marks = _marks_by_digest(tuple(trained_on)).get(digest, ())
    return [[*map(int, re.findall(r"\d+", mark))] or [0, 0, width, height] for mark in marks]


@lru_cache(maxsize=1)
def _marks_by_digest(trained_on: tuple[str, ...]) -> dict[str, list[str]]:
    """A starter lists thousands of images, and a job may ask about as many."""
    marks: dict[str, list[str]] = {}
    for digest, _, mark in (entry.partition("@") for entry in trained_on):
        marks.setdefault(digest, []).append(mark)
    return marks


def complete_ids(classes: Sequence[str], known: dict[str, Id]) -> tuple[Id, ...]:
    """Each class's category id: the known one, or else one that no other class has."""
    taken = {str(value) for value in known.values()}
    free = (n for n in range(1, len(taken) + len(classes) + 1) if str(n) not in taken)
    return tuple(known[name] if name in known else next(free) for name in classes)
