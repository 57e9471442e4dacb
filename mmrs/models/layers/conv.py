"""Convolution, BatchNorm and activation, with the settings that YOLO networks share."""

from typing import Any

from mmcv.cnn import ConvModule
from mmengine.registry import WEIGHT_INITIALIZERS
from torch import nn

NORM = {"type": "BN", "momentum": 0.03, "eps": 0.001}
LEAKY_RELU = {"type": "LeakyReLU", "negative_slope": 0.1}
SILU = {"type": "SiLU", "inplace": True}


def conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    *,
    act_cfg: dict | None = SILU,
    norm_cfg: dict = NORM,
    dilation: int = 1,
    **kwargs: Any,
) -> ConvModule:
    """A ConvModule with "same" padding."""
    padding = dilation * (kernel_size - 1) // 2
    return ConvModule(
        in_channels,
        out_channels,
        kernel_size,
        stride,
        padding,
        dilation,
        norm_cfg=norm_cfg,
        act_cfg=act_cfg,
        **kwargs,
    )


def depthwise_block(channels: int, kernel_size: int, stride: int = 1, **style: Any) -> ConvModule:
    """A `conv_block` that convolves each channel by itself."""
    return conv_block(channels, channels, kernel_size, stride, groups=channels, **style)


def reset_convolutions(network: nn.Module) -> None:
    """Initialise as YOLOv5 does, with torch's defaults in place of ConvModule's."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.reset_parameters()


@WEIGHT_INITIALIZERS.register_module(name="TorchDefault")
class TorchDefaultInit:
    """`reset_convolutions` as a model's `init_cfg`. Its parts' own rules are applied afterwards."""

    def __call__(self, network: nn.Module) -> None:
        reset_convolutions(network)
