"""Moves a batch to the model's device and normalises its pixels."""

from collections.abc import Sequence

import torch
from mmengine.model import BaseDataPreprocessor
from mmyolo.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class BatchPreprocessor(BaseDataPreprocessor):
    """Takes RGB pixels of 0 to 255, uint8 or float, as one batch or a list of equal images."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: Sequence[float] = (0.0, 0.0, 0.0), std: Sequence[float] = (255.0, 255.0, 255.0)
    ) -> None:
        super().__init__(non_blocking=True)
        for name, values in (("mean", mean), ("std", std)):
            per_channel = torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)
            self.register_buffer(name, per_channel, persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Return a new float (B, 3, H, W) tensor in the memory format of `pixels`."""
        return (pixels - self.mean).div_(self.std)

    def forward(self, data: dict, training: bool = False) -> dict:
        data = self.cast_data(data)
        pixels = data["inputs"]
        if not isinstance(pixels, Tensor):
            pixels = torch.stack(list(pixels))
        return {"inputs": self.normalise(pixels), "data_samples": data.get("data_samples")}
