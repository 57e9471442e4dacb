"""SPD-YOLO's backbone."""

from mmdet.models.backbones.csp_darknet import Focus
from mmdet.models.layers import CSPLayer
from mmyolo.models import YOLOv5CSPDarknet
from mmyolo.registry import MODELS
from torch import nn

from ..layers.spd import SPDConv


@MODELS.register_module()
class SPDYOLOBackbone(YOLOv5CSPDarknet):
    """YOLOv5's backbone with space to depth in place of every strided convolution."""

    def build_stem_layer(self) -> nn.Module:
        widths = self.input_channels, super().build_stem_layer().out_channels
        return Focus(*widths, kernel_size=3, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        strided, block, *rest = super().build_stage_layer(stage_idx, setting)
        style, width = {"norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}, strided.out_channels
        return [
            SPDConv(strided.in_channels, width, **style),
            CSPLayer(4 * width, width, num_blocks=len(block.blocks), **style),
            *rest,
        ]
