"""YOLOv5's matching of objects to anchors, by shape and position alone."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

# The head can scale an anchor by at most this factor.
_MAX_RATIO = 4.0
# Half a cell from the centre: nowhere, left, up, right and down.
_NUDGES = ((0.0, 0.0), (-0.5, 0.0), (0.0, -0.5), (0.5, 0.0), (0.0, 0.5))

PROPOSALS_PER_ANCHOR = len(_NUDGES)


class Matches(NamedTuple):
    """M pairs of a prediction and an object. Masking them, not dropping them, spares a sync."""

    positive: Tensor  # (M,) whether the pair counts
    target: Tensor  # (M,) row of the object in the batch's targets
    prediction: Tensor  # (M,) index over image, level, row, column and anchor
    level: Tensor  # (M,)
    stride: Tensor  # (M,)
    cell: Tensor  # (M, 2) column and row
    anchor: Tensor  # (M, 2) width and height in pixels

    def take(self, rows: Tensor) -> "Matches":
        """These rows of every field."""
        return Matches(*(field.index_select(0, rows) for field in self))


def fits_anchor(sizes: Tensor, anchors: Tensor) -> Tensor:
    """(N, levels, A): whether (N, 2) sizes are in reach of (levels, A, 2) anchors."""
    ratio = sizes[:, None, None] / anchors
    return torch.maximum(ratio, 1 / ratio).amax(-1) < _MAX_RATIO


def match_anchors(
    targets: Tensor, anchors: Tensor, strides: Sequence[int], grids: Sequence[Sequence[int]]
) -> Matches:
    """Pair each object with the anchors of its shape, in its own cell and the nearest two.

    Args:
        targets: (N, 6) rows of image, class, x1, y1, x2, y2 in pixels.
        anchors: (levels, A, 2) in pixels.
        strides, grids: Each level's stride, and its number of rows and columns.

    Returns:
        Every possible pair, in order of level, nudge, anchor and object, which is mmyolo's.
    """
    levels, per_cell = anchors.shape[:2]
    grids = tuple((columns, rows) for rows, columns in grids)
    stride, extent, nudges = _constants(tuple(strides), grids, targets.device)
    corners = targets[:, 2:]

    centre = (corners[:, :2] + corners[:, 2:]) / 2 / stride[:, None, None]  # (levels, N, 2)
    from_edges = torch.cat([centre, extent[:, None] - centre], 2).transpose(1, 2)
    leans = (from_edges % 1 < 0.5) & (from_edges > 1)
    near = torch.cat([torch.ones_like(leans[:, :1]), leans], 1)  # (levels, 5, N)
    cell = (centre[:, None] + nudges[:, None]).floor().clamp(min=0)
    cell = cell.minimum(extent[:, None, None] - 1)  # (levels, 5, N, 2)
    fits = fits_anchor(corners[:, 2:] - corners[:, :2], anchors).permute(1, 2, 0)

    cells = extent.prod(1)
    before_level = (cells.cumsum(0) - cells)[:, None, None]
    column, row = cell.long().unbind(-1)
    place = targets[:, 0].long() * cells.sum() + before_level + row * extent[:, :1, None] + column

    def count(n: int) -> Tensor:
        return torch.arange(n, device=targets.device)

    shape = (levels, len(_NUDGES), per_cell, len(targets))
    return Matches(
        positive=(near[:, :, None] & fits[:, None]).flatten(),
        target=count(len(targets)).expand(shape).flatten(),
        prediction=(place[:, :, None] * per_cell + count(per_cell)[:, None]).flatten(),
        level=count(levels)[:, None, None, None].expand(shape).flatten(),
        stride=stride[:, None, None, None].expand(shape).flatten(),
        cell=cell[:, :, None].expand(*shape, 2).flatten(0, 3),
        anchor=anchors[:, None, :, None].expand(*shape, 2).flatten(0, 3),
    )


@cache
def _constants(strides: tuple, grids: tuple, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    # Cached because copying them to a GPU would wait for it at every step. None is ever dropped,
    # since a CUDA graph may still read it.
    return (
        torch.tensor(strides, dtype=torch.float32, device=device),
        torch.tensor(grids, device=device),
        torch.tensor(_NUDGES, device=device),
    )
