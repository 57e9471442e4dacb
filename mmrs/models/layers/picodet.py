"""PP-PicoDet's blocks."""

from torch import nn
from torchvision.ops import SqueezeExcitation

from .conv import conv_block, depthwise_block

STYLE: dict = {"norm_cfg": {"type": "BN"}, "act_cfg": {"type": "HSwish"}}


def separable_block(
    in_channels: int, out_channels: int, kernel_size: int = 5, stride: int = 1, excite: bool = False
) -> nn.Sequential:
    """A depthwise convolution and a 1x1, with squeeze-and-excitation between them if asked."""
    block = nn.Sequential(depthwise_block(in_channels, kernel_size, stride, **STYLE))
    if excite:
        block.append(SqueezeExcitation(in_channels, in_channels // 4, nn.ReLU, nn.Hardsigmoid))
    return block.append(conv_block(in_channels, out_channels, **STYLE))
