"""Listing the points inside each object from its corners, without a search or a device sync."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmrs.devices import upload

from .chunks import pair_budget


class Candidates(NamedTuple):
    """Some objects, and each pair of one of them and a point that it may take."""

    objects: Tensor
    rows: Tensor  # (pairs,) into `objects`, sorted
    points: Tensor  # (pairs,) over image, level, row and column


def points_inside(
    boxes: np.ndarray,
    images: np.ndarray,
    grids: Sequence[Sequence[int]],
    strides: Sequence[int],
    device: torch.device,
    levels: np.ndarray | None = None,
) -> Iterator[Candidates]:
    """The cell centres strictly inside each box, a bounded number of pairs at a time.

    They form one rectangle for each box and level. The host, which has the labels, measures the
    rectangles, and the device counts through them.

    Args:
        boxes, images: (N, 4) xyxy, and the index of each one's image.
        grids, strides: Each level's rows and columns, and its stride.
        levels: The one level that each box may take points from, if not all.
    """
    extent = np.array(grids)[:, ::-1]
    cells = boxes[:, None].astype(np.float64) / np.array(strides)[:, None] - 0.5
    start = (np.floor(cells[..., :2]) + 1).clip(0, extent).astype(np.int64)  # (N, levels, 2)
    sides = (np.ceil(cells[..., 2:]).clip(0, extent).astype(np.int64) - start).clip(min=0)
    if levels is not None:
        sides[levels[:, None] != np.arange(len(strides))] = 0
    per_level, counts = extent.prod(1), sides.prod(2)
    corner = images[:, None] * per_level.sum() + per_level.cumsum() - per_level
    corner += start[..., 1] * extent[:, 0] + start[..., 0]

    chunk_of = counts.sum(1).cumsum() // pair_budget(device)
    for objects in np.split(np.arange(len(boxes)), np.flatnonzero(np.diff(chunk_of)) + 1):
        own = counts[objects]
        columns = np.broadcast_arrays(
            own,
            own.cumsum().reshape(own.shape) - own,
            corner[objects],
            sides[objects, :, 0],
            extent[:, 0],
            np.arange(len(objects))[:, None],
            objects[:, None],
        )
        table = upload(torch.from_numpy(np.stack(columns).reshape(len(columns), -1)), device)
        total = int(own.sum())
        rectangle = torch.repeat_interleave(table[0], output_size=total)
        before, first, width, pitch, rows = table[1:-1].index_select(1, rectangle)
        place = torch.arange(total, device=device) - before
        points = first + place // width * pitch + place % width
        yield Candidates(table[-1, :: len(strides)], rows, points)


def rows_by_image(images: np.ndarray, batch_size: int) -> np.ndarray:
    """(B, most objects in an image) indices into sorted `images`, filled out with repeats."""
    counts = np.bincount(images, minlength=batch_size)[:, None]
    return counts.cumsum(0) - counts + np.minimum(np.arange(counts.max()), counts - 1)
