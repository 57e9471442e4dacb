"""Decoded images, kept once for a machine and within a memory budget."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import psutil

from mmrs.cores import cgroup_limits
from mmrs.imagery import MAX_PIXELS, Imagery, Window, read_input, resize
from mmrs.loading.shared_block import SharedBlock
from mmrs.loading.sources import TrainingView, without_ignored

GB = 2**30
FREE_MEMORY_SHARE = 0.4
Shape = tuple[int, int, int]


class ImageCache:
    """Has a place for as many of `views` as fit the budget, which is filled at its first use.

    Epochs visit images at random, so evicting would gain nothing. The places follow from the
    arguments alone, so processes that give the same ones can share one `block`.
    """

    def __init__(
        self, views: Sequence[TrainingView] = (), budget: float = 0, imagery: Imagery | None = None
    ) -> None:
        self.imagery, self.size = imagery or Imagery(), 0
        self._places: dict[Hashable, int] = {}

        def has_place(key: Hashable, shape: Shape) -> bool:
            needed = 1 + math.prod(shape)  # the first byte says that the rest is written
            if key not in self._places and self.size + needed <= budget:
                self._places[key] = self.size
                self.size += needed
            return key in self._places

        for view in views:
            any(has_place(*way) for way in self._ways_to_keep(view))
        # Shrinking a crop costs more than all else in drawing a sample.
        for view in views:
            if view.window and view.size[0] < view.window[2]:
                has_place(*self._ways_to_keep(view)[-1])
        self.block = SharedBlock(self.size)
        self._decoding: dict[Hashable, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_decoding": {}}

    def pixels(self, view: TrainingView) -> np.ndarray:
        """What training sees of a view. The caller must not change it."""
        return without_ignored(view, self.decoded(view))

    def decoded(self, view: TrainingView) -> np.ndarray:
        *whole, own = self._ways_to_keep(view)

        def make() -> np.ndarray:
            if not (view.window and whole and self._holds(whole[0][0])):
                return self._decode(view, view.window, *view.size)
            (x, y, width, height), size = view.window, (view.record.width, view.record.height)
            pixels = self._kept(*whole[0], lambda: self._decode(view, None, *size))
            return resize(pixels[y : y + height, x : x + width], *view.size)

        return self._kept(*own, make) if self._holds(view.key) else make()

    def _holds(self, key: Hashable) -> bool:
        return key in self._places and self.block.bytes is not None

    def _kept(self, key: Hashable, shape: Shape, make: Callable[[], np.ndarray]) -> np.ndarray:
        block: Any = self.block.bytes
        place = block[self._places[key] :][: 1 + math.prod(shape)]
        pixels = place[1:].reshape(shape)
        with self._decoding.setdefault(key, threading.Lock()):
            # Two processes may both write, but they write the same bytes.
            if not place[0]:
                pixels[:] = make()
                place[0] = 1
        return pixels

    def _ways_to_keep(self, view: TrainingView) -> list[tuple[Hashable, Shape]]:
        """A JPEG is decoded from the top for any crop, so the whole image comes first."""
        record, bands = view.record, self.imagery.channels
        own = view.key, (view.size[1], view.size[0], bands)
        if view.window and record.width * record.height <= MAX_PIXELS:
            return [(record.path, (record.height, record.width, bands)), own]
        return [own]

    def _decode(
        self, view: TrainingView, window: Window | None, width: int, height: int
    ) -> np.ndarray:
        return resize(read_input(view.record.path, window, self.imagery), width, height)


def ram_budget(cache_gb: float | str) -> float:
    """Bytes for this machine's caches."""
    if cache_gb != "auto":
        return float(cache_gb) * GB
    # A container or a Slurm job has less memory than its machine.
    limits = [
        size for (size,) in cgroup_limits("memory", ["memory.limit_in_bytes"], ["memory.max"])
    ]
    return FREE_MEMORY_SHARE * min([psutil.virtual_memory().available, *limits])
