"""Moves a batch's pixels to the model's device and normalises them. Labels stay on the host."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures.bbox import get_box_tensor
from mmengine.model import BaseDataPreprocessor
from mmyolo.registry import MODELS
from torch import Tensor

from mmrs.geometry import Boxes, scaling


@MODELS.register_module()
class BatchPreprocessor(BaseDataPreprocessor):
    """Takes RGB pixels of 0 to 255, uint8 or float, as one batch or a list of equal images.

    With `bgr` the network sees blue first, and `mean` and `std` are in that order.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] = (0.0, 0.0, 0.0),
        std: Sequence[float] = (255.0, 255.0, 255.0),
        bgr: bool = False,
    ) -> None:
        super().__init__(non_blocking=True)
        self.bgr = bgr
        for name, values in (("mean", mean), ("std", std)):
            per_channel = torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)
            self.register_buffer(name, per_channel, persistent=False)

    def widen(self, channels: int) -> None:
        """Treat each of so many bands as the average colour."""
        self.bgr = False
        self.mean, self.std = (x.mean().repeat(1, channels, 1, 1) for x in (self.mean, self.std))

    def normalise(self, pixels: Tensor) -> Tensor:
        """Return a new float (B, bands, H, W) tensor in the memory format of `pixels`."""
        return ((pixels.flip(1) if self.bgr else pixels) - self.mean).div_(self.std)

    def forward(self, data: dict, training: bool = False) -> dict:
        pixels = self.cast_data(data["inputs"])
        if not isinstance(pixels, Tensor):
            pixels = torch.stack(list(pixels))
        return {"inputs": self.normalise(pixels), "data_samples": data.get("data_samples")}


class SteppedPreprocessor(BatchPreprocessor):
    """Its draws are a function of the epoch and step, so ranks agree and a resumed run repeats."""

    epoch = step = 0

    def set_epoch(self, epoch: int, max_epochs: int) -> None:
        self.epoch, self.step = epoch, 0

    def next_draws(self, steps_alike: int = 1) -> random.Random:
        self.step += 1
        return random.Random(f"{self.epoch} {(self.step - 1) // steps_alike}")


@MODELS.register_module()
class MultiScalePreprocessor(SteppedPreprocessor):
    """Also resizes each training batch, as YOLOX and PicoDet do.

    Args:
        scale_range: The smallest and largest size, as shares of the batch's own.
        interval: Steps that share one size.
    """

    def __init__(self, scale_range: Sequence[float], interval: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale_range, self.interval = scale_range, interval

    def forward(self, data: dict, training: bool = False) -> dict:
        data = super().forward(data, training)
        if not training:
            return data
        side = data["inputs"].shape[-1]
        smallest, largest = (max(round(side * scale / 32), 1) for scale in self.scale_range)
        size = 32 * self.next_draws(self.interval).randint(smallest, largest)
        rows = target_rows(data["data_samples"])
        boxes = Boxes.of(rows[:, 2:].cpu().numpy()).mapped(scaling(size / side, size / side))
        rows = torch.cat([rows[:, :2], rows.new_tensor(boxes.values)], 1)
        inputs = F.interpolate(data["inputs"], size=(size, size), mode="bilinear")
        others = data["data_samples"] if isinstance(data["data_samples"], Mapping) else {}
        return {"inputs": inputs, "data_samples": {**others, "bboxes_labels": rows}}


def target_rows(samples: Mapping | Sequence) -> Tensor:
    """A batch's labels as (N, 6) rows of image, class, x1, y1, x2, y2, sorted by image.

    Args:
        samples: `{'bboxes_labels': rows}`, or a `DetDataSample` for each image.
    """
    if isinstance(samples, Mapping):
        return samples["bboxes_labels"]
    rows = []
    for image, sample in enumerate(samples):
        boxes = get_box_tensor(sample.gt_instances.bboxes)
        labels = sample.gt_instances.labels[:, None].to(boxes)
        rows.append(torch.cat([torch.full_like(labels, image), labels, boxes], 1))
    return torch.cat(rows)
