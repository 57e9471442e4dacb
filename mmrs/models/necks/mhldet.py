"""MHLDet's neck."""

from collections.abc import Sequence
from typing import Any

import torch
from mmyolo.models import YOLOv7PAFPN
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..layers import CACL, SPPE
from ..layers.conv import LEAKY_RELU, conv_block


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

    def top_down(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """For necks that use only this half: its maps at strides 8 and 16."""
        *laterals, x = (layer(x) for layer, x in zip(self.reduce_layers, inputs, strict=True))
        outputs = []
        for upsample, block in zip(self.upsample_layers, self.top_down_layers, strict=True):
            outputs.append(x := block(torch.cat([laterals.pop(), upsample(x)], 1)))
        return outputs[::-1]


@MODELS.register_module()
class MHLDetPlusNeck(MHLDetNeck):
    """MHLDet's neck, with the work of its three output convolutions moved to a stride-4 level.

    It takes the backbone's maps at strides 4 to 32. Outputs are `out_channels` wide, where MHLDet's
    are twice that, and the new one is as wide as the one at stride 8.

    Args:
        fine_channels: The width of the backbone's map at stride 4, unless `in_channels` has all
        four.
    """

    def __init__(self, fine_channels: int = 64, **kwargs: Any) -> None:
        if len(widths := kwargs.get("in_channels", ())) == 4:
            fine_channels, *kwargs["in_channels"] = widths
        super().__init__(**kwargs)
        style = {"norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}
        width = self.out_channels[0]
        self.fine_lateral = conv_block(int(fine_channels * self.widen_factor), width, **style)
        self.fine_upsample = nn.Upsample(scale_factor=2, mode="nearest")
        self.fine_out = conv_block(width, width, 3, **style)

    def build_out_layer(self, idx: int) -> nn.Module:
        width, kernel_size = self.out_channels[idx], 1 if idx else 3
        return conv_block(width, width, kernel_size, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        coarser = super().forward(inputs[1:])
        fine = self.fine_lateral(inputs[0]) + self.fine_upsample(coarser[0])
        return self.fine_out(fine), *coarser
