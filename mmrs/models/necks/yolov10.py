"""YOLOv10s's neck."""

from mmyolo.models import YOLOv8PAFPN
from mmyolo.registry import MODELS
from torch import nn

from ..layers.yolov10 import SCDown, compact


@MODELS.register_module()
class YOLOv10Neck(YOLOv8PAFPN):
    """YOLOv8's neck with cheaper blocks at stride 32."""

    def build_downsample_layer(self, idx: int) -> nn.Module:
        strided = super().build_downsample_layer(idx)
        if idx == 0:
            return strided
        widths = strided.in_channels, strided.out_channels
        return SCDown(*widths, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def build_bottom_up_layer(self, idx: int) -> nn.Module:
        c2f = super().build_bottom_up_layer(idx)
        return c2f if idx == 0 else compact(c2f, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
