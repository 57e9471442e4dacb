"""How an image is cut into tiles, and in what shapes and batches those enter the network."""

import math
from dataclasses import dataclass

import numpy as np

from mmrs.geometry.tiles import DEFAULT_OVERLAP, largest_tile, plan_tiles, rounded_up, zoomed_size
from mmrs.imagery import Scene
from mmrs.imagery.description import Pair, pixel_size
from mmrs.inference.backends import Backend
from mmrs.inference.tiling import Feed
from mmrs.models.card import ModelCard

# Small tiles are batched on a CPU too, which repacks each layer's weights at every call.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 2**19, 2**23
# A network that is compiled for one shape is 40% faster, which repays that in so many tiles. The
# rule asks only about the image itself, so that its result is the same in any job.
TILES_TO_SPECIALISE, _USUAL_CHIPS = 16, [(side, side) for side in (128, 256, 512, 640, 1024)]
_SEAM_MARGINS = 0.02  # of a tile: a box that ends this near a seam is taken to be cut by it


@dataclass(frozen=True)
class Feeding:
    """A network, and the arguments of `Detector` that bear on its tiles."""

    backend: Backend
    image_gsd: float | None
    overlap: int | None
    batch_size: int | None

    @property
    def card(self) -> ModelCard:
        return self.backend.card

    def tiles_and_feed(self, scene: Scene, zoom: Pair | None) -> tuple[np.ndarray, Feed]:
        size, shape = (scene.width, scene.height), self.card.input_shape
        multiple = self.card.size_divisor if self.backend.takes_any_size else None
        tiles = np.array([[0, 0, *size]])
        if zoom:
            tiles = plan_tiles(size, shape[::-1], self._overlap_at(scene, zoom), zoom, multiple)
        if zoom and multiple:
            side = largest_tile(self.card.img_scale, multiple)
            columns, rows = zoomed_size(tiles[0, 2], tiles[0, 3], zoom, side)
            shape = rounded_up(rows, multiple), rounded_up(columns, multiple)
        elif multiple and self.card.exported_by:  # which pads no more than it must
            columns, rows = self.fitted_size(scene)
            shape = rounded_up(rows, multiple), rounded_up(columns, multiple)
        recurs = len(tiles) >= TILES_TO_SPECIALISE or shape in _USUAL_CHIPS
        return tiles, Feed(shape, self._batch_size_for(shape), recurs)

    def fitted_size(self, scene: Scene) -> tuple[int, int]:
        """Return the width and height in input pixels of an image that is resized whole."""
        zoom = self.card.zoom_to_fit(scene.width, scene.height)
        return zoomed_size(scene.width, scene.height, (zoom, zoom), self.card.img_scale)

    def _overlap_at(self, scene: Scene, zoom: Pair) -> int:
        """Return enough for a large object, which is smaller where an input pixel is coarser."""
        card, own = self.card, pixel_size(scene.georeference, self.image_gsd)
        large = card.large_side or math.inf
        if own and card.imagery.gsd:
            large *= card.imagery.gsd * zoom[0] / own[0]
        side = min(card.input_shape)
        fitting = min(large + _SEAM_MARGINS * side, DEFAULT_OVERLAP * side)
        return self.overlap or round(fitting)

    def _batch_size_for(self, shape: tuple[int, int]) -> int:
        pixels = _GPU_BATCH_PIXELS if self.backend.is_gpu else _CPU_BATCH_PIXELS
        if self.backend.workers:
            return self.backend.worker_batch
        return self.batch_size or max(1, pixels // math.prod(shape))
