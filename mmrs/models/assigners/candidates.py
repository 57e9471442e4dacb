"""Listing the points inside each object from its corners, without a search or a device sync."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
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


def rectangles_inside(
    boxes: np.ndarray,
    images: np.ndarray,
    grids: Sequence[Sequence[int]],
    strides: Sequence[int],
    levels: np.ndarray | None = None,
) -> np.ndarray:
    """The cell centres strictly inside each box, which form one rectangle on each level.

    The host, which has the labels, measures the rectangles, and the device counts through them.

    Args:
        boxes, images: (N, 4) xyxy, and the index of each one's image.
        grids, strides: Each level's rows and columns, and its stride.
        levels: The one level that each box may take points from, if not all.

    Returns:
        (4, N, levels): each one's number of points, first point, width, and its level's width.
    """
    extent = np.array(grids)[:, ::-1]
    cells = boxes[:, None].astype(np.float64) / np.array(strides)[:, None] - 0.5
    start = (np.floor(cells[..., :2]) + 1).clip(0, extent).astype(np.int64)  # (N, levels, 2)
    sides = (np.ceil(cells[..., 2:]).clip(0, extent).astype(np.int64) - start).clip(min=0)
    if levels is not None:
        sides[levels[:, None] != np.arange(len(strides))] = 0
    per_level = extent.prod(1)
    corner = images[:, None] * per_level.sum() + per_level.cumsum() - per_level
    corner += start[..., 1] * extent[:, 0] + start[..., 0]
    return np.stack(np.broadcast_arrays(sides.prod(2), corner, sides[..., 0], extent[:, 0]))


def points_inside(rectangles: np.ndarray, device: torch.device) -> Iterator[Candidates]:
    """The points of `rectangles_inside`, a bounded number of pairs at a time."""
    chunk_of = rectangles[0].sum(1).cumsum() // pair_budget(device)
    starts = [0, *np.flatnonzero(np.diff(chunk_of)) + 1, len(chunk_of)]
    for start, stop in pairwise(map(int, starts)):
        chunk = np.ascontiguousarray(rectangles[:, start:stop])
        yield count_through(upload(torch.from_numpy(chunk), device), int(chunk[0].sum()), start)


def count_through(rectangles: Tensor, total: int, first_object: int = 0) -> Candidates:
    """List the points of some objects' rectangles, which hold `total` in all."""
    _, objects, levels = rectangles.shape
    table, device = rectangles.flatten(1), rectangles.device
    rectangle = torch.repeat_interleave(table[0], output_size=total)
    first, width, pitch = table[1:].index_select(1, rectangle)
    place = torch.arange(total, device=device) - (table[0].cumsum(0) - table[0])[rectangle]
    points = first + place // width * pitch + place % width
    numbers = torch.arange(first_object, first_object + objects, device=device)
    return Candidates(numbers, rectangle // levels, points)


def padded_rectangles(rectangles: np.ndarray, objects: int, total: int) -> np.ndarray:
    """Rectangles for so many objects, of which the last brings their points up to `total`."""
    padded = np.pad(rectangles, ((0, 0), (0, objects - rectangles.shape[1]), (0, 0)))
    padded[:, -1, 0] = total - rectangles[0].sum(), 0, total, 0
    return padded


def rows_by_image(images: np.ndarray, batch_size: int, width: int | None = None) -> np.ndarray:
    """(B, width) indices into sorted `images`, filled out with repeats.

    By default the width is the most objects that an image has.
    """
    counts = np.bincount(images, minlength=batch_size)[:, None]
    return counts.cumsum(0) - counts + np.minimum(np.arange(width or counts.max()), counts - 1)
