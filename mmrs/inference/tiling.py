"""Sweeping a scene tile by tile, in memory that does not grow with it."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from mmrs.geometry import Objects
from mmrs.geometry.tiles import zoomed_size
from mmrs.imagery import Scene, on_square, resize
from mmrs.inference.merging import merge_tiles
from mmrs.loading.prefetch import read_ahead

_STRIP_PIXELS = 2**24

# From (B, S, S, bands) uint8 to each image's detections, in input pixels.
DetectBatch = Callable[[np.ndarray], list[Objects]]
# Told of each tile in turn: its xyxy box, and its pixels unless it was skipped as empty.
OnTile = Callable[[np.ndarray, np.ndarray | None], None]


def sweep(
    scene: Scene,
    tiles: np.ndarray,
    detect_batch: DetectBatch,
    tile_size: int,
    zoom: tuple[float, float] = (1.0, 1.0),
    batch_size: int = 4,
    on_tile: OnTile | None = None,
) -> Objects:
    """Detect in the given tiles of a scene and merge the results. A thread reads ahead."""

    def read_tiles() -> Iterator[tuple]:
        for box in tiles:
            pixels = read_tile(scene, box, tile_size, zoom)
            if on_tile:
                on_tile(box, pixels)
            if pixels is not None:
                width, height = (box[2:] - box[:2]).tolist()
                yield box, *on_square(pixels, tile_size, width, height, centred=False)

    def read_batches() -> Iterator[tuple]:
        remaining = read_tiles()
        while batch := list(islice(remaining, batch_size)):
            boxes, squares, placements = zip(*batch, strict=True)
            yield boxes, np.stack(squares), placements

    seen, views = [], []
    rows = int((tiles[:, 3] - tiles[:, 1]).max(initial=1))
    with scene.sweeping(rows), closing(read_ahead(read_batches())) as batches:
        for boxes, inputs, placements in batches:
            for box, placed, found in zip(boxes, placements, detect_batch(inputs), strict=True):
                seen.append(box)
                views.append(placed.restore(found).moved(*box[:2]))
    return merge_tiles(np.array(seen), views, (scene.width, scene.height))


def read_tile(
    scene: Scene, box: np.ndarray, tile_size: int, zoom: tuple[float, float]
) -> np.ndarray | None:
    """A tile at the input's resolution, or None if it is all nodata or all one colour."""
    x, y, right, bottom = box.tolist()
    width, height = right - x, bottom - y
    columns, rows = zoomed_size(width, height, zoom, tile_size)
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
