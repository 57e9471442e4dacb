"""What a format's reader hands on: labels as written, not yet checked against their images."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mmrs.datasets import limits
from mmrs.datasets.parsing.shapes import ANY_CLASS, DROPPED, Box
from mmrs.datasets.parsing.text import natural_order, to_flag, to_number
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.datasets.records import Id, Record, Sampling

Item = TypeVar("Item")

MISSING_IMAGE = "A listed image is missing"
UNPAIRED = "Many labels belong to no image that is here"
NOT_A_BOX = "A shape has no area, or is of an unknown kind; draw a box or a polygon"
TOO_MANY_CLASSES = f"There are more than {limits.CLASSES:,} classes, the limit"

CLASS_FIELDS = ("class", "classname", "label", "labelname", "category", "categoryname")
CLASS_ID_FIELDS = ("classid", "cls", "labelid", "categoryid")
NO_FIELD = "none"
UNNAMED_CLASS = "object"
UNCLEAR_FIELD = (
    "It is not clear which field holds the class; call it 'class', or name it with "
    f"--class-field ('{NO_FIELD}' if there is one class)"
)
IGNORING_KEYS = ("iscrowd", "is_crowd", "ignore", "ignored")
TURNING_KEYS = ("rotation", "angle", "theta", "rotate")

# The columns of `RawLabels.table` after x1, y1, x2 and y2.
LABEL, IGNORED, AREA, DIFFICULT, PLACE = range(4, 9)
COLUMNS = 9


@dataclass(eq=False)
class RawLabels:
    """An image's raw labels. A row of `table` is a `Box`, then its position in `source`."""

    image: Path
    source: Path
    table: np.ndarray = field(default_factory=lambda: np.zeros((0, COLUMNS)))
    # The (K, 2) points of those rows that are rotated boxes or polygons.
    outlines: dict[int, np.ndarray] = field(default_factory=dict)
    unit: str = "line"
    fractions: bool = False
    stated_size: tuple[float, float] | None = None
    split: str | None = None
    image_id: Id | None = None
    # Whether the labels were drawn on a map, with no regard to the image's edges.
    on_map: bool = False
    # The ground that was labelled, as a shapely geometry in pixels. None stands for all of it.
    reviewed: Any = None
    # Whether these are saved predictions that no tick vouches for.
    is_predicted: bool = False
    # Whether a person checked `reviewed`, so that these labels replace older ones there.
    is_checked: bool = False
    # As in a `Record`.
    point_size: float | None = None
    plots: Sequence[tuple[int, int, int, int]] = ()
    unlabelled: frozenset[str] = frozenset()
    sampling: Sampling = Sampling()  # noqa: RUF009

    @classmethod
    def parse(
        cls,
        image: Path,
        source: Path,
        items: Sequence[tuple[int, Item]],
        parse: Callable[[Item], Box | None],
        report: Report,
        **fields: Any,
    ) -> "RawLabels":
        """Read numbered lines or objects, and report every bad one."""
        raw, rows = cls(image, source, **fields), list[tuple]()
        if too_crowded(len(items), source, report):
            return raw
        for number, item in items:
            try:
                if box := parse(item):
                    if box.outline:
                        raw.outlines[len(rows)] = np.array(box.outline).reshape(-1, 2)
                    rows.append((*box[:-1], number))
            except BadLabel as bad:
                report.bad_label(source, bad, f"{raw.unit} {number}")
        raw.table = np.array(rows, np.float64).reshape(-1, COLUMNS)
        return raw

    @property
    def is_ticked(self) -> bool:
        """Whether a tick vouches for them, and they do not only seem corrected."""
        return self.is_checked and not self.is_predicted

    def with_rows(self, mask: np.ndarray) -> "RawLabels":
        rows = np.flatnonzero(mask).tolist()
        outlines = {new: self.outlines[old] for new, old in enumerate(rows) if old in self.outlines}
        return replace(self, table=self.table[rows], outlines=outlines)

    def place(self, row: int) -> str:
        return f"{self.unit} {int(self.table[row, PLACE])}"


@dataclass
class Labels:
    """A reader's result. The last four fields are for datasets with conventions of their own."""

    format: str
    classes: Sequence[str]
    raw_labels: list[RawLabels]
    category_ids: tuple[Id, ...] = ()
    protocol: str = "auto"
    # Train on train and val together, and validate on test, as the papers do.
    tested_each_epoch: bool = False
    name: Callable[[dict[str, list[Record]]], str] | None = None
    missing_image_advice: str = ""

    @classmethod
    def in_name_order(cls, format: str, raw_labels: list[RawLabels], met: "ClassIndex") -> "Labels":
        """Renumber the classes so that their order does not depend on which file was read first."""
        classes = sorted(met, key=lambda name: (natural_order(name), name))
        renumber(raw_labels, list(met), classes)
        return cls(format, classes, raw_labels)


class ClassIndex(dict[str, int]):
    """Numbers class names in the order in which they are met."""

    def __missing__(self, name: str) -> int:
        if len(self) >= limits.CLASSES:
            raise BadLabel(TOO_MANY_CLASSES)
        self[name] = len(self)
        return self[name]


def too_crowded(objects: int, source: Path, report: Report) -> bool:
    if objects > limits.OBJECTS_PER_IMAGE:
        cause = f"An image has more than {limits.OBJECTS_PER_IMAGE:,} objects, the limit"
        report.problem(source, cause, f"{objects:,}")
    return objects > limits.OBJECTS_PER_IMAGE


def with_flags(box: Box, keys: Mapping[str, Any]) -> Box:
    """The box, marked ignored or difficult where an object's keys say so."""
    if any(to_flag(keys.get(key)) for key in IGNORING_KEYS):
        box = box._replace(ignored=True)
    return box._replace(difficult=True) if to_flag(keys.get("difficult")) else box


def refuse_turning(keys: Mapping[str, Any]) -> None:
    for key in TURNING_KEYS:
        if (value := keys.get(key)) and str(value).strip() and to_number(value):
            cause = "A box has an angle whose unit and pivot are unknown; give its corners"
            raise BadLabel(cause, f"{key} is {quoted(value)}")


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    sides = [to_number(side) if str(side or "").strip() else 0 for side in (width, height)]
    return (sides[0], sides[1]) if all(sides) else None


def renumber(
    raw_labels: Iterable[RawLabels], met: Sequence[str | None], classes: Sequence[str]
) -> None:
    """Make labels that index `met` index `classes`. Objects of any other class are dropped."""
    index: dict[str | None, int] = {name: label for label, name in enumerate(classes)}
    # The last two map the negative labels to themselves.
    mapping = np.array([*(index.get(name, DROPPED) for name in met), DROPPED, ANY_CLASS])
    for raw in raw_labels:
        raw.table[:, LABEL] = mapping[raw.table[:, LABEL].astype(int)]
