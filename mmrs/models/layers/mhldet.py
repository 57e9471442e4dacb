"""MHLDet's blocks. Equation numbers are its paper's; `style` is a `norm_cfg` and an `act_cfg`."""

from functools import partial
from typing import Any

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..precision import widen
from .conv import LEAKY_RELU, conv_block

_cbl = partial(conv_block, act_cfg=LEAKY_RELU)


@MODELS.register_module()
class SimAM(nn.Module):
    """Attention without parameters, Eqs. 12-13: a pixel counts as it stands out in its channel.

    The paper gives no regulariser or variance divisor, so these are SimAM's usual 1e-4 and HW - 1.
    `in_channels` is what mmyolo passes to every plugin, and is not needed.
    """

    def __init__(self, in_channels: int | None = None, regulariser: float = 1e-4) -> None:
        super().__init__()
        self.regulariser = regulariser

    def forward(self, x: Tensor) -> Tensor:
        wide = widen(x)
        deviation = (wide - wide.mean((2, 3), keepdim=True)).square()
        # Not `max`, which an export for any size would drop: a map may be a single cell.
        variance = deviation.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3] - 1 + 1e-9)
        energy = deviation * (0.25 / (variance + self.regulariser)) + 0.5
        return x * energy.sigmoid().to(x.dtype)


class PBL(nn.Module):
    """A partial 3x3 convolution (PConv) on the first quarter of the channels, then a 1x1 on all.

    The paper does not mention the 1x1, but its parameter counts need it.
    """

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__()
        quarter = in_channels // 4
        self.split = [quarter, in_channels - quarter]
        self.partial_conv = nn.Conv2d(quarter, quarter, 3, padding=1, bias=False)
        self.mix = _cbl(in_channels, out_channels, **style)

    def forward(self, x: Tensor) -> Tensor:
        convolved, untouched = x.split(self.split, 1)
        return self.mix(torch.cat([self.partial_conv(convolved), untouched], 1))


class VNFE(nn.Module):
    """The backbone block of Eqs. 4-6.

    Eq. 6 joins two tensors where the parameter counts need four. The other two are the earlier
    stages of the main branch, as in the ELAN block that this replaces.
    """

    def __init__(
        self, in_channels: int, out_channels: int, simam: bool = True, **style: Any
    ) -> None:
        super().__init__()
        self.main_conv = _cbl(in_channels, in_channels, **style)
        self.main_pbls = nn.ModuleList(PBL(in_channels, in_channels, **style) for _ in range(2))
        self.side_conv = _cbl(in_channels, in_channels, **style)
        self.attention = SimAM() if simam else nn.Identity()
        self.side_pbl = PBL(in_channels, in_channels, **style)
        self.final_conv = _cbl(4 * in_channels, out_channels, **style)

    def forward(self, x: Tensor) -> Tensor:
        start = self.main_conv(x)
        middle = self.main_pbls[0](start)
        main = self.main_pbls[1](middle)
        side = self.side_pbl(self.side_conv(x) + self.attention(x))
        return self.final_conv(torch.cat([main, middle, start, side], 1))


class SPPE(nn.Module):
    """YOLOv7-tiny's pooling pyramid with fields of 5, 13 and 25, and a PBL gate on its shortcut.

    The layers that it shares with that pyramid keep mmyolo's names.
    """

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__()
        self.main_layers = _cbl(in_channels, out_channels, **style)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.fuse_layers = _cbl(4 * out_channels, out_channels, **style)
        self.short_layer = _cbl(in_channels, out_channels, **style)
        self.gate = PBL(in_channels, out_channels, **style)
        self.final_conv = _cbl(2 * out_channels, out_channels, **style)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.main_layers(x)
        pyramid = [pooled]
        # One, two and three 5x5 pools equal the paper's 5x5, 9x9 and 13x13, at half the work.
        for repeats in (1, 2, 3):
            for _ in range(repeats):
                pooled = self.pool(pooled)
            pyramid.insert(0, pooled)
        branches = [self.fuse_layers(torch.cat(pyramid, 1)), self.short_layer(x) * self.gate(x)]
        return self.final_conv(torch.cat(branches, 1))


class CACL(nn.Module):
    """Downsampling by Eq. 15: a strided convolution plus attention over an average pool."""

    def __init__(self, in_channels: int, out_channels: int, **style: Any) -> None:
        super().__init__()
        # ceil_mode keeps the branches the same size on odd inputs.
        self.pool = nn.AvgPool2d(2, ceil_mode=True)
        self.pooled_conv = _cbl(in_channels, out_channels, **style)
        self.attention = SimAM()
        self.strided_conv = _cbl(in_channels, out_channels, 3, 2, **style)

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(self.pooled_conv(self.pool(x))) + self.strided_conv(x)
