"""YOLOv10's blocks. `style` is a `norm_cfg` and an `act_cfg`."""

from typing import Any

import torch
import torch.nn.functional as F
from mmyolo.models.layers import CSPLayerWithTwoConv
from torch import Tensor, nn

from .conv import conv_block, depthwise_block


def _linear(style: dict) -> dict:
    return {**style, "act_cfg": None}


class SCDown(nn.Sequential):
    """Downsampling that changes the width and the resolution in separate, cheap steps."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__(
            conv_block(in_channels, out_channels, **style),
            depthwise_block(out_channels, 3, 2, **_linear(style)),
        )


class CompactInvertedBlock(nn.Module):
    """A residual of depthwise and 1x1 convolutions, with a 7x7 and a 3x3 side by side within."""

    def __init__(self, channels: int, **style: Any) -> None:
        super().__init__()
        wide = 2 * channels
        self.expand = nn.Sequential(
            depthwise_block(channels, 3, **style), conv_block(channels, wide, **style)
        )
        self.large_conv = depthwise_block(wide, 7, **_linear(style))
        self.small_conv = depthwise_block(wide, 3, **_linear(style))
        self.reduce = nn.Sequential(
            conv_block(wide, channels, **style), depthwise_block(channels, 3, **style)
        )

    def forward(self, x: Tensor) -> Tensor:
        wide = self.expand(x)
        return x + self.reduce(F.silu(self.large_conv(wide) + self.small_conv(wide)))


def compact(c2f: CSPLayerWithTwoConv, **style: Any) -> CSPLayerWithTwoConv:
    """Turn YOLOv8's C2f into C2fCIB by replacing its bottlenecks."""
    c2f.blocks = nn.ModuleList(CompactInvertedBlock(c2f.mid_channels, **style) for _ in c2f.blocks)
    return c2f


class SelfAttention(nn.Module):
    """Attention over all positions, with a depthwise convolution of the values to encode them."""

    KEY_WIDTH, VALUE_WIDTH = 32, 64

    def __init__(self, channels: int, **style: Any) -> None:
        super().__init__()
        self.heads = channels // self.VALUE_WIDTH
        self.qkv = conv_block(
            channels, channels + 2 * self.heads * self.KEY_WIDTH, **_linear(style)
        )
        self.position = depthwise_block(channels, 3, **_linear(style))
        self.project = conv_block(channels, channels, **_linear(style))

    def forward(self, x: Tensor) -> Tensor:
        by_head = self.qkv(x).flatten(2).unflatten(1, (self.heads, -1))
        query, key, value = by_head.split([self.KEY_WIDTH, self.KEY_WIDTH, self.VALUE_WIDTH], 2)
        weights = (query.transpose(2, 3) * self.KEY_WIDTH**-0.5 @ key).softmax(3)
        attended = value @ weights.to(value.dtype).transpose(2, 3)
        return self.project(attended.reshape(x.shape) + self.position(value.reshape(x.shape)))


class PSA(nn.Module):
    """Partial self-attention: a transformer block on half of the channels."""

    def __init__(self, channels: int, **style: Any) -> None:
        super().__init__()
        half = channels // 2
        self.main_conv = conv_block(channels, channels, **style)
        self.attention = SelfAttention(half, **style)
        self.feed_forward = nn.Sequential(
            conv_block(half, channels, **style), conv_block(channels, half, **_linear(style))
        )
        self.final_conv = conv_block(channels, channels, **style)

    def forward(self, x: Tensor) -> Tensor:
        kept, attended = self.main_conv(x).chunk(2, 1)
        attended = attended + self.attention(attended)
        attended = attended + self.feed_forward(attended)
        return self.final_conv(torch.cat([kept, attended], 1))
