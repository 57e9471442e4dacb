"""Sweeping a scene tile by tile, in memory that does not grow with it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmrs.geometry import Boxes, Objects
from mmrs.geometry.tiles import zoomed_size
from mmrs.imagery import Scene, on_square, resize
from mmrs.imagery.resizing import Letterbox
from mmrs.inference.merging import merge_tiles
from mmrs.loading.prefetch import prefetched, read_ahead

_STRIP_PIXELS = 2**24
_CELLS = 128  # across a tile's mask of blank ground


class Feed(NamedTuple):
    """How an image's tiles enter the network. Images with equal feeds share batches."""

    shape: tuple[int, int]  # rows and columns
    batch_size: int
    recurs: bool = False  # so often that the network is worth preparing for this shape
    is_look: bool = False  # a passing one, before or after the image's own tiles


DetectBatch = Callable[[np.ndarray, Feed], list[Objects]]


@dataclass(eq=False)
class PreparedImage:
    """An opened image, and how the model will look at it."""

    scene: Scene
    tiles: np.ndarray  # (T, 4) xyxy; an image that is resized whole is one tile
    zoom: tuple[float, float] | None
    feed: Feed
    notes: list[str] = field(default_factory=list)
    area: Any = None  # the area of interest in the scene's pixels
    whole: np.ndarray | None = None  # an image that is not tiled, at the input's scale
    blank: np.ndarray | None = None  # where that holds no data
    reopen: Callable[[], Scene] | None = None

    def read(self) -> Generator["TileInput", None, None]:
        rows = int((self.tiles[:, 3] - self.tiles[:, 1]).max(initial=1))
        with self.scene.sweeping(rows) if self.zoom else nullcontext():
            for box in self.tiles:
                pixels, blank = self.whole, self.blank
                if self.zoom:
                    pixels, blank = read_tile(self.scene, box, self.feed.shape, self.zoom)
                yield TileInput(self, box, pixels, blank)

    def keep_busiest(self, objects: Objects, count: int) -> None:
        """Keep only so many tiles, those that hold most of these objects."""
        held = (Boxes(self.tiles).overlap(objects.boxes[:1000]) > 0).sum(1)
        self.tiles = self.tiles[np.sort(np.argsort(-held)[:count])]

    def merged(self, views: Sequence["TileView"]) -> Objects:
        """Return each object once, given the views of this image's tiles."""
        seen = [(v.box, v.found[~v.found.ignored]) for v in views if v.found is not None]
        if seen and not self.zoom:
            return seen[0][1]
        boxes, found = np.array([box for box, _ in seen]), [own for _, own in seen]
        return merge_tiles(boxes, found, (self.scene.width, self.scene.height), self.zoom)


class TileInput(NamedTuple):
    """One tile, as it was read."""

    image: PreparedImage
    box: np.ndarray  # xyxy
    pixels: np.ndarray | None  # at the input's scale; None if it is empty
    blank: np.ndarray | None  # a coarse mask of where it holds no data, if anywhere
    tag: Any = None  # the caller's own, which its view carries

    def padded(self) -> tuple[np.ndarray, Letterbox]:
        assert self.pixels is not None
        width, height = (self.box[2:] - self.box[:2]).tolist()
        return on_square(self.pixels, self.image.feed.shape, width, height, not self.image.zoom)


class TileView(NamedTuple):
    """What the model made of one tile."""

    box: np.ndarray
    found: Objects | None  # in the scene's pixels; None if the tile was skipped as empty
    blank: np.ndarray | None
    tag: Any


def view_tiles(
    tiles: Generator[TileInput, None, None],
    detect_batch: DetectBatch,
    workers: int = 0,
) -> Generator[list[TileView], None, None]:
    """Yield the tiles' views in order, a batch at a time. A thread reads ahead.

    Args:
        detect_batch: From (B, H, W, bands) uint8 to each image's detections, in input pixels.
        workers: Threads that call it. With none, this one does.
    """

    def view(batch: list[TileInput]) -> list[TileView]:
        seen = [tile for tile in batch if tile.pixels is not None]
        padded = [tile.padded() for tile in seen]
        inputs = [pixels for pixels, _ in padded]
        found = detect_batch(np.stack(inputs), seen[0].image.feed) if seen else []
        restored = (placed.restore(own) for (_, placed), own in zip(padded, found, strict=True))
        return [
            TileView(box, None if pixels is None else next(restored).moved(*box[:2]), blank, tag)
            for _, box, pixels, blank, tag in batch
        ]

    with (
        closing(tiles),
        closing(read_ahead(_batched(tiles))) as batches,
        closing(prefetched(view, ([b] for b in batches), workers, 2 * workers)) as results,
    ):
        yield from (views for (views,) in results)


def _batched(tiles: Iterable[TileInput]) -> Iterator[list[TileInput]]:
    """Empty tiles take no place in a batch."""
    batch: list[TileInput] = []
    count = 0
    for tile in tiles:
        if batch and tile.image.feed != batch[0].image.feed:
            yield batch
            batch, count = [], 0
        batch.append(tile)
        count += tile.pixels is not None
        if count in (0, tile.image.feed.batch_size):
            yield batch
            batch, count = [], 0
    if batch:
        yield batch


def read_tile(
    scene: Scene, box: np.ndarray, limit: int | tuple[int, int], zoom: tuple[float, float]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A tile at the input's resolution, or None if it is all nodata or one colour; its `blank`.

    `limit` is the input's side, or its rows and columns.
    """
    x, y, right, bottom = box.tolist()
    width, height = right - x, bottom - y
    rows, columns = np.minimum(
        zoomed_size(width, height, zoom, np.max(limit))[::-1], limit
    ).tolist()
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
