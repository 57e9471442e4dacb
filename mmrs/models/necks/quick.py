"""The necks of a small job, which hold the quick learner's hidden layer."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor, nn

from .mhldet import MHLDetNeck, MHLDetPlusNeck
from .top_down import TopDownNeck


class WithHiddenLayer(MHLDetNeck):
    """Two outputs at stride 4: the starter's `fine_level` for boxes, and that layer for scores.

    Args:
        units: Of the hidden layer.
    """

    def __init__(self, units: int = 96, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        joined = (self.in_channels[level] + self.out_channels[level] for level in (0, 1))
        self.hidden = nn.ModuleList(
            nn.Conv2d(width, units, 1, bias=not level)
            for level, width in enumerate([self.fine_lateral.in_channels, *joined])
        )

    def features(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The maps at strides 4, 8 and 16 that `mmrs/quick/features.py` reads from an ONNX file."""
        pairs = zip(inputs[1:3], self.top_down(inputs[1:]), strict=True)
        return [inputs[0], *(torch.cat(pair, 1) for pair in pairs)]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        features = self.features(inputs)
        fine = self.fine_level(inputs[0], features[1][:, -self.out_channels[0] :])
        hidden, *coarser = (conv(x) for conv, x in zip(self.hidden, features, strict=True))
        for level, maps in enumerate(coarser, 1):
            hidden = hidden + F.interpolate(maps, scale_factor=2**level, mode="bilinear")
        return fine, F.relu(hidden)


@MODELS.register_module()
class QuickNeck(WithHiddenLayer, MHLDetPlusNeck):
    """For MHLDet+. Its coarser outputs are left out, since stride 4 wins nearly every object."""

    def __init__(self, units: int = 96, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        del self.downsample_layers, self.bottom_up_layers, self.out_layers[1:]

    def fine_level(self, fine: Tensor, coarse: Tensor) -> Tensor:
        coarse = self.out_layers[0](coarse)
        return self.fine_out(self.fine_lateral(fine) + self.fine_upsample(coarse))


@MODELS.register_module()
class QuickTopDownNeck(WithHiddenLayer, TopDownNeck):
    """For a starter that has a `TopDownNeck`."""
