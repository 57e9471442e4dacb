"""PP-PicoDet's neck."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..layers.conv import conv_block
from ..layers.picodet import STYLE, separable_block


@MODELS.register_module()
class LCPAN(BaseModule):
    """Path aggregation with separable convolutions, which adds one level above its inputs."""

    def __init__(self, in_channels: Sequence[int], out_channels: int) -> None:
        super().__init__()
        width, steps = out_channels, range(len(in_channels) - 1)

        def fusion() -> nn.Module:
            return nn.Sequential(
                separable_block(2 * width, 2 * width), separable_block(2 * width, width)
            )

        def downsample() -> nn.Module:
            return separable_block(width, width, stride=2)

        self.reduce_layers = nn.ModuleList(conv_block(n, width, **STYLE) for n in in_channels)
        self.top_down_layers = nn.ModuleList(fusion() for _ in steps)
        self.downsample_layers = nn.ModuleList(downsample() for _ in steps)
        self.bottom_up_layers = nn.ModuleList(fusion() for _ in steps)
        self.extra_from_input, self.extra_from_output = downsample(), downsample()

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [layer(x) for layer, x in zip(self.reduce_layers, inputs, strict=True)]
        extra = self.extra_from_input(levels[-1])
        for i in reversed(range(len(levels) - 1)):
            above = F.interpolate(levels[i + 1], scale_factor=2)
            levels[i] = self.top_down_layers[i](torch.cat([above, levels[i]], 1))
        for i in range(len(levels) - 1):
            below = self.downsample_layers[i](levels[i])
            levels[i + 1] = self.bottom_up_layers[i](torch.cat([below, levels[i + 1]], 1))
        return (*levels, extra + self.extra_from_output(levels[-1]))
