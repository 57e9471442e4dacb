"""The images that training draws on: whole ones resized, or crops at their own resolution."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from mmrs.datasets import LabelledData, Record
from mmrs.geometry import Objects, scaling
from mmrs.geometry.tiles import plan_tiles
from mmrs.imagery import Window, resized_size
from mmrs.loading.plans import still_labelled

EMPTY_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class View:
    """A record's image resized to `size`, or its `window`, with the objects in those pixels."""

    record: Record
    size: tuple[int, int]
    objects: Objects
    window: Window | None = None

    @property
    def key(self) -> tuple[Path, tuple[int, int], Window | None]:
        return self.record.path, self.size, self.window


def resized_view(record: Record, img_scale: int) -> View:
    width, height = resized_size(record.width, record.height, img_scale)
    matrix = scaling(width / record.width, height / record.height)
    return View(record, (width, height), record.counted.mapped(matrix))


def crop_views(record: Record, img_scale: int) -> Iterator[View]:
    """Overlapping crops that cover the image. Their boxes are not yet clipped to them."""
    tiles = plan_tiles((record.width, record.height), img_scale).tolist()
    for (y, bottom), row in groupby(tiles, lambda tile: tile[1::2]):
        in_row = record.counted[record.counted.boxes.clipped(0, y, record.width, bottom).has_area]
        for x, _, right, _ in row:
            size, objects = (right - x, bottom - y), in_row.moved(-x, -y)
            keep = still_labelled(objects.boxes, objects.boxes.clipped(0, 0, *size))
            yield View(record, size, objects[keep], (x, y, *size))


class TrainingViews:
    """What each epoch trains on.

    Most crops of a scene are empty. An epoch has every crop with an object, and a fresh draw of the
    others, up to a quarter of the whole.
    """

    def __init__(self, data: LabelledData, img_scale: int, mode: str) -> None:
        records = data.records("train")
        self.metainfo = {"classes": data.classes}
        self.always = [resized_view(r, img_scale) for r in records] if mode == "resize" else []
        self.empty: list[View] = []
        if mode == "crop":
            for view in (view for record in records for view in crop_views(record, img_scale)):
                (self.always if len(view.objects) else self.empty).append(view)
        wanted = np.ceil(max(len(self.always), 1) * EMPTY_SHARE / (1 - EMPTY_SHARE))
        self.empty_per_epoch = min(len(self.empty), int(wanted))

    def __len__(self) -> int:
        return len(self.always) + self.empty_per_epoch

    def shuffled(self, rng: np.random.Generator) -> list[View]:
        drawn = rng.choice(len(self.empty), self.empty_per_epoch, replace=False)
        views = self.always + [self.empty[index] for index in drawn]
        return [views[index] for index in rng.permutation(len(views))]
