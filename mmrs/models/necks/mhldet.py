"""MHLDet's neck."""

from collections.abc import Sequence
from typing import Any

from mmyolo.models import YOLOv7PAFPN
from mmyolo.registry import MODELS
from torch import nn

from ..layers import CACL, SPPE
from ..layers.conv import LEAKY_RELU


@MODELS.register_module()
class MHLDetNeck(YOLOv7PAFPN):
    """YOLOv7-tiny's neck, which it equals with both switches off.

    Args:
        sppe: Replace the pooling pyramid with SPPE.
        cacl: Replace the two strided convolutions with CACL.
    """

    def __init__(
        self,
        sppe: bool = True,
        cacl: bool = True,
        in_channels: Sequence[int] = (128, 256, 512),
        out_channels: Sequence[int] = (64, 128, 256),
        act_cfg: dict = LEAKY_RELU,
        **kwargs: Any,
    ) -> None:
        self.sppe, self.cacl = sppe, cacl
        super().__init__(
            in_channels,
            out_channels,
            block_cfg={"type": "TinyDownSampleBlock", "middle_ratio": 0.25},
            is_tiny_version=True,
            use_repconv_outs=False,
            act_cfg=act_cfg,
            **kwargs,
        )

    def build_reduce_layer(self, idx: int) -> nn.Module:
        if not self.sppe or idx < len(self.in_channels) - 1:
            return super().build_reduce_layer(idx)
        widths = self.in_channels[idx], self.out_channels[idx]
        return SPPE(*widths, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def build_downsample_layer(self, idx: int) -> nn.Module:
        if not self.cacl:
            return super().build_downsample_layer(idx)
        widths = self.out_channels[idx], self.out_channels[idx + 1]
        return CACL(*widths, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
