"""SCM-YOLO's neck."""

from collections.abc import Sequence

from mmdet.models.layers import CSPLayer
from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..layers import CBCC, MAGI, SPID, Concat
from ..layers.conv import NORM, SILU, conv_block, reset_convolutions


@MODELS.register_module()
class SCMYOLONeck(BaseModule):
    """YOLOv5's path aggregation over three levels. Outputs are as wide as the inputs.

    Args:
        spid: Downsample with SPID, not with strided 3x3 convolutions.
        cbcc: Fuse with CBCC, and give the middle level's second fusion the backbone's map too.
        magi: End each level with MAGI.
        spid_kernels: The kernel sizes of the two SPID blocks.
        depth: Bottlenecks in each of the four blocks.
        dilation: Of MAGI's atrous convolution.
    """

    def __init__(
        self,
        in_channels: Sequence[int] = (96, 192, 384),
        spid: bool = True,
        cbcc: bool = True,
        magi: bool = True,
        spid_kernels: Sequence[int] = (3, 1),
        depth: int = 1,
        dilation: int = 2,
        norm_cfg: dict = NORM,
        act_cfg: dict = SILU,
    ) -> None:
        super().__init__()
        style: dict = {"norm_cfg": norm_cfg, "act_cfg": act_cfg}
        fine, middle, coarse = in_channels
        self.has_skip = cbcc
        fused = [
            (middle, middle),
            (fine, fine),
            (fine, middle, fine) if self.has_skip else (fine, fine),
            (middle, middle),
        ]
        self.reduce_layers = nn.ModuleList(
            [conv_block(coarse, middle, **style), conv_block(middle, fine, **style)]
        )
        self.upsample = nn.Upsample(scale_factor=2, mode="nearest")
        self.fusions = nn.ModuleList(CBCC(widths) if cbcc else Concat() for widths in fused)
        self.blocks = nn.ModuleList(
            CSPLayer(sum(widths), width, num_blocks=depth, add_identity=False, **style)
            for widths, width in zip(fused, (middle, fine, middle, coarse), strict=True)
        )
        self.downsample_layers = nn.ModuleList(
            SPID(width, width, kernel, **style) if spid else conv_block(width, width, 3, 2, **style)
            for width, kernel in zip((fine, middle), spid_kernels, strict=True)
        )
        self.out_layers = nn.ModuleList(
            MAGI(width, dilation, **style) if magi else nn.Identity() for width in in_channels
        )

    def init_weights(self) -> None:
        reset_convolutions(self)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        def fuse(site: int, *maps: Tensor) -> Tensor:
            return self.blocks[site](self.fusions[site](maps))

        fine, middle, coarse = inputs
        skip = [middle] if self.has_skip else []
        coarse = self.reduce_layers[0](coarse)
        middle = self.reduce_layers[1](fuse(0, self.upsample(coarse), middle))
        fine = fuse(1, self.upsample(middle), fine)
        middle = fuse(2, self.downsample_layers[0](fine), *skip, middle)
        coarse = fuse(3, self.downsample_layers[1](middle), coarse)
        levels = zip(self.out_layers, (fine, middle, coarse), strict=True)
        return tuple(layer(x) for layer, x in levels)
