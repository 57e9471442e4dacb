"""The images that training draws on: whole ones resized, or crops of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from mmrs.datasets import LabelledData, Record
from mmrs.geometry import Boxes, Objects, scaling
from mmrs.geometry.tiles import plan_tiles, zoomed_size
from mmrs.imagery import PAD_VALUE, Window, resized_size
from mmrs.imagery.description import Pair
from mmrs.loading.plans import still_labelled

EMPTY_SHARE = 0.25
MOSTLY_HIDDEN = 0.75  # such a crop would take the place of one that shows real background


@dataclass(frozen=True, eq=False)
class View:
    """A record's image or its `window`, resized to `size`, with the objects in those pixels."""

    record: Record
    size: tuple[int, int]
    objects: Objects
    window: Window | None = None
    hidden: Boxes | None = None  # ignored regions, which training does not look at

    @property
    def key(self) -> tuple[Path, tuple[int, int], Window | None]:
        return self.record.path, self.size, self.window


def resized_view(record: Record, img_scale: int) -> View:
    width, height = resized_size(record.width, record.height, img_scale)
    objects = record.objects.mapped(scaling(width / record.width, height / record.height))
    return _view(record, (width, height), objects, ~objects.ignored)


def crop_views(record: Record, img_scale: int, zoom: Pair = (1.0, 1.0)) -> Iterator[View]:
    """Overlapping crops that cover the image. Their boxes are not yet clipped to them."""
    tiles = plan_tiles((record.width, record.height), img_scale, zoom=zoom).tolist()
    for (y, bottom), row in groupby(tiles, lambda tile: tile[1::2]):
        in_row = record.objects[record.objects.boxes.clipped(0, y, record.width, bottom).has_area]
        for x, _, right, _ in row:
            width, height = right - x, bottom - y
            size = zoomed_size(width, height, zoom, img_scale)
            objects = in_row.moved(-x, -y).mapped(scaling(size[0] / width, size[1] / height))
            is_kept = still_labelled(objects.boxes, objects.boxes.clipped(0, 0, *size))
            yield _view(record, size, objects, is_kept & ~objects.ignored, (x, y, width, height))


def _view(
    record: Record,
    size: tuple[int, int],
    objects: Objects,
    is_kept: np.ndarray,
    window: Window | None = None,
) -> View:
    hidden = objects[objects.ignored].inside(*size).boxes if objects.ignored.any() else None
    kept = objects[is_kept]
    return View(record, size, kept.with_boxes(kept.boxes.squared()), window, hidden)


def without_ignored(view: View, pixels: np.ndarray) -> np.ndarray:
    """Ignored regions made grey, but for labelled objects in them.

    They are then neither objects nor background to any head, whatever its assigner.
    """
    if not view.hidden:
        return pixels
    is_hidden = np.zeros(pixels.shape[:2], np.uint8)
    for boxes, value in ((view.hidden, 1), (view.objects.boxes, 0)):
        for corners in np.rint(boxes.corners - 0.5).astype(np.int32):
            cv2.fillConvexPoly(is_hidden, corners, value)
    return np.where(is_hidden[..., None], np.uint8(PAD_VALUE), pixels)


class TrainingViews:
    """What each epoch trains on.

    Most crops of a scene are empty. An epoch has every crop with an object, and a fresh draw of the
    others, up to a quarter of the whole.
    """

    def __init__(
        self,
        data: LabelledData,
        img_scale: int,
        zooms: Sequence[Pair] | None = None,
        sizes: Sequence[float] = (1,),
    ) -> None:
        """With a zoom for each training image they are cropped, and otherwise resized to each
        of `sizes` times the input.
        """
        records = data.records("train")
        self.metainfo = {"classes": data.classes}
        self.always = [
            resized_view(record, round(img_scale * size))
            for record in records
            for size in sizes
            if zooms is None
        ]
        self.empty: list[View] = []
        for record, zoom in zip(records, zooms or (), strict=False):
            for view in crop_views(record, img_scale, zoom):
                if len(view.objects):
                    self.always.append(view)
                elif not view.hidden or view.hidden.areas.max() < MOSTLY_HIDDEN * np.prod(
                    view.size
                ):
                    self.empty.append(view)
        wanted = np.ceil(max(len(self.always), 1) * EMPTY_SHARE / (1 - EMPTY_SHARE))
        self.empty_per_epoch = min(len(self.empty), int(wanted))

    def __len__(self) -> int:
        return len(self.always) + self.empty_per_epoch

    def shuffled(self, rng: np.random.Generator) -> list[View]:
        drawn = rng.choice(len(self.empty), self.empty_per_epoch, replace=False)
        views = self.always + [self.empty[index] for index in drawn]
        return [views[index] for index in rng.permutation(len(views))]
