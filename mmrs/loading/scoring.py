"""Batches for validation and testing: the pixels that prediction sees, at any batch size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmrs.datasets import LabelledData, Record, coco_labels
from mmrs.imagery import Letterbox, letterbox
from mmrs.loading.cache import ImageCache
from mmrs.loading.prefetch import prefetched
from mmrs.loading.sources import resized_view
from mmrs.loading.training import Batch, stack_images


class ScoredImages:
    """The images of one role, with what a metric needs to know of them."""

    def __init__(self, data: LabelledData, role: str) -> None:
        self.records = data.records(role)
        self.metainfo: dict[str, Any] = {
            "classes": data.classes,
            "category_ids": data.category_ids,
            "protocol": data.protocol,
            "labels": coco_labels(self.records, data.classes, data.category_ids),
        }

    def __len__(self) -> int:
        return len(self.records)


@dataclass
class ScoringLoader:
    """Yields `records`, and in resize mode their `inputs` and `placements`.

    In crop mode a batch is one record, which tiled prediction reads for itself.
    """

    dataset: ScoredImages
    cache: ImageCache
    img_scale: int
    mode: str
    batch_size: int
    num_workers: int = 0
    rank: int = 0
    world_size: int = 1

    @property
    def _share(self) -> Sequence[Record]:
        return self.dataset.records[self.rank :: self.world_size]

    def __len__(self) -> int:
        return math.ceil(len(self._share) / (1 if self.mode == "crop" else self.batch_size))

    def __iter__(self) -> Iterator[Batch]:
        share = self._share
        if self.mode == "crop":
            yield from ({"records": [record]} for record in share)
            return
        batches = [share[i : i + self.batch_size] for i in range(0, len(share), self.batch_size)]
        loaded = prefetched(self._load, batches, self.num_workers)
        for records, samples in zip(batches, loaded, strict=True):
            images, placements = zip(*samples, strict=True)
            yield {"records": records, "inputs": stack_images(images), "placements": placements}

    def _load(self, record: Record) -> tuple[np.ndarray, Letterbox]:
        view = resized_view(record, self.img_scale)
        image, placement = letterbox(self.cache.pixels(view), self.img_scale)
        return image, replace(
            placement,
            width=record.width,
            height=record.height,
            scale_x=view.size[0] / record.width,
            scale_y=view.size[1] / record.height,
        )
