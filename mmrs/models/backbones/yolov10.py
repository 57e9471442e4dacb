"""YOLOv10s's backbone."""

from mmyolo.models import YOLOv8CSPDarknet
from mmyolo.registry import MODELS
from torch import nn

from ..layers.yolov10 import PSA, SCDown, compact


@MODELS.register_module()
class YOLOv10Backbone(YOLOv8CSPDarknet):
    """YOLOv8's backbone with cheaper blocks at strides 16 and 32, and attention at its end."""

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        stage = super().build_stage_layer(stage_idx, setting)
        style, width = {"norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}, stage[0].out_channels
        if stage_idx >= 2:
            stage[0] = SCDown(stage[0].in_channels, width, **style)
        if stage_idx == 3:
            stage[1] = compact(stage[1], **style)
            stage.append(PSA(width, **style))
        return stage
