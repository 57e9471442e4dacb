"""PP-PicoDet-M's backbone."""

from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..layers.conv import conv_block
from ..layers.picodet import STYLE, separable_block

# Each halves the resolution: width, its blocks' kernel sizes, and squeeze-and-excitation.
_STAGES = (
    (96, (3, 3), False),
    (192, (3, 3), False),
    (384, (3, 5, 5, 5, 5, 5), False),
    (768, (5, 5), True),
)


@MODELS.register_module()
class LCNet(BaseModule):
    """PP-LCNet at scale 1.5, with outputs of 192, 384 and 768 channels at strides 8, 16 and 32."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_block(3, 24, 3, 2, **STYLE), separable_block(24, 48, 3))
        self.stages = nn.ModuleList(
            nn.Sequential(
                separable_block(width // 2, width, first, 2, excite),
                *(separable_block(width, width, kernel, 1, excite) for kernel in others),
            )
            for width, (first, *others), excite in _STAGES
        )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        outputs = [self.stem(x)]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return tuple(outputs[-3:])
