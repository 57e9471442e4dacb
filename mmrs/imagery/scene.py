"""An opened image of any size, read window by window."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery.stretch import Stretch

Window = tuple[int, int, int, int]  # x, y, width, height

MAX_PIXELS = 2**30  # in memory at once: a square of 32,768 px, 3 GiB as RGB

_SAMPLED_WHOLE = 2**21  # pixels
_SAMPLE_GRID, _SAMPLE_SIDE = 12, 96
_ENOUGH_SAMPLES = 20_000
_SCAN_SIDE = 1024


class Scene:
    """The rules shared by all sources of pixels. Subclasses supply `read_values`."""

    def __init__(self, name: str | Path, width: int, height: int, is_8_bit: bool) -> None:
        self.name = str(name)
        self.width = width
        self.height = height
        self.is_8_bit = is_8_bit
        self.georeference = Georeference(width, height)

    def read_values(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """Stored values (H, W, 1 or 3), and which pixels hold data (None when all do)."""
        raise NotImplementedError

    def read(self, window: Window | None = None) -> np.ndarray:
        """RGB uint8 pixels of a window that lies inside the scene, or of all of it."""
        return self.read_masked(window)[0]

    def read_masked(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """As `read`, with the mask of `read_values`."""
        x, y, width, height = map(int, window or (0, 0, self.width, self.height))
        if not (0 <= x < x + width <= self.width and 0 <= y < y + height <= self.height):
            raise ValueError(f"window {window} leaves {self.name} ({self.width}x{self.height})")
        self.check_fits_memory(width, height)
        values, valid = self.read_values((x, y, width, height))
        pixels = np.ascontiguousarray(self.stretch(values) if self.stretch else values)
        if pixels.shape[2] == 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        return pixels, valid

    def check_fits_memory(self, width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise UserError(
                f"{self.name}: {width:,} x {height:,} px is over the limit of {MAX_PIXELS:,} "
                "pixels read at once. A GeoTIFF of any size can be read in crops or tiles."
            )

    @cached_property
    def stretch(self) -> Stretch | None:
        """The scene's one stretch; None for 8-bit imagery."""
        if self.is_8_bit:
            return None
        with self.sweeping(_SAMPLE_SIDE):
            samples = np.concatenate([self._sample(window) for window in self._sample_windows()])
        if len(samples) < _ENOUGH_SAMPLES and self.width * self.height > _SAMPLED_WHOLE:
            with self.sweeping(_SCAN_SIDE):
                samples = self._scan()
        return Stretch.fit(samples)

    def _sample_windows(self) -> Iterator[Window]:
        """A small scene whole, else an even grid of patches, whose cost ignores the size."""

        def spans(length: int) -> list[tuple[int, int]]:
            if length <= _SAMPLE_GRID * _SAMPLE_SIDE or self.width * self.height <= _SAMPLED_WHOLE:
                return [(0, length)]
            starts = np.linspace(0, length - _SAMPLE_SIDE, _SAMPLE_GRID)
            return [(int(start), _SAMPLE_SIDE) for start in starts]

        for y, height in spans(self.height):
            for x, width in spans(self.width):
                yield x, y, width, height

    def _scan(self) -> np.ndarray:
        """Sample every part of a scene so sparse that the grid missed its data."""
        parts = []
        for y in range(0, self.height, _SCAN_SIDE):
            for x in range(0, self.width, _SCAN_SIDE):
                size = min(_SCAN_SIDE, self.width - x), min(_SCAN_SIDE, self.height - y)
                samples = self._sample((x, y, *size))
                parts.append(samples[:: 1 + len(samples) // _ENOUGH_SAMPLES].copy())
        return np.concatenate(parts)

    def _sample(self, window: Window) -> np.ndarray:
        values, valid = self.read_values(window)
        # Zero in every band is the collar of a scene that declares no nodata value.
        keep = values.any(axis=2) & np.isfinite(values).all(axis=2)
        return values[keep if valid is None else keep & valid]

    def sweeping(self, rows: int) -> AbstractContextManager[Any]:
        """Bound caches while windows of `rows` rows are read from left to right."""
        return nullcontext()

    def close(self) -> None:
        """Release the file, if one is held."""

    def __enter__(self) -> "Scene":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def band_indices(name: str, bands: Sequence[int], count: int) -> list[int]:
    """Check a user's choice of bands, which count from 1."""
    if len(bands) not in (1, 3) or not all(1 <= band <= count for band in bands):
        raise UserError(
            f"{name}: cannot use bands {','.join(map(str, bands))}. Give one band (grey) or "
            f"three (red, green, blue), each from 1 to {count}."
        )
    return list(bands)
