"""The images that training draws on: whole ones resized, or crops at their own resolution."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmrs.datasets import LabelledData, Record
from mmrs.imagery import Window, resized_size
from mmrs.loading.plans import still_labelled

CROP_OVERLAP = 0.2
EMPTY_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class View:
    """A record's image resized to `size`, or its `window`, with the boxes in those pixels."""

    record: Record
    size: tuple[int, int]
    boxes: np.ndarray
    labels: np.ndarray
    window: Window | None = None

    @property
    def key(self) -> tuple[Path, tuple[int, int], Window | None]:
        return self.record.path, self.size, self.window


def resized_view(record: Record, img_scale: int) -> View:
    width, height = resized_size(record.width, record.height, img_scale)
    scale = np.tile([width / record.width, height / record.height], 2)
    return View(record, (width, height), record.boxes * scale, record.labels)


def crop_views(record: Record, img_scale: int) -> Iterator[View]:
    """Overlapping crops that cover the image. Their boxes are not yet clipped to them."""
    width, height = min(record.width, img_scale), min(record.height, img_scale)
    for y in _starts(record.height, height):
        in_row = np.flatnonzero((record.boxes[:, 1] < y + height) & (record.boxes[:, 3] > y))
        row_boxes, row_labels = record.boxes[in_row], record.labels[in_row]
        for x in _starts(record.width, width):
            boxes = row_boxes - [x, y, x, y]
            keep = still_labelled(boxes, boxes.clip(0, [width, height] * 2))
            yield View(
                record, (width, height), boxes[keep], row_labels[keep], (x, y, width, height)
            )


def _starts(length: int, crop: int) -> list[int]:
    count = 1 + int(np.ceil((length - crop) / (crop * (1 - CROP_OVERLAP))))
    return np.linspace(0, length - crop, count).round().astype(int).tolist()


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
                (self.always if len(view.boxes) else self.empty).append(view)
        wanted = np.ceil(max(len(self.always), 1) * EMPTY_SHARE / (1 - EMPTY_SHARE))
        self.empty_per_epoch = min(len(self.empty), int(wanted))

    def __len__(self) -> int:
        return len(self.always) + self.empty_per_epoch

    def shuffled(self, rng: np.random.Generator) -> list[View]:
        drawn = rng.choice(len(self.empty), self.empty_per_epoch, replace=False)
        views = self.always + [self.empty[index] for index in drawn]
        return [views[index] for index in rng.permutation(len(views))]
