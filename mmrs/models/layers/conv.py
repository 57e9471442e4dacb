"""Convolution, BatchNorm and activation, with the settings that YOLO networks share."""

from typing import Any

from mmcv.cnn import ConvModule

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
