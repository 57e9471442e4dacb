"""Choosing the input size, scale, batch and length of a run that has no config."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets import LabelledData, choose_mode
from mmrs.loading.sources import TrainingViews


class Budget(NamedTuple):
    """What a device can afford."""

    object_side: float  # input pixels across the typical object
    largest_input: int
    tile: int
    batch: int
    epochs: int
    samples: tuple[int, int]  # the fewest and the most in a run


CPU = Budget(32, 512, 320, 4, 30, (3_000, 12_000))
GPU = Budget(48, 1024, 640, 16, 100, (20_000, 400_000))
SMALL_OBJECT = 12  # input pixels that the smallest tenth of objects should still have
MOST_EPOCHS = 300


def plan_scale(data: LabelledData, budget: Budget, given: Mapping[str, Any]) -> dict[str, Any]:
    """Images are shrunk as far as their objects allow, and tiled if they are still large."""
    records = data.records("train")
    sides = np.sqrt(np.concatenate([record.counted.boxes.areas for record in records]))
    if not len(sides):
        return {}
    small, typical, large = np.percentile(sides, [10, 50, 95])
    # Enlarging adds no detail, so it serves only objects that the finest level could miss.
    zoom = float(
        min(
            max(budget.object_side / typical, SMALL_OBJECT / small),
            max(1, min(2, SMALL_OBJECT / typical)),
        )
    )
    image = zoom * float(np.median([max(record.width, record.height) for record in records]))
    mode = given.get("data.mode")
    if given.get("data.gsd"):
        return {"img_scale": budget.tile}
    if size := given.get("img_scale"):
        keeps_objects = typical * zoom * size / image >= SMALL_OBJECT
        may_shrink = keeps_objects and not mode and choose_mode(data, size)[0] == "resize"
        is_whole = image <= size or may_shrink
    else:
        is_whole = image <= budget.largest_input and mode != "crop"
    if mode == "resize" or (is_whole and mode != "crop"):
        # If these images are then cropped after all, as maps are, it is at the same scale.
        size = size or _input_size(image, 256, budget.largest_input)
        stays_whole = mode == "resize" or choose_mode(data, size)[0] == "resize"
        return {"img_scale": size} | (
            {} if stays_whole else {"crop_zoom": round(zoom * size / image, 3)}
        )
    return {
        "img_scale": _input_size(3 * zoom * large, budget.tile, budget.largest_input),
        "crop_zoom": round(zoom, 3),
    }


def _input_size(pixels: float, least: int, most: int) -> int:
    return int(np.clip(32 * round(pixels / 32), least, most))


def plan_length(views: TrainingViews, budget: Budget, given: Mapping[str, Any]) -> dict[str, Any]:
    batch = given.get("train_dataloader.batch_size") or max(min(budget.batch, len(views) // 4), 2)
    samples = np.clip(budget.epochs * len(views), *budget.samples)
    epochs = min(math.ceil(samples / len(views)), MOST_EPOCHS)
    return {"train_dataloader.batch_size": batch, "train_cfg.max_epochs": epochs}
