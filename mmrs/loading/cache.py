"""Decoded images, kept once for a machine and within a memory budget."""

import math
import threading
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from mmrs.imagery import MAX_PIXELS, Imagery, Window, read_input, resize
from mmrs.loading.shared_block import SharedBlock
from mmrs.loading.sources import TrainingView, without_ignored

GB = 2**30
FREE_MEMORY_SHARE = 0.4


class ImageCache:
    """Has a place for as many of `views` as fit the budget, which is filled at its first use.

    Epochs visit images at random, so evicting would gain nothing. The places follow from the
    arguments alone, so processes that give the same ones can share one `block`.
    """

    def __init__(
        self, views: Iterable[TrainingView] = (), budget: float = 0, imagery: Imagery | None = None
    ) -> None:
        self.imagery, self.size = imagery or Imagery(), 0
        self._places: dict[Hashable, int] = {}
        for view in views:
            for key, shape in self._ways_to_keep(view):
                needed = 1 + math.prod(shape)  # the first byte says that the rest is written
                if key not in self._places and self.size + needed <= budget:
                    self._places[key] = self.size
                    self.size += needed
                if key in self._places:
                    break
        self.block = SharedBlock(self.size)
        self._decoding: dict[Hashable, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_decoding": {}}

    def pixels(self, view: TrainingView) -> np.ndarray:
        """What training sees of a view. The caller must not change it."""
        return without_ignored(view, self.decoded(view))

    def decoded(self, view: TrainingView) -> np.ndarray:
        for key, shape in self._ways_to_keep(view):
            if key not in self._places or self.block.bytes is None:
                continue
            place = self.block.bytes[self._places[key] :][: 1 + math.prod(shape)]
            pixels, window = place[1:].reshape(shape), view.window if key == view.key else None
            with self._decoding.setdefault(key, threading.Lock()):
                # Two processes may both write, but they write the same bytes.
                if not place[0]:
                    pixels[:] = self._decode(view, window, shape[1], shape[0])
                    place[0] = 1
            if view.window and not window:
                x, y, width, height = view.window
                return resize(pixels[y : y + height, x : x + width], *view.size)
            return pixels
        return self._decode(view, view.window, *view.size)

    def _ways_to_keep(self, view: TrainingView) -> Iterator[tuple[Hashable, tuple[int, int, int]]]:
        """Keys and shapes. A JPEG is decoded from the top for any crop, so the whole is best."""
        record, bands = view.record, self.imagery.channels
        if view.window and record.width * record.height <= MAX_PIXELS:
            yield record.path, (record.height, record.width, bands)
        yield view.key, (view.size[1], view.size[0], bands)

    def _decode(
        self, view: TrainingView, window: Window | None, width: int, height: int
    ) -> np.ndarray:
        return resize(read_input(view.record.path, window, self.imagery), width, height)


def ram_budget(cache_gb: float | str) -> float:
    """Bytes for this machine's caches."""
    if cache_gb != "auto":
        return float(cache_gb) * GB
    return FREE_MEMORY_SHARE * min([psutil.virtual_memory().available, *_cgroup_limits()])


def _cgroup_limits() -> list[int]:
    """A container or a Slurm job has less memory than its machine."""
    membership = Path("/proc/self/cgroup")
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        if controller in ("", "memory"):
            name = "memory.limit_in_bytes" if controller else "memory.max"
            folder = Path(group.lstrip("/"))
            files += [
                Path("/sys/fs/cgroup", controller, f, name) for f in (folder, *folder.parents)
            ]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit.isdigit()]
