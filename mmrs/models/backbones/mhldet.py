"""MHLDet's backbone."""

from typing import Any

from mmyolo.models import YOLOv7Backbone
from mmyolo.registry import MODELS
from torch import nn

from ..layers import VNFE, SimAM
from ..layers.conv import LEAKY_RELU


@MODELS.register_module()
class MHLDetBackbone(YOLOv7Backbone):
    """YOLOv7-tiny's backbone, which it equals with both switches off.

    Args:
        simam: Add SimAM after the first max pool.
        vnfe: Replace the last two ELAN blocks with VNFE.
        vnfe_simam: Keep the SimAM inside VNFE.
    """

    def __init__(
        self,
        simam: bool = True,
        vnfe: bool = True,
        act_cfg: dict = LEAKY_RELU,
        vnfe_simam: bool = True,
        **kwargs: Any,
    ) -> None:
        self.simam, self.vnfe, self.vnfe_simam = simam, vnfe, vnfe_simam
        super().__init__(arch="Tiny", act_cfg=act_cfg, **kwargs)

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        stage = super().build_stage_layer(stage_idx, setting)
        if self.simam and stage_idx == 1:
            # Nested, so that the block after it keeps its name in YOLOv7-tiny's checkpoints.
            stage[0] = nn.Sequential(stage[0], SimAM())
        if self.vnfe and stage_idx >= 2:
            in_channels, out_channels = (int(width * self.widen_factor) for width in setting[:2])
            stage[1] = VNFE(
                in_channels,
                out_channels,
                self.vnfe_simam,
                norm_cfg=self.norm_cfg,
                act_cfg=self.act_cfg,
            )
        return stage
