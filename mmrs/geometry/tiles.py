"""Covering an image with overlapping tiles, for training and for prediction."""

import math

import numpy as np

DEFAULT_OVERLAP = 0.2  # of the tile


def plan_tiles(
    image_size: tuple[int, int],
    tile_size: int,
    overlap: int | None = None,
    zoom: tuple[float, float] = (1.0, 1.0),
) -> np.ndarray:
    """(T, 4) whole x1, y1, x2, y2 in reading order: the fewest that overlap enough, evenly spread.

    `tile_size` and `overlap` are in input pixels, and `zoom` is input pixels per image pixel.
    """
    overlap = overlap or round(DEFAULT_OVERLAP * tile_size)
    spans = []
    for length, scale in zip(image_size, zoom, strict=True):
        side = min(length, max(2, round(tile_size / scale)))
        stride = max(1, side - math.ceil(overlap / scale))
        count = 1 + math.ceil((length - side) / stride)
        starts = np.arange(count) * (length - side) // max(1, count - 1)
        spans.append(np.stack([starts, starts + side], axis=1))
    columns, rows = spans
    x, y = np.tile(columns, (len(rows), 1)), np.repeat(rows, len(columns), axis=0)
    return np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], axis=1)


def zoomed_size(
    width: int, height: int, zoom: tuple[float, float], tile_size: int
) -> tuple[int, int]:
    """A tile's size in input pixels."""
    columns, rows = (min(tile_size, max(1, round(n))) for n in (width * zoom[0], height * zoom[1]))
    return columns, rows
