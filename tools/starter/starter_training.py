"""What only the starters' training has: SIMD's kinds as a second task, and other sensors' looks."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor

from mmrs.devices import upload
from mmrs.models.detector import OneStageDetector
from mmrs.models.partial_labels import with_scaled_gradient
from mmrs.models.preprocessor import SteppedPreprocessor

FAMILIES = ("vehicle", "aircraft", "boat")
_VEHICLES = ("car", "truck", "van", "longvehicle", "bus", "stairtruck", "pushbacktruck")
_AIRCRAFT = ("airliner", "propeller", "trainer", "chartered", "fighter", "other", "helicopter")
KINDS = dict.fromkeys(_VEHICLES, "vehicle") | dict.fromkeys(_AIRCRAFT, "aircraft")
UNCROWDED = 6  # objects in an image
_KINDS = slice(len(FAMILIES), len(FAMILIES) + len(KINDS))


@MODELS.register_module()
class StarterDetector(OneStageDetector):
    """Weighs crowded images down, or their tiny objects would be most of what it learned.

    Args:
        kinds_weight: With this, a box of some kind is detected as its family, and the kind is
            classified at its centre. The classes must then begin with `FAMILIES` and `KINDS`.
    """

    def __init__(self, kinds_weight: float = 0, **parts: Any) -> None:
        super().__init__(**parts)
        self.kinds_weight = kinds_weight

    def head_loss(self, outputs: Any, batch_inputs: Tensor, samples: Mapping | list) -> dict:
        (box_maps, class_maps), losses = outputs, {}
        rows, device = samples["bboxes_labels"].clone(), batch_inputs.device
        counts = torch.bincount(rows[:, 0].long(), minlength=len(batch_inputs))
        weights = counts.clamp(min=UNCROWDED) ** -0.5
        weights *= counts.sum() / (weights * counts).sum().clamp(min=1e-6)
        weights = upload(weights.view(-1, 1, 1, 1), device).to(box_maps[0].dtype)
        if self.kinds_weight:
            has_kind = (rows[:, 1] >= _KINDS.start) & (rows[:, 1] < _KINDS.stop)
            losses["loss_kinds"] = self.kinds_loss(class_maps[1], rows[has_kind])
            families = torch.tensor([FAMILIES.index(each) for each in KINDS.values()]).float()
            rows[has_kind, 1] = families[rows[has_kind, 1].long() - _KINDS.start]
            # Even completed, SIMD's labels miss cars and boats, so half its images count as silent.
            unlabelled = samples["unlabelled"].clone()
            unlabelled[::2, [0, 2]] |= ~unlabelled[::2, _KINDS.start, None]
            samples = {**samples, "unlabelled": unlabelled}
            is_kind = torch.zeros(self.num_classes, 1, 1, dtype=torch.bool, device=device)
            is_kind[_KINDS] = True
            class_maps = [level.masked_fill(is_kind, -30) for level in class_maps]
        outputs = tuple(
            [with_scaled_gradient(level, weights) for level in maps]
            for maps in (box_maps, class_maps)
        )
        return losses | super().head_loss(outputs, batch_inputs, {**samples, "bboxes_labels": rows})

    def kinds_loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        cells = (rows[:, 2:4] + rows[:, 4:6]) / 2 // self.bbox_head.featmap_strides[1]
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
        if not training:
            return data
        images, rng = data["inputs"], self.next_draws()
        generator = torch.Generator(images.device).manual_seed(rng.getrandbits(32))
        draws = torch.rand(12, len(images), 1, 1, 1, generator=generator, device=images.device)
        chances, amounts = iter(draws[:7]), iter(draws[7:])

        def sometimes(share: float, changed: Tensor) -> None:
            images.copy_(torch.where(next(chances) < share, changed, images))

        def between(least: float, most: float) -> Tensor:
            return least + (most - least) * next(amounts)

        # Near infrared, red and green, with plants made as bright as they are in the first.
        red, green, blue = images.split(1, 1)
        plants = ((2 * green - red - blue) / (green + 0.1)).clamp(0, 0.4)
        infrared = torch.maximum(red, 0.8 * green) + between(0.4, 1.5) * plants
        sometimes(0.12, torch.cat([infrared, red, green], 1))
        sometimes(0.08, images.roll(1, 1).flip(1) if rng.random() < 0.5 else images.roll(1, 1))
        sometimes(0.1, images.mean(1, keepdim=True))
        coarse = F.interpolate(images, None, rng.uniform(0.45, 0.9), "bilinear", antialias=True)
        blurred = F.interpolate(coarse, images.shape[2:], mode="bilinear")
        sometimes(0.35, images.lerp(blurred, between(-0.8, 1.4).clamp(max=1)))
        sometimes(0.3, images.lerp(images.mean((1, 2, 3), keepdim=True), between(-0.3, 0.5)))
        sometimes(0.3, images.clamp(0, 1) ** between(-0.5, 0.5).exp())
        grain = torch.randn(red.shape, generator=generator, device=images.device)
        sometimes(0.25, images + grain * between(0, 0.04))
        images.clamp_(0, 1)
        return data
