"""What only the starters' training has: further tasks for the head, and other sensors' looks."""

import math
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from distilling import Distilling
from mmengine.dist import get_world_size
from mmyolo.registry import MODELS
from torch import Tensor

from mmrs.devices import upload
from mmrs.models.detector import OneStageDetector
from mmrs.models.partial_labels import boxed_cells, with_scaled_gradient
from mmrs.models.precision import full_precision
from mmrs.models.preprocessor import SteppedPreprocessor

FAMILIES = ("vehicle", "aircraft", "boat")
LARGE_VEHICLE = "large vehicle"
_LARGE_VEHICLES = ("truck", "longvehicle", "bus")
_VEHICLES = ("car", "van", "stairtruck", "pushbacktruck", *_LARGE_VEHICLES)
_AIRCRAFT = ("airliner", "propeller", "trainer", "chartered", "fighter", "other", "helicopter")
KINDS = dict.fromkeys(_VEHICLES, "vehicle") | dict.fromkeys(_AIRCRAFT, "aircraft")
# How the classes begin. Only a run with SIMD has the kinds.
CLASSES = (*FAMILIES, LARGE_VEHICLE, *KINDS)
VEHICLE, AIRCRAFT, BOAT, LARGE = range(4)
LARGE_KINDS = [CLASSES.index(name) for name in _LARGE_VEHICLES]
UNCROWDED = 6  # objects in an image
_KINDS = slice(LARGE + 1, len(CLASSES))
_CORE = 0.7  # of a box's sides: a bus that lies aslant shares its box's corners with cars


@MODELS.register_module()
class StarterDetector(OneStageDetector):
    """Weighs crowded images down, or their tiny objects would be most of what it learned.

    A bus is detected as a `vehicle`, and `large vehicle` learns to echo that score on buses alone.
    So a user who does not ask for that class still counts the bus.

    Args:
        kinds_weight: With this, a box of some kind is detected as its family, and the kind is
            classified at its centre.
        distilling: The arguments of `Distilling`.
    """

    def __init__(
        self, kinds_weight: float = 0, distilling: Mapping | None = None, **parts: Any
    ) -> None:
        super().__init__(**parts)
        self.kinds_weight = kinds_weight
        self.distilling = Distilling(**distilling) if distilling else None

    def loss(self, batch_inputs: Tensor, batch_data_samples: Mapping | list) -> dict:
        levels = self.backbone(batch_inputs)
        losses = self.head_loss(self.bbox_head(self.neck(levels)), batch_inputs, batch_data_samples)
        if self.distilling:
            losses["loss_distilling"] = self.distilling(batch_inputs, levels)
        # The head's own losses are summed over ranks, where DistributedDataParallel would average.
        for name in losses.keys() & {"loss_large", "loss_kinds", "loss_distilling"}:
            losses[name] = losses[name] * get_world_size()
        return losses

    def head_loss(self, outputs: Any, batch_inputs: Tensor, samples: Mapping | list) -> dict:
        (box_maps, class_maps), device = outputs, batch_inputs.device
        rows, unlabelled = samples["bboxes_labels"].clone(), samples["unlabelled"].clone()
        counts = torch.bincount(rows[:, 0].long(), minlength=len(batch_inputs))
        weights = counts.clamp(min=UNCROWDED) ** -0.5
        weights *= counts.sum() / (weights * counts).sum().clamp(min=1e-6)
        weights = upload(weights.view(-1, 1, 1, 1), device).to(box_maps[0].dtype)

        is_large = torch.isin(
            rows[:, 1], torch.tensor([LARGE, *LARGE_KINDS * bool(self.kinds_weight)])
        )
        large_loss = self.large_loss(class_maps[0], rows, is_large, unlabelled[:, LARGE])
        losses, is_apart = (
            {"loss_large": large_loss},
            torch.zeros(self.num_classes, dtype=torch.bool),
        )
        is_apart[LARGE] = True
        if self.kinds_weight:
            has_kind = (rows[:, 1] >= _KINDS.start) & (rows[:, 1] < _KINDS.stop)
            losses["loss_kinds"] = self.kinds_loss(class_maps[0], rows[has_kind])
            families = torch.tensor([FAMILIES.index(each) for each in KINDS.values()]).float()
            rows[has_kind, 1] = families[rows[has_kind, 1].long() - _KINDS.start]
            # Even completed, SIMD's labels miss cars and boats, so half its images count as silent.
            unlabelled[::2, [VEHICLE, BOAT]] |= ~unlabelled[::2, _KINDS.start, None]
            is_apart[_KINDS] = True
        rows[is_large, 1] = VEHICLE
        is_apart = upload(is_apart.view(-1, 1, 1), device)
        outputs = tuple(
            [with_scaled_gradient(level, weights) for level in maps]
            for maps in (box_maps, [level.masked_fill(is_apart, -30) for level in class_maps])
        )
        samples = {**samples, "bboxes_labels": rows, "unlabelled": unlabelled}
        return losses | super().head_loss(outputs, batch_inputs, samples)

    def large_loss(self, logits: Tensor, rows: Tensor, is_large: Tensor, unknown: Tensor) -> Tensor:
        """Where a vehicle's size is unknown, it only keeps the score from exceeding `vehicle`'s."""
        batch, _, height, width = logits.shape
        images, boxes = rows[is_large, 0].long().numpy(), rows[is_large, 2:].numpy()
        shares = boxes / self.bbox_head.featmap_strides[0] / [width, height, width, height]
        margins = (shares[:, 2:] - shares[:, :2]) * (1 - _CORE) / 2
        in_box, in_core = (
            upload(torch.from_numpy(boxed_cells(images, part, batch, height, width)), logits.device)
            for part in (shares, shares + np.hstack([margins, -margins]))
        )
        is_unknown = in_box | upload(unknown.view(-1, 1, 1), logits.device)
        with full_precision(logits.device):
            large, vehicle = logits[:, LARGE].float(), logits[:, VEHICLE].detach().float().sigmoid()
            wanted = torch.where(
                in_core, vehicle, is_unknown * vehicle.minimum(large.detach().sigmoid())
            )
            error = F.binary_cross_entropy_with_logits(large, wanted, reduction="sum")
        # On the scale of the head's own loss, in which an object has about five positive points.
        return error * batch / (5 * max(len(rows), batch))

    def kinds_loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        cells = (rows[:, 2:4] + rows[:, 4:6]) / 2 // self.bbox_head.featmap_strides[0]
        table = torch.cat([rows[:, :2], cells.clamp(0, logits.shape[-1] - 1)], 1).long()
        images, labels, x, y = upload(table, logits.device).T
        chosen = logits[images, _KINDS, y, x].float()
        error = F.cross_entropy(chosen, labels - _KINDS.start, reduction="sum")
        # The heads sum over a batch.
        return error * (self.kinds_weight * len(logits) / max(len(rows), len(logits)))


@MODELS.register_module()
class SensorPreprocessor(SteppedPreprocessor):
    """Also gives some training images another sensor's colours, blur, haze or noise."""

    def forward(self, data: dict, training: bool = False) -> dict:
        data = super().forward(data, training)
        if training:
            rng = self.next_draws()
            for image in data["inputs"].split(1):
                image.copy_(as_another_sensor(image, rng))
        return data


def as_another_sensor(image: Tensor, rng: random.Random) -> Tensor:
    """`image` is a batch of one, from 0 to 1."""
    if rng.random() < 0.12:
        # Near infrared, red and green, with plants made as bright as they are in the first.
        red, green, blue = image.split(1, 1)
        plants = ((2 * green - red - blue) / (green + 0.1)).clamp(0, 0.4)
        infrared = torch.maximum(red, 0.8 * green) + rng.uniform(0.4, 1.5) * plants
        image = torch.cat([infrared, red, green], 1)
    if rng.random() < 0.08:
        image = image[:, rng.choice([[1, 0, 2], [2, 0, 1]])]
    if rng.random() < 0.1:
        image = image.mean(1, keepdim=True).expand_as(image)
    if rng.random() < 0.35:
        coarse = F.interpolate(image, None, rng.uniform(0.45, 0.9), "bilinear", antialias=True)
        blurred = F.interpolate(coarse, image.shape[2:], mode="bilinear")
        image = image.lerp(blurred, min(rng.uniform(-0.8, 1.4), 1))  # below 0, it sharpens
    if rng.random() < 0.3:
        image = image.lerp(image.mean(), rng.uniform(-0.3, 0.5))
    if rng.random() < 0.3:
        image = image.clamp(0, 1) ** math.exp(rng.uniform(-0.5, 0.5))
    if rng.random() < 0.25:
        generator = torch.Generator(image.device).manual_seed(rng.getrandbits(32))
        grain = torch.randn(image.shape[2:], generator=generator, device=image.device)
        image = image + grain * rng.uniform(0, 0.04)
    return image.clamp(0, 1)
