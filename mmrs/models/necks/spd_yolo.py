"""SPD-YOLO's neck."""

from mmdet.models.layers import CSPLayer
from mmyolo.models import YOLOv5PAFPN
from mmyolo.models.utils import make_divisible, make_round
from mmyolo.registry import MODELS
from torch import nn

from ..layers.spd import SPDConv


@MODELS.register_module()
class SPDYOLONeck(YOLOv5PAFPN):
    """YOLOv5's neck with space to depth in place of its strided convolutions."""

    def _width(self, level: int) -> int:
        return make_divisible(self.in_channels[level], self.widen_factor)

    def build_downsample_layer(self, idx: int) -> nn.Module:
        width = self._width(idx)
        return SPDConv(width, width, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)

    def build_bottom_up_layer(self, idx: int) -> nn.Module:
        return CSPLayer(
            (4 + 1) * self._width(idx),
            self._width(idx + 1),
            num_blocks=make_round(self.num_csp_blocks, self.deepen_factor),
            add_identity=False,
            norm_cfg=self.norm_cfg,
            act_cfg=self.act_cfg,
        )
