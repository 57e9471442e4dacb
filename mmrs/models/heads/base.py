"""What the detector asks of this package's heads."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModule
from mmyolo.registry import MODELS
from torch import Tensor


class DenseHead(BaseModule):
    """Loss and decoding around a `head_module`, which holds the layers as it does in mmyolo.

    `forward` may run under autocast. `loss` and `decode` are given its outputs in fp32.
    """

    def __init__(
        self,
        head_module: Mapping,
        train_cfg: Mapping | None = None,
        test_cfg: Mapping | None = None,
    ) -> None:
        super().__init__()
        self.head_module = MODELS.build(head_module)
        self.num_classes: int = self.head_module.num_classes
        self.featmap_strides: tuple[int, ...] = tuple(self.head_module.featmap_strides)
        self.train_cfg, self.test_cfg = train_cfg, test_cfg

    def forward(self, features: Sequence[Tensor]) -> Any:
        return self.head_module(features)

    @abstractmethod
    def loss(self, outputs: Any, targets: Tensor) -> dict[str, Tensor]:
        """Named losses, given (N, 6) rows of image, class, x1, y1, x2, y2 in input pixels.

        The rows are on the host, where a head can read them without waiting for its device.
        """

    def pad_labels(self, targets: Tensor, shape: Sequence[int]) -> tuple[Tensor, ...] | None:
        """A batch's labels for `padded_loss`, in one of a few fixed shapes, on the host.

        A CUDA graph replays fixed shapes only. None means that these labels do not fit any.

        Args:
            targets: As for `loss`.
            shape: That of the batch's pixels, (B, bands, H, W).
        """
        return None

    def padded_loss(self, outputs: Any, labels: Sequence[Tensor]) -> dict[str, Tensor]:
        """The same as `loss`, given `pad_labels` on the device. It never waits for the device."""
        raise NotImplementedError

    @abstractmethod
    def decode(self, outputs: Any) -> tuple[Tensor, Tensor]:
        """Boxes (B, N, 4), xyxy in input pixels, and their scores (B, N, classes)."""

    @abstractmethod
    def count_unmatched(self, sizes: Tensor) -> int:
        """How many boxes of these (N, 2) widths and heights get no positive."""


def flatten_levels(maps: Sequence[Tensor], channels: int) -> Tensor:
    """(B, k * channels, H, W) maps as (B, N, channels), in order of level, row, column and k."""
    return torch.cat([m.permute(0, 2, 3, 1).reshape(m.shape[0], -1, channels) for m in maps], 1)


def cell_corners(level: Tensor) -> Tensor:
    """The column and row of each cell of a (B, C, H, W) map, as (H * W, 2) in its dtype."""
    rows, columns = (torch.arange(n, device=level.device).to(level) for n in level.shape[2:])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y], -1).reshape(-1, 2)


def point_priors(maps: Sequence[Tensor], strides: Sequence[int]) -> Tensor:
    """(P, 4) rows of a cell's centre and its stride twice, as the assigners take them."""
    levels = zip(map(cell_corners, maps), strides, strict=True)
    return torch.cat([torch.cat([xy + 0.5, torch.ones_like(xy)], 1) * s for xy, s in levels])
