"""SCM-YOLO's blocks. Equation numbers are its paper's; `style` is a `norm_cfg` and an `act_cfg`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmyolo.registry import MODELS
from torch import Tensor, nn

from ..precision import widen
from .conv import NORM, SILU, conv_block


class SPID(ConvModule):
    """Downsampling that drops no pixel, Eqs. 1-2: space to depth, then a k x k convolution.

    The paper moves `X[c, 2i + dy, 2j + dx]` to `Z[4c + 2dx + dy, i, j]` and convolves Z with W.
    That is exactly one convolution of X, of size 2k and stride 2, with the same weights:

        W'[o, c, 2u + dy, 2v + dx] = W[o, 4c + 2dx + dy, u, v]

    so the block holds W' and copies nothing. Its parameters, gradients and FLOPs are the same.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        norm_cfg: dict = NORM,
        act_cfg: dict = SILU,
    ) -> None:
        if kernel_size < 1 or kernel_size % 2 == 0:
            raise ValueError(f"SPID's kernel size must be odd and positive, not {kernel_size}")
        super().__init__(
            in_channels,
            out_channels,
            2 * kernel_size,
            stride=2,
            padding=kernel_size - 1,
            norm_cfg=norm_cfg,
            act_cfg=act_cfg,
        )


class Concat(nn.Module):
    """Joins inputs along channels: the fusion that CBCC replaces."""

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(inputs), 1)


class CBCC(nn.Module):
    """Concatenation with a learned weight for each input and each channel, Eq. 3.

    The paper does not say how weights are normalised. Here each set has a mean of one, so the
    block starts as a plain concatenation. Sums of one would shrink the output some 800 times,
    which the next BatchNorm's eps would not let it undo.
    """

    def __init__(self, in_channels: Sequence[int]) -> None:
        super().__init__()
        self.in_channels = tuple(in_channels)
        self.block_weights = nn.Parameter(torch.ones(len(in_channels)))
        self.channel_weights = nn.Parameter(torch.ones(sum(in_channels)))

    def scales(self) -> Tensor:
        """What each output channel is multiplied by."""
        blocks, channels = (
            len(weights) * weights.relu() / (weights.relu().sum() + 1e-4)
            for weights in (self.block_weights, self.channel_weights)
        )
        return channels * torch.cat([blocks[i].expand(n) for i, n in enumerate(self.in_channels)])

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        joined = torch.cat(list(inputs), 1)
        return joined * self.scales().to(joined.dtype)[:, None, None]


@MODELS.register_module()
class MLCA(nn.Module):
    """Mixed local channel attention: the mean of a global channel gate and one per grid cell.

    The local gate's kernel runs along all cells' channels as one sequence, as its authors' does.
    Their first release averaged the global gate over the batch; this is the corrected form.
    """

    def __init__(self, in_channels: int, grid: int = 5) -> None:
        super().__init__()
        self.grid = grid
        kernel_size = int((math.log2(in_channels) + 1) / 2) | 1
        self.global_conv, self.local_conv = (
            nn.Conv1d(1, 1, kernel_size, padding=kernel_size // 2, bias=False) for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        cells = _adaptive_average(x.permute(0, 2, 3, 1), self.grid, self.grid)
        global_gate = self.global_conv(cells.mean((1, 2))[:, None]).sigmoid()
        local_gate = self.local_conv(cells.reshape(batch, 1, -1)).sigmoid()
        gate = (local_gate.reshape(cells.shape) + global_gate[:, None]) / 2
        return x * _adaptive_average(gate, height, width).permute(0, 3, 1, 2)


def _adaptive_average(x: Tensor, height: int, width: int) -> Tensor:
    """`adaptive_avg_pool2d` of a (B, H, W, C) tensor, as two matrix products.

    Unlike the pooling operator, these export to ONNX at any size, and are repeatable on a GPU.
    """

    def windows(new: int, old: int) -> Tensor:
        i, j = torch.arange(new, device=x.device)[:, None], torch.arange(old, device=x.device)
        covered = (((j + 1) * new > i * old) & (j * new < (i + 1) * old)).to(x.dtype)
        return covered / covered.sum(1, keepdim=True)

    batch, old_height, old_width, channels = x.shape
    rows, columns = windows(height, old_height), windows(width, old_width)
    # Rows are resampled where the tensor is large, since that is one plain product per image.
    if height < old_height:
        x = (rows.expand(batch, -1, -1) @ x.flatten(2)).unflatten(2, (old_width, channels))
        return columns @ x
    x = (columns @ x).flatten(2)
    return (rows.expand(batch, -1, -1) @ x).unflatten(2, (width, channels))


@MODELS.register_module()
class MAGI(nn.Module):
    """The attention block before each head, Eqs. 4-6.

    The paper gives no dilation, norms or softmax axis. The softmax here is over channels and
    scaled to a mean of one, a factor that the last convolution could absorb. Over pixels it would
    tie the block to one input size, and leave its output constant in half precision.
    """

    def __init__(self, in_channels: int, dilation: int = 2, **style: Any) -> None:
        super().__init__()
        self.query = MLCA(in_channels)
        self.key = conv_block(in_channels, in_channels, 3, dilation=dilation, **style)
        self.value = conv_block(in_channels, in_channels, **style)
        self.project = nn.Conv2d(in_channels, in_channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # Moving channels last makes the softmax keep a channels-last tensor's layout.
        query = widen(self.query(x)).permute(0, 2, 3, 1).softmax(3).permute(0, 3, 1, 2)
        key = self.key(x)
        weighted = key * (query * x.shape[1]).to(key.dtype)
        return x + (self.project(weighted) * self.value(x)).sigmoid()
