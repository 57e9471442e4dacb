"""A neck for small objects alone, which spends nothing on coarse outputs."""

from collections.abc import Sequence
from typing import Any

from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..layers.conv import conv_block
from .mhldet import MHLDetNeck


@MODELS.register_module()
class TopDownNeck(MHLDetNeck):
    """The top-down half of MHLDet+'s neck, with one narrow output at stride 4.

    In MHLDet+ that level wins nearly every object, so the bottom-up half and the other outputs are
    work that does not help. The layers that remain keep their names, and so take its weights.

    Args:
        fine_channels: The widths at stride 4: of the backbone's map, of the sum, and of the output.
    """

    def __init__(self, fine_channels: Sequence[int] = (64, 32, 48), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        del self.downsample_layers, self.bottom_up_layers, self.out_layers
        style = {"norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}
        given, summed, out = fine_channels
        self.fine_lateral = conv_block(int(given * self.widen_factor), summed, **style)
        self.fine_reduce = conv_block(self.out_channels[0], summed, 3, **style)
        self.fine_upsample = nn.Upsample(scale_factor=2, mode="nearest")
        self.fine_out = conv_block(summed, out, 3, **style)

    def fine_level(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Join the backbone's map at stride 4 and the top-down map at stride 8."""
        coarse = self.fine_reduce(coarse)
        return self.fine_out(self.fine_lateral(fine) + self.fine_upsample(coarse))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return (self.fine_level(inputs[0], self.top_down(inputs[1:])[0]),)
