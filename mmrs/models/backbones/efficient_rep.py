"""YOLOv6's backbone, made safe to train in channels-last on a CPU."""

from mmyolo.models import YOLOv6EfficientRep
from mmyolo.registry import MODELS
from torch import Tensor, nn


class _SubsamplingConv(nn.Conv2d):
    """A 1x1 convolution of stride 2, as a slice and a convolution of stride 1."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[..., ::2, ::2])


@MODELS.register_module()
class ChannelsLastEfficientRep(YOLOv6EfficientRep):
    """Has the weights and outputs of mmyolo's.

    The stem's strided 1x1 branch reads three channels. In channels-last, torch 2.14's CPU kernel
    for that convolution's gradient writes out of bounds, which aborts the process.
    """

    def build_stem_layer(self) -> nn.Module:
        stem = super().build_stem_layer()
        stem.rbr_1x1.conv = _SubsamplingConv(stem.in_channels, stem.out_channels, 1, bias=False)
        return stem
