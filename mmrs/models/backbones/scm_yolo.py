"""SCM-YOLO's backbone."""

from collections.abc import Sequence
from typing import Any

from mmyolo.models import YOLOv5CSPDarknet
from mmyolo.registry import MODELS
from torch import nn

from ..layers import SPID


@MODELS.register_module()
class SCMYOLOBackbone(YOLOv5CSPDarknet):
    """YOLOv5's backbone without its last stage, with outputs at strides 4, 8 and 16.

    The paper gives no layer table. The defaults are a reconstruction from its parameter counts.

    Args:
        spid: Downsample with SPID, not with strided 3x3 convolutions.
        spid_kernels, depths: Each stage's SPID kernel size, and its number of bottlenecks.
    """

    def __init__(
        self,
        spid: bool = True,
        spid_kernels: Sequence[int] = (3, 3, 1),
        depths: Sequence[int] = (1, 3, 5),
        widen_factor: float = 0.75,
        **kwargs: Any,
    ) -> None:
        if len(spid_kernels) != 3 or len(depths) != 3:
            raise ValueError("spid_kernels and depths each need 3 values, one for each stage")
        self.spid, self.spid_kernels = spid, spid_kernels
        # Input and output width, bottlenecks, whether they are residual, and whether SPPF follows.
        stages = [[64 * 2**i, 128 * 2**i, depth, True, i == 2] for i, depth in enumerate(depths)]
        self.arch_settings = {"P4": stages}
        super().__init__("P4", widen_factor=widen_factor, out_indices=(1, 2, 3), **kwargs)

    def build_stage_layer(self, stage_idx: int, setting: list) -> list[nn.Module]:
        strided, *rest = super().build_stage_layer(stage_idx, setting)
        if self.spid:
            widths = strided.in_channels, strided.out_channels
            strided = SPID(*widths, self.spid_kernels[stage_idx], self.norm_cfg, self.act_cfg)
        return [strided, *rest]
