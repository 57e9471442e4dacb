"""The images that training draws on: whole ones resized, or crops of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

from mmrs.datasets import LabelledData, Record
from mmrs.datasets.records import Sampling
from mmrs.geometry import Boxes, Objects, scaling
from mmrs.geometry.tiles import plan_tiles, zoomed_size
from mmrs.imagery import PAD_VALUE, Window, resized_size
from mmrs.imagery.description import Pair
from mmrs.loading.plans import still_labelled

EMPTY_SHARE = 0.25
MOSTLY_HIDDEN = 0.75  # such a crop would take the place of one that shows real background


@dataclass(frozen=True, eq=False)
class TrainingView:
    """A record's image or its `window`, resized to `size`, with the objects in those pixels."""

    record: Record
    size: tuple[int, int]
    objects: Objects
    window: Window | None = None
    hidden: Boxes | None = None  # ignored regions, which training does not look at

    @property
    def key(self) -> tuple[Path, tuple[int, int], Window | None]:
        return self.record.path, self.size, self.window


def resized_view(record: Record, img_scale: int) -> TrainingView:
    width, height = resized_size(record.width, record.height, img_scale)
    objects = record.objects.mapped(scaling(width / record.width, height / record.height))
    return _view(record, (width, height), objects, ~objects.ignored)


def crop_views(record: Record, img_scale: int, zoom: Pair = (1.0, 1.0)) -> Iterator[TrainingView]:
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
) -> TrainingView:
    hidden = objects[objects.ignored].inside(*size).boxes if objects.ignored.any() else None
    kept = objects[is_kept]
    return TrainingView(record, size, kept.with_boxes(kept.boxes.squared()), window, hidden)


def without_ignored(view: TrainingView, pixels: np.ndarray) -> np.ndarray:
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


class _Pool:
    """The views of some records at one scale.

    Most crops of a scene are empty. A pass has every crop with an object, and a fresh draw of the
    others, up to a quarter of the whole.
    """

    def __init__(self, views: Iterable[TrainingView]) -> None:
        self.always: list[TrainingView] = []
        self.empty: list[TrainingView] = []
        for view in views:
            if len(view.objects) or view.window is None:
                self.always.append(view)
            elif not view.hidden or view.hidden.areas.max() < MOSTLY_HIDDEN * np.prod(view.size):
                self.empty.append(view)
        wanted = np.ceil(max(len(self.always), 1) * EMPTY_SHARE / (1 - EMPTY_SHARE))
        self.empty_per_pass = min(len(self.empty), int(wanted))

    def __len__(self) -> int:
        return len(self.always) + self.empty_per_pass

    def draw(self, count: int, rng: np.random.Generator) -> list[TrainingView]:
        """Whole passes, and a random part of one more."""
        drawn = rng.choice(len(self.empty), self.empty_per_pass, replace=False)
        views = self.always + [self.empty[index] for index in drawn]
        passes, rest = divmod(count, len(views))
        part = rng.choice(len(views), rest, replace=False) if rest else ()
        return views * passes + [views[index] for index in part]


def scale_steps(least: float, most: float) -> np.ndarray:
    """Return scales from one to the other, in equal ratios of half an octave at most."""
    return np.geomspace(least, most, math.ceil(2 * math.log2(most / least) - 1e-9) + 1)


class TrainingViews:
    """What each epoch trains on.

    A source with a range of scales gives equally many samples at each. In all it gives its weight
    times as many as it has at the middle one.
    """

    repeats = 1  # how often an epoch goes through the data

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
        self.is_partly_labelled = any(record.unlabelled for record in records)

        def views_of(index: int, scale: float) -> Iterable[TrainingView]:
            if zooms is None:
                sides = (max(round(img_scale * size * scale), 1) for size in sizes)
                return [resized_view(records[index], side) for side in sides]
            x, y = zooms[index]
            return crop_views(records[index], img_scale, (x * scale, y * scale))

        members: dict[Sampling, list[int]] = {}
        for index, record in enumerate(records):
            members.setdefault(record.sampling, []).append(index)
        self._counts: list[tuple[_Pool, int]] = []
        self.samples_by_source: dict[str, int] = {}  # in an epoch, of those that have a sampling
        for (source, weight, scales), indices in members.items():
            pools = [
                pool
                for scale in scale_steps(*scales).tolist()
                if (pool := _Pool(view for index in indices for view in views_of(index, scale)))
            ]
            if pools:
                count = math.ceil(weight * np.median(list(map(len, pools))) / len(pools) - 1e-9)
                self._counts += [(pool, max(count, 1)) for pool in pools]
                if source:
                    self.samples_by_source[source] = max(count, 1) * len(pools)
        self.always = [view for pool, _ in self._counts for view in pool.always]
        self.empty = [view for pool, _ in self._counts for view in pool.empty]

    def __len__(self) -> int:
        return self.repeats * sum(count for _, count in self._counts)

    def shuffled(self, rng: np.random.Generator) -> list[TrainingView]:
        views = [
            view for pool, count in self.repeats * self._counts for view in pool.draw(count, rng)
        ]
        return [views[index] for index in rng.permutation(len(views))]


def by_unlabelled(views: Iterable[TrainingView]) -> dict[frozenset[str], list[TrainingView]]:
    """The views that may share a mosaic or a mixup: those that label the same classes."""
    groups: dict[frozenset[str], list[TrainingView]] = {}
    for view in views:
        groups.setdefault(view.record.unlabelled, []).append(view)
    return groups
