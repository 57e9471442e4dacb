"""Sweeping a scene tile by tile, in memory that does not grow with it."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmrs.errors import UserError
from mmrs.imagery import PAD_VALUE, Letterbox, Scene, open_scene, resize
from mmrs.loading.prefetch import read_ahead

from .detections import DetectBatch, Detections
from .merging import merge_tiles

DEFAULT_OVERLAP = 0.2  # of the tile
_STRIP_PIXELS = 2**24

# Told of each tile in turn: its xyxy box, and its pixels unless it was skipped as empty.
OnTile = Callable[[np.ndarray, np.ndarray | None], None]


def detect_tiled(
    path: str | Path | np.ndarray,
    detect_batch: DetectBatch,
    tile_size: int,
    overlap: int | None = None,
    batch_size: int = 4,
) -> Detections:
    """Detect in one image at its own resolution, through tiles of `tile_size`."""
    with open_scene(path) as scene:
        tiles = plan_tiles((scene.width, scene.height), tile_size, overlap)
        return sweep(scene, tiles, detect_batch, tile_size, batch_size=batch_size)


def check_overlap(overlap: int | None, tile_size: int) -> int:
    """The overlap in input pixels, or its default."""
    if overlap is None:
        return round(DEFAULT_OVERLAP * tile_size)
    if not 0 < overlap < tile_size:
        raise UserError(
            f"The overlap is in pixels, from 1 to {tile_size - 1} for this model, not {overlap}. "
            "Make it larger than the largest object."
        )
    return overlap


def plan_tiles(
    scene_size: tuple[int, int],
    tile_size: int,
    overlap: int | None = None,
    zoom: tuple[float, float] = (1.0, 1.0),
) -> np.ndarray:
    """(T, 4) xyxy tiles in reading order: the fewest that overlap enough, evenly spread.

    `tile_size` and `overlap` are in input pixels, and `zoom` is input pixels per scene pixel.
    """
    overlap = check_overlap(overlap, tile_size)
    spans = []
    for length, scale in zip(scene_size, zoom, strict=True):
        side = min(length, max(2, round(tile_size / scale)))
        stride = max(1, side - math.ceil(overlap / scale))
        count = 1 + math.ceil((length - side) / stride)
        starts = np.arange(count) * (length - side) // max(1, count - 1)
        spans.append(np.stack([starts, starts + side], axis=1))
    columns, rows = spans
    x, y = np.tile(columns, (len(rows), 1)), np.repeat(rows, len(columns), axis=0)
    return np.stack([x[:, 0], y[:, 0], x[:, 1], y[:, 1]], axis=1)


class _Tile(NamedTuple):
    box: np.ndarray
    pixels: np.ndarray  # at the resolution of the input


def sweep(
    scene: Scene,
    tiles: np.ndarray,
    detect_batch: DetectBatch,
    tile_size: int,
    zoom: tuple[float, float] = (1.0, 1.0),
    batch_size: int = 4,
    on_tile: OnTile | None = None,
) -> Detections:
    """Detect in the given tiles of a scene and merge the results. A thread reads ahead."""

    def read_tiles() -> Iterator[_Tile]:
        for box in tiles:
            pixels = read_tile(scene, box, tile_size, zoom)
            if on_tile:
                on_tile(box, pixels)
            if pixels is not None:
                yield _Tile(box, pixels)

    def read_batches() -> Iterator[tuple[list[_Tile], np.ndarray]]:
        remaining = read_tiles()
        while batch := list(islice(remaining, batch_size)):
            inputs = np.full((len(batch), tile_size, tile_size, 3), PAD_VALUE, np.uint8)
            for square, (_, pixels) in zip(inputs, batch, strict=True):
                square[: pixels.shape[0], : pixels.shape[1]] = pixels
            yield batch, inputs

    seen, views = [], []
    rows = int((tiles[:, 3] - tiles[:, 1]).max(initial=1))
    with scene.sweeping(rows), closing(read_ahead(read_batches())) as batches:
        for batch, inputs in batches:
            for tile, (boxes, scores, labels) in zip(batch, detect_batch(inputs), strict=True):
                seen.append(tile.box)
                views.append(Detections.of(_to_scene(boxes, tile), scores, labels))
    return merge_tiles(np.array(seen), views, (scene.width, scene.height))


def read_tile(
    scene: Scene, box: np.ndarray, tile_size: int, zoom: tuple[float, float]
) -> np.ndarray | None:
    """A tile at the input's resolution, or None if it is all nodata or all one colour."""
    x, y, right, bottom = box.tolist()
    width, height = right - x, bottom - y
    columns = min(tile_size, max(1, round(width * zoom[0])))
    rows = min(tile_size, max(1, round(height * zoom[1])))
    # A tile that shrinks a lot is large in the file, so it is narrowed strip by strip.
    step = max(1, _STRIP_PIXELS // width)
    strips, has_data = [], False
    for top in range(y, bottom, step):
        pixels, valid = scene.read_masked((x, top, width, min(step, bottom - top)))
        has_data = has_data or valid is None or bool(valid.any())
        strips.append(resize(pixels, columns, rows if step >= height else len(pixels)))
    pixels = resize(np.vstack(strips), columns, rows)
    is_uniform = (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all()
    return pixels if has_data and not is_uniform else None


def _to_scene(boxes: np.ndarray, tile: _Tile) -> np.ndarray:
    x, y, right, bottom = tile.box.tolist()
    width, height = right - x, bottom - y
    rows, columns = tile.pixels.shape[:2]
    placement = Letterbox(width, height, columns / width, rows / height, left=0, top=0)
    return placement.restore(boxes) + np.array([x, y, x, y])
