"""Sweeping a scene tile by tile, in memory that does not grow with it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmrs.geometry import Objects
from mmrs.geometry.tiles import zoomed_size
from mmrs.imagery import Scene, on_square, resize
from mmrs.inference.merging import merge_tiles
from mmrs.loading.prefetch import read_ahead

_STRIP_PIXELS = 2**24
_CELLS = 128  # across a tile's mask of blank ground

# From (B, S, S, bands) uint8 to each image's detections, in input pixels.
DetectBatch = Callable[[np.ndarray], list[Objects]]
# Told of each tile in turn: its xyxy box, and its pixels unless it was skipped as empty.
OnTile = Callable[[np.ndarray, np.ndarray | None], None]


class TileView(NamedTuple):
    """What the model made of one tile."""

    box: np.ndarray  # xyxy
    found: Objects | None  # in the scene's pixels; None if the tile was skipped as empty
    blank: np.ndarray | None  # a coarse mask of where it holds no data, if anywhere


@dataclass(eq=False)
class PreparedImage:
    """An opened image, and how the model will look at it."""

    scene: Scene
    tiles: np.ndarray  # (T, 4) xyxy; an image that is resized whole is one tile
    zoom: tuple[float, float] | None
    notes: list[str] = field(default_factory=list)
    area: Any = None  # the area of interest in the scene's pixels
    whole: np.ndarray | None = None  # an image that is not tiled, at the input's scale
    blank: np.ndarray | None = None  # where that holds no data
    reopen: Callable[[], Scene] | None = None

    def merged(self, views: Sequence[TileView]) -> Objects:
        """Return each object once, given the views of this image's tiles."""
        seen = [(view.box, view.found) for view in views if view.found is not None]
        if seen and not self.zoom:
            return seen[0][1]
        boxes, found = np.array([box for box, _ in seen]), [own for _, own in seen]
        return merge_tiles(boxes, found, (self.scene.width, self.scene.height), self.zoom)


def view_tiles(
    images: Sequence[PreparedImage],
    detect_batch: DetectBatch,
    tile_size: int,
    batch_size: int,
    on_tile: OnTile | None = None,
) -> Generator[list[TileView], None, None]:
    """Yield the views of all the images' tiles in order, a batch at a time.

    Empty tiles take no place in a batch. A thread reads ahead.
    """
    tiles = [(image, box) for image in images for box in image.tiles]

    def read_batches() -> Iterator[tuple]:
        listed, squares = [], []
        for number, (image, box) in enumerate(tiles, 1):
            pixels, blank, placed = image.whole, image.blank, None
            if image.zoom:
                pixels, blank = read_tile(image.scene, box, tile_size, image.zoom)
            if on_tile:
                on_tile(box, pixels)
            if pixels is not None:
                width, height = (box[2:] - box[:2]).tolist()
                square, placed = on_square(pixels, tile_size, width, height, centred=not image.zoom)
                squares.append(square)
            listed.append((box, placed, blank))
            if len(squares) in (0, batch_size) or number == len(tiles):
                yield listed, np.stack(squares) if squares else None
                listed, squares = [], []

    with ExitStack() as reading:
        # The last bound on the cache holds, and the widest scene needs the most.
        for image in sorted((i for i in images if i.zoom), key=lambda i: i.scene.width):
            rows = int((image.tiles[:, 3] - image.tiles[:, 1]).max(initial=1))
            reading.enter_context(image.scene.sweeping(rows))
        for listed, inputs in reading.enter_context(closing(read_ahead(read_batches()))):
            found = iter(() if inputs is None else detect_batch(inputs))
            yield [
                TileView(box, placed and placed.restore(next(found)).moved(*box[:2]), blank)
                for box, placed, blank in listed
            ]


def read_tile(
    scene: Scene, box: np.ndarray, tile_size: int, zoom: tuple[float, float]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A tile at the input's resolution, or None if it is all nodata or one colour; its `blank`."""
    x, y, right, bottom = box.tolist()
    width, height = right - x, bottom - y
    columns, rows = zoomed_size(width, height, zoom, tile_size)
    # A tile that shrinks a lot is large in the file, so it is narrowed strip by strip.
    step = max(1, _STRIP_PIXELS // width)
    strips, masks, has_data = [], [], False
    for top in range(y, bottom, step):
        pixels, valid = scene.read_masked((x, top, width, min(step, bottom - top)))
        has_data = has_data or valid is None or bool(valid.any())
        strips.append(resize(pixels, columns, rows if step >= height else len(pixels)))
        masks.append(np.ones((len(pixels), _CELLS), bool) if valid is None else _narrowed(valid))
    pixels = resize(np.vstack(strips), columns, rows)
    is_uniform = (pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all()
    return pixels if has_data and not is_uniform else None, blank_cells(pixels, np.vstack(masks))


def blank_cells(pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray | None:
    """Nodata, and a black or white collar that no tag declares, but not specks of either."""
    cells = cv2.resize(pixels, (_CELLS, _CELLS), interpolation=cv2.INTER_NEAREST_EXACT)
    if cells.all() and cells.max() < 255 and (valid is None or valid.all()):
        return None
    black, white = (
        np.logical_and.reduce([band == value for band in cells.transpose(2, 0, 1)])
        for value in (0, 255)
    )
    if valid is not None:
        black |= ~_narrowed(_narrowed(valid).T).T
    black, white = (
        cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
        for mask in (black, white)
    )
    # A roof may be pure white too, but a collar reaches the edge.
    patches = cv2.connectedComponents(np.pad(white, 1, constant_values=1))[1]
    blank = black.view(bool) | (patches[1:-1, 1:-1] == patches[0, 0])
    return blank if blank.any() else None


def _narrowed(mask: np.ndarray) -> np.ndarray:
    return mask[:, ((np.arange(_CELLS) + 0.5) * mask.shape[1] / _CELLS).astype(int)]
