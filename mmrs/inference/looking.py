"""A look at a few windows of a scene, at another zoom than that of its tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product

import numpy as np

from mmrs.geometry import Objects
from mmrs.geometry.tiles import rounded_up
from mmrs.imagery import PAD_VALUE, Scene
from mmrs.imagery.description import Pair
from mmrs.inference.backends import Backend
from mmrs.inference.tiling import DetectBatch, Feed, PreparedImage, view_tiles

# From (T, 4) windows of one size in a scene, and a factor on its zoom, to what is found in each.
Look = Callable[[np.ndarray, float], list[Objects]]

GLANCE = 1 / 4  # the factor of a first look, at a sixteenth of the work
# Every image of one tile gets a glance. Padded to a few shapes, those are worth compiling for.
_GLANCE_SIDES = (160, 224, 256, 320)


@dataclass(frozen=True)
class Looking:
    """A `Look` at one scene, by a network that takes any size."""

    scene: Scene
    zoom: Pair
    backend: Backend
    detect: DetectBatch
    compiled_for: Feed | None = (
        None  # that of the scene's tiles, if the network was prepared for it
    )

    def __call__(self, windows: np.ndarray, factor: float) -> list[Objects]:
        zoom, size = (self.zoom[0] * factor, self.zoom[1] * factor), windows[0, 2:] - windows[0, :2]
        divisor, detect = self.backend.card.size_divisor, self.detect
        columns, rows = (rounded_up(max(round(side), 1), divisor) for side in size * zoom)
        feed = Feed((rows, columns), 1, is_look=True)
        if factor == GLANCE and size.tolist() == [self.scene.width, self.scene.height]:
            fitting = (n for n in _GLANCE_SIDES if n >= max(rows, columns) and n % divisor == 0)
            if side := next(fitting, None):
                feed = feed._replace(shape=(side, side), recurs=True)
        elif (tiles := self.compiled_for) and min(tiles.shape) >= max(rows, columns):
            # Compiling for another shape would take as long as a dozen tiles.
            places = (tiles.shape[0] // rows) * (tiles.shape[1] // columns)
            feed, detect = feed._replace(batch_size=places), partial(self._on_one_tile, tiles)
        workers = self.backend.workers if len(windows) > feed.batch_size else 0
        batches = view_tiles(PreparedImage(self.scene, windows, zoom, feed).read(), detect, workers)
        return [view.found or Objects.of() for batch in batches for view in batch]

    def _on_one_tile(self, tiles: Feed, images: np.ndarray, feed: Feed) -> list[Objects]:
        """Detect in images laid side by side. They repeat, since much grey would change scores."""
        (height, width), (rows, columns) = tiles.shape, feed.shape
        tile = np.full((height, width, images.shape[3]), PAD_VALUE, np.uint8)
        corners = list(
            product(range(0, width - columns + 1, columns), range(0, height - rows + 1, rows))
        )
        for (x, y), image in zip(corners, cycle(images)):
            tile[y : y + rows, x : x + columns] = image
        (found,) = self.detect(tile[None], tiles)
        views = []
        for x, y in corners[: len(images)]:
            centres = found.boxes.centres - (x, y)
            is_inside = ((centres >= 0) & (centres < (columns, rows))).all(1)
            views.append(found[is_inside].moved(-x, -y))
        return views
