"""Decoded images, kept within a memory budget."""

import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import psutil

from mmrs.imagery import MAX_PIXELS, read_image, resize
from mmrs.loading.sources import View

GB = 2**30
FREE_MEMORY_SHARE = 0.4

T = TypeVar("T")


class BudgetCache(Generic[T]):
    """Keeps what arrives first. Epochs visit images at random, so evicting would gain nothing."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self.used = 0
        self._kept: dict[Hashable, T] = {}
        self._admitted: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def admits(self, key: Hashable, size: int) -> bool:
        """Whether `key` has a place, which it is given if there is room."""
        with self._lock:
            if key not in self._admitted and self.used + size <= self.budget:
                self.used += size
                self._admitted[key] = threading.Lock()
            return key in self._admitted

    def get(self, key: Hashable, size: int, load: Callable[[], T]) -> T:
        if not self.admits(key, size):
            return load()
        with self._admitted[key]:
            if key not in self._kept:
                self._kept[key] = load()
            return self._kept[key]


class ImageCache(BudgetCache[np.ndarray]):
    def pixels(self, view: View) -> np.ndarray:
        """The view's RGB pixels, which the caller must not change."""
        record, (width, height) = view.record, view.size
        if view.window is None:
            return self.get(
                view.key, 3 * width * height, lambda: resize(read_image(record.path), width, height)
            )
        # A JPEG or PNG has to be decoded from the top for any crop, so the scene is kept whole.
        area = record.width * record.height
        if area <= MAX_PIXELS and self.admits(record.path, 3 * area):
            x, y = view.window[:2]
            scene = self.get(record.path, 3 * area, lambda: read_image(record.path))
            return scene[y : y + height, x : x + width]
        return self.get(view.key, 3 * width * height, lambda: read_image(record.path, view.window))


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
