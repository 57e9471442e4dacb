"""YOLOv10's pair of heads."""

import copy
from collections.abc import Sequence
from typing import Any

from mmyolo.models import YOLOv8Head
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..layers.conv import conv_block, depthwise_block
from .yolov8 import FullPrecisionYOLOv8HeadModule


@MODELS.register_module()
class YOLOv10HeadModule(FullPrecisionYOLOv8HeadModule):
    """YOLOv8's box branch, and a class branch of separable convolutions."""

    def _init_layers(self) -> None:
        super()._init_layers()
        style = {"norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}
        width = max(self.in_channels[0], min(self.num_classes, 100))
        self.cls_preds = nn.ModuleList(
            nn.Sequential(
                depthwise_block(channels, 3, **style),
                conv_block(channels, width, **style),
                depthwise_block(width, 3, **style),
                conv_block(width, width, **style),
                nn.Conv2d(width, self.num_classes, 1),
            )
            for channels in self.in_channels
        )


@MODELS.register_module()
class YOLOv10Head(YOLOv8Head):
    """YOLOv8's head, which trains the network, and a copy that learns one box for each object.

    Only the copy runs in eval mode, and its boxes need no NMS.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        settings = copy.deepcopy(settings)
        if settings.get("train_cfg"):
            settings["train_cfg"]["assigner"]["topk"] = 1
        self.one_to_one = YOLOv8Head(**settings)

    def init_weights(self) -> None:
        super().init_weights()
        self.one_to_one.head_module.load_state_dict(self.head_module.state_dict())

    def forward(self, x: Sequence[Tensor]) -> tuple:
        if not self.training:
            return self.one_to_one(x)
        return self.head_module(x), self.one_to_one([level.detach() for level in x])

    def loss_by_feat(self, many: tuple, one: tuple, *labels: Any) -> dict:
        """YOLOv8's losses, each summed over the two heads' outputs."""
        first = super().loss_by_feat(*many, *labels)
        second = self.one_to_one.loss_by_feat(*one, *labels)
        return {name: first[name] + second[name] for name in first}
