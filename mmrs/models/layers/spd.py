"""SPD-YOLO's downsampling."""

from typing import Any

import torch
from torch import Tensor, nn

from .conv import conv_block


class SPDConv(nn.Module):
    """A 3x3 convolution of stride 1, then space to depth: the output has 4 * `channels`."""

    def __init__(self, in_channels: int, channels: int, **style: Any) -> None:
        super().__init__()
        self.conv = conv_block(in_channels, channels, 3, **style)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return torch.cat([x[..., dy::2, dx::2] for dx in (0, 1) for dy in (0, 1)], 1)
