"""The settings that say how a dataset is read. A config has them under `data`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmrs.errors import UserError

Renaming = Mapping[str, str | None] | Sequence[tuple[str, str | None]]

LISTS = ("auto", "only", "ignore")


@dataclass(frozen=True)
class Options:
    # Gives 'train', 'val' or 'test' to other splits than usual.
    roles: Mapping[str, str | Sequence[str]] | None = None
    # Another published split of a paper's dataset.
    split: str | None = None
    # The attribute or column that holds the class, in vector labels and CSV.
    class_field: str | None = None
    # Go on without images that are missing, and without their labels.
    skip_missing: bool = False
    # Lists of splits that leave out many labelled images are refused, obeyed or ignored.
    lists: str = "auto"
    # Old and new names of classes, as a mapping or as pairs. An empty new name drops the class,
    # and the old name '*' stands for all the others.
    rename: Renaming | None = None
    # The vector layers that are labels.
    layers: Sequence[str] = ()
    # Vector labels hold for every raster under them, whatever its date.
    all_dates: bool = False
    # Of a raster whose labels leave most of it untouched: 'all', or only around the 'labels'.
    reviewed: str | None = None
    # The side of the box that each point stands for, in metres.
    point_size: float | None = None
    # The metres a pixel of images that are not georeferenced.
    image_gsd: float | None = None
    # For each of several datasets, by the end of its path, the fields of `SourceOptions`.
    sources: Mapping[str, Mapping[str, Any]] | None = None
    # Not a setting. A stored run with no manifest reads and splits its layers as it began to.
    before_format_4: bool = False

    def __post_init__(self) -> None:
        if self.lists not in LISTS:
            raise UserError(f"data.lists is {self.lists!r}; it must be one of {', '.join(LISTS)}.")
        if self.reviewed not in (None, "all", "labels"):
            raise UserError(f"data.reviewed is {self.reviewed!r}; it must be all or labels.")
        if self.point_size is not None and not 0 < self.point_size < math.inf:
            raise UserError(f"--point-size is a positive number of metres, not {self.point_size}.")
        if isinstance(self.layers, str):
            object.__setattr__(self, "layers", [self.layers])

    @property
    def confirms_corrections(self) -> bool:
        """Whether saved predictions that seem corrected, but have no tick, replace older labels."""
        return self.reviewed == "all" or self.before_format_4

    @property
    def new_names(self) -> dict[str, str | None]:
        return as_new_names(self.rename, "data.rename")


def as_new_names(rename: Any, setting: str) -> dict[str, str | None]:
    try:
        return dict(rename or {})
    except (TypeError, ValueError):
        raise UserError(f"{setting} must map each old class name to its new one.") from None
