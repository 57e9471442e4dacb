"""Decoded images, kept once for a machine and within a memory budget."""

import math
import threading
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from mmrs.imagery import MAX_PIXELS, read_image, resize
from mmrs.loading.shared_block import SharedBlock
from mmrs.loading.sources import View

GB = 2**30
FREE_MEMORY_SHARE = 0.4


class ImageCache:
    """Has a place for as many of `views` as fit the budget, which is filled at its first use.

    Epochs visit images at random, so evicting would gain nothing. The places follow from the
    arguments alone, so processes that give the same ones can share one `block`.
    """

    def __init__(self, views: Iterable[View] = (), budget: float = 0) -> None:
        self.size = 0
        self._places: dict[Hashable, int] = {}
        for view in views:
            for key, shape in _ways_to_keep(view):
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

    def pixels(self, view: View) -> np.ndarray:
        """The view's RGB pixels, which the caller must not change."""
        for key, shape in _ways_to_keep(view):
            if key not in self._places or self.block.bytes is None:
                continue
            place = self.block.bytes[self._places[key] :][: 1 + math.prod(shape)]
            pixels, is_scene = place[1:].reshape(shape), key != view.key
            with self._decoding.setdefault(key, threading.Lock()):
                # Two processes may both write, but they write the same bytes.
                if not place[0]:
                    pixels[:] = read_image(view.record.path) if is_scene else _decode(view)
                    place[0] = 1
            if is_scene and view.window:
                x, y, width, height = view.window
                return pixels[y : y + height, x : x + width]
            return pixels
        return _decode(view)


def _ways_to_keep(view: View) -> list[tuple[Hashable, tuple[int, int, int]]]:
    """Keys and shapes. A JPEG is decoded from the top for any crop, so the whole scene is best."""
    record, ways = view.record, [(view.key, (view.size[1], view.size[0], 3))]
    if view.window and record.width * record.height <= MAX_PIXELS:
        return [(record.path, (record.height, record.width, 3)), *ways]
    return [*ways]


def _decode(view: View) -> np.ndarray:
    return resize(read_image(view.record.path, view.window), *view.size)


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
