"""What a format's reader hands on: labels as written, not yet checked against their images."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from mmrs.datasets import limits
from mmrs.datasets.formats.text import natural_order
from mmrs.datasets.problems import BadLabel, Report
from mmrs.datasets.records import Id, Record

Item = TypeVar("Item")

MISSING_IMAGE = "A listed image is missing"
DIFFICULT = "Objects marked difficult, which are trained on and scored like the others"
TOO_MANY_CLASSES = f"There are more than {limits.CLASSES:,} classes, the limit"


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    label: int
    crowd: bool = False
    area: float = 0


@dataclass(eq=False)
class Draft:
    """An image's labels. A row of `table` is a `Box`, then its line or position in `source`."""

    image: Path
    source: Path
    table: np.ndarray = field(default_factory=lambda: np.zeros((0, 8)))
    unit: str = "line"
    fractions: bool = False
    stated_size: tuple[float, float] | None = None
    split: str | None = None
    image_id: Id | None = None
    ground: str | None = None

    def place(self, row: int) -> str:
        return f"{self.unit} {int(self.table[row, -1])}"


@dataclass
class Labels:
    """A reader's result. The last four fields are for datasets with conventions of their own."""

    format: str
    classes: Sequence[str]
    drafts: list[Draft]
    category_ids: tuple[Id, ...] = ()
    protocol: str = "auto"
    # Train on train and val together, and validate on test, as the papers do.
    tested_each_epoch: bool = False
    name: Callable[[dict[str, list[Record]]], str] | None = None
    missing_image_advice: str = ""


class ClassIndex(dict[str, int]):
    """Numbers class names in the order in which they are met."""

    def __missing__(self, name: str) -> int:
        if len(self) >= limits.CLASSES:
            raise BadLabel(TOO_MANY_CLASSES)
        self[name] = len(self)
        return self[name]


def parse_boxes(
    items: Sequence[tuple[int, Item]],
    parse: Callable[[Item], Box | None],
    source: Path,
    report: Report,
    unit: str = "line",
) -> np.ndarray:
    """A draft's table from one image's numbered lines or objects, reporting every bad one."""
    if too_crowded(len(items), source, report):
        items = []
    rows = []
    for number, item in items:
        try:
            if box := parse(item):
                rows.append((*box, number))
        except BadLabel as bad:
            report.problem(source, bad.cause, bad.detail, f"{unit} {number}")
    return np.array(rows, np.float64).reshape(-1, 8)


def too_crowded(objects: int, source: Path, report: Report) -> bool:
    if objects > limits.OBJECTS_PER_IMAGE:
        cause = f"An image has more than {limits.OBJECTS_PER_IMAGE:,} objects, the limit"
        report.problem(source, cause, f"{objects:,}")
    return objects > limits.OBJECTS_PER_IMAGE


def envelope(points: Sequence[float]) -> tuple[float, float, float, float]:
    """The box around x1, y1, x2, y2, ..."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def in_name_order(drafts: Iterable[Draft], met: ClassIndex) -> list[str]:
    """Renumber the classes so that their order does not depend on which file was read first."""
    classes = sorted(met, key=lambda name: (natural_order(name), name))
    renumber(drafts, list(met), classes)
    return classes


def renumber(drafts: Iterable[Draft], met: Sequence[str], classes: Sequence[str]) -> None:
    """Make labels that index `met` index `classes`."""
    index = {name: label for label, name in enumerate(classes)}
    mapping = np.array([index.get(name, -1) for name in met])
    for draft in drafts:
        draft.table[:, 4] = mapping[draft.table[:, 4].astype(int)]
