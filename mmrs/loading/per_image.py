"""Training batches from a list of mmyolo or mmdet transforms, one image at a time."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmdet.structures.bbox import HorizontalBoxes, get_box_tensor
from mmengine.dataset import Compose
from torch.utils.data import DataLoader, Dataset

from mmrs.errors import UserError
from mmrs.geometry import Objects
from mmrs.imagery import letterbox
from mmrs.loading.sources import TrainingView, by_unlabelled
from mmrs.loading.training import Batch, TrainLoader, as_batch, stack_images
from mmrs.loading.workers import leave_quietly

# Images arrive loaded and leave unpacked, so that a pipeline copied from upstream works as it is.
_DONE_ALREADY = ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs")
_COLOUR_JITTER = (
    "YOLOv5HSVRandomAug",
    "YOLOXHSVRandomAug",
    "PhotoMetricDistortion",
    "PPYOLOERandomDistort",
)

Sample = tuple[np.ndarray, Objects]


@dataclass
class PerImageLoader(TrainLoader):
    """`augmentation` has a `pipeline`, and may have a `late_pipeline` from `mosaic_until` on."""

    def __post_init__(self) -> None:
        early = self.augmentation["pipeline"]
        late = self.augmentation.get("late_pipeline", early)
        imagery = self.cache.imagery
        if imagery.channels != 3:
            raise UserError(
                "This config augments with mmdet's transforms, which take three bands. Choose "
                "three with --bands, or use another config, such as mhldet_plus_simd."
            )
        skipped = _DONE_ALREADY + (() if imagery.is_colour else _COLOUR_JITTER)
        self.early, self.late = (
            Compose(_filled(s, self.img_scale, skipped)) for s in (early, late)
        )

    def batches(self) -> Iterator[Batch]:
        is_early = self.progress < self.augmentation.get("mosaic_until", 1.0)
        epoch, batches = _Epoch(self, self.early if is_early else self.late), self.places()
        # Arrays come through a pipe. Tensors would need /dev/shm, of which Docker has 64 MB.
        loader = DataLoader(
            epoch,
            batch_sampler=batches,
            num_workers=self.num_workers,
            collate_fn=list,
            worker_init_fn=leave_quietly,
            generator=torch.Generator(),
        )
        for samples, places in zip(loader, batches, strict=True):
            yield self.with_unlabelled(_collate(samples), epoch.views, places)


@dataclass
class _Partners:
    """Some views, with the part of mmengine's dataset interface that Mosaic and MixUp use."""

    loader: TrainLoader
    views: list[TrainingView]

    def __len__(self) -> int:
        return len(self.views)

    def get_data_info(self, index: int) -> dict[str, Any]:
        return self.info_of(self.views[index])

    def info_of(self, view: TrainingView) -> dict[str, Any]:
        image = self.loader.cache.pixels(view)[..., ::-1].copy()
        objects = view.objects.inside(*view.size)
        return {
            "img": image,
            "img_shape": image.shape[:2],
            "ori_shape": image.shape[:2],
            "gt_bboxes": HorizontalBoxes(objects.boxes.envelopes, dtype=torch.float32),
            "gt_bboxes_labels": objects.labels,
            "gt_ignore_flags": objects.ignored,
        }


class _Epoch(Dataset):
    def __init__(self, loader: TrainLoader, pipeline: Compose) -> None:
        self.loader, self.pipeline, self.views = loader, pipeline, loader.epoch_views()
        self.partners = {key: _Partners(loader, v) for key, v in by_unlabelled(self.views).items()}

    def __getitem__(self, place: int) -> Sample:
        seed = int(self.loader.rng(place).integers(2**32))
        np.random.seed(seed)
        random.seed(seed)
        view = self.views[place % len(self.views)]
        partners = self.partners[view.record.unlabelled]
        # A filter returns None for an image that has lost all its boxes.
        result = self.pipeline({**partners.info_of(view), "dataset": partners}) or partners.info_of(
            view
        )
        pixels = np.ascontiguousarray(result["img"][..., ::-1].clip(0, 255), np.uint8)
        image, placement = letterbox(pixels, self.loader.img_scale)
        objects = Objects.of(
            get_box_tensor(result["gt_bboxes"]).numpy(), result["gt_bboxes_labels"]
        )
        return image, objects[objects.boxes.has_area].mapped(placement.matrix)


def _collate(samples: Sequence[Sample]) -> Batch:
    images, objects = zip(*samples, strict=True)
    return as_batch(stack_images(images), objects)


def _filled(node: Any, size: int, skipped: tuple[str, ...]) -> Any:
    """Transforms' configs with the input size in place of its placeholders."""
    if isinstance(node, Mapping):
        return {key: _filled(value, size, skipped) for key, value in node.items()}
    if isinstance(node, list):
        return [_filled(item, size, skipped) for item in node if _type_of(item) not in skipped]
    if isinstance(node, str):
        return {"$img_scale": (size, size), "$border": (-size // 2, -size // 2)}.get(node, node)
    return node


def _type_of(step: Any) -> str:
    return str(step.get("type")).split(".")[-1] if isinstance(step, Mapping) else ""
