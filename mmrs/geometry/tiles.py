"""Covering an image with overlapping tiles, for training and for prediction."""

import math

import numpy as np

DEFAULT_OVERLAP = 0.2  # of the tile


def plan_tiles(
    image_size: tuple[int, int],
    tile_size: int | tuple[int, int],
    overlap: int | None = None,
    zoom: tuple[float, float] = (1.0, 1.0),
    multiple: int | None = None,
) -> np.ndarray:
    """(T, 4) whole x1, y1, x2, y2 in reading order: the fewest that overlap enough, evenly spread.

    `tile_size`, a side or a width and a height, and `overlap` are in input pixels, and `zoom` is
    input pixels per image pixel.
    With `multiple`, tiles are fitted to the image: they may be up to a quarter larger, and are the
    least multiple of it that still overlaps enough.
    """
    sizes = tile_size if isinstance(tile_size, tuple) else (tile_size, tile_size)
    overlap, spans = overlap or round(DEFAULT_OVERLAP * min(sizes)), []
    for length, size, scale in zip(image_size, sizes, zoom, strict=True):
        side = min(length, max(2, round(largest_tile(size, multiple) / scale)))
        shared = math.ceil(overlap / scale)
        count = 1 + math.ceil((length - side) / max(1, side - shared))
        if multiple:
            needed = shared + math.ceil((length - shared) / count)
            side = min(side, max(needed, int(rounded_up(needed * scale, multiple) / scale)))
        starts = np.arange(count) * (length - side) // max(1, count - 1)
        spans.append(np.stack([starts, starts + side], axis=1))
    columns, rows = spans
    x, y = np.tile(columns, (len(rows), 1)), np.repeat(rows, len(columns), axis=0)
    return np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], axis=1)


def largest_tile(tile_size: int, multiple: int | None) -> int:
    """A network that takes any size sees much the same in a tile that is a little larger."""
    return tile_size * 5 // 4 // multiple * multiple if multiple else tile_size


def rounded_up(pixels: float, multiple: int) -> int:
    return multiple * math.ceil(pixels / multiple)


def zoomed_size(
    width: int, height: int, zoom: tuple[float, float], tile_size: int
) -> tuple[int, int]:
    """A tile's size in input pixels."""
    columns, rows = (min(tile_size, max(1, round(n))) for n in (width * zoom[0], height * zoom[1]))
    return columns, rows
