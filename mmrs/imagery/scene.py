"""An opened image of any size, read window by window."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.files import file_state
from mmrs.geometry import Georeference
from mmrs.imagery.bands import (
    ALPHA,
    Bands,
    Choice,
    Names,
    as_picture,
    chosen_bands,
    data_bands,
    describe,
    picture_bands,
)
from mmrs.imagery.camera import Camera
from mmrs.imagery.deliveries.product import UNKNOWN_OFFSET
from mmrs.imagery.stretch import UNTAGGED, Encoding, Stretch, without_fill

Window = tuple[int, int, int, int]  # x, y, width, height

MAX_PIXELS = 2**30  # in memory at once: a square of 32,768 px, 3 GiB as RGB

_SAMPLED_WHOLE = 2**21  # pixels
_SAMPLE_GRID, _SAMPLE_SIDE = 12, 96
_ENOUGH_SAMPLES = 20_000
_SCAN_SIDE = 1024
_MOST_TRANSLUCENT = 0.25


class BandLayout(NamedTuple):
    """What files must have in common to be read as one."""

    names: Names  # without a last band that is a mask
    dtype: str
    encodings: Encoding
    lacks_offset: bool


class Scene:
    """The rules shared by all sources of pixels. Subclasses supply `band_names` and `read_bands`.

    `wanted` says which bands to read: a model's, a user's choice, or None for a picture.
    """

    wanted: Bands | Choice | None = None
    given_stretch: Stretch | None = None
    camera: Camera | None = None
    lacks_offset = False  # whether its product may have one, which nothing states
    band_encodings: Encoding = ()  # of every band, if the format has such tags

    def __init__(self, name: str | Path, width: int, height: int) -> None:
        self.name = str(name)
        self.width = width
        self.height = height
        self.georeference = Georeference(width, height)

    @cached_property
    def band_names(self) -> Names:
        raise NotImplementedError

    @property
    def is_8_bit(self) -> bool:
        raise NotImplementedError

    @property
    def state(self) -> object:
        """What changes whenever the pixels may have."""
        return file_state(self.name)

    @property
    def encoding(self) -> Encoding:
        """The scale and offset tags of the bands that are read."""
        tags = self.band_encodings
        own = tuple(tags[band - 1] for band in self.bands) if tags else (UNTAGGED,)
        return own[:1] if len(set(own)) == 1 else own

    @property
    def dtype(self) -> str | None:
        """The type of every band's values, or None if they differ."""
        return "uint8" if self.is_8_bit else "uint16"

    @cached_property
    def layout(self) -> BandLayout | None:
        names = self.band_names[:-1] if self.band_names[-1] == ALPHA else self.band_names
        encodings = self.band_encodings[: len(names)] or (UNTAGGED,) * len(names)
        return BandLayout(names, self.dtype, encodings, self.lacks_offset) if self.dtype else None

    def read_bands(self, window: Window, bands: list[int]) -> tuple[np.ndarray, np.ndarray | None]:
        """Stored values (H, W, bands), and which pixels hold data (None when all do)."""
        raise NotImplementedError

    @cached_property
    def bands(self) -> list[int]:
        """The numbers of the bands that are read."""
        if isinstance(self.wanted, Bands):
            return self.wanted.find(self.name, self.band_names)
        if self.wanted is not None:
            return chosen_bands(self.name, self.wanted, self.band_names)
        return picture_bands(self.band_names) or data_bands(self.band_names)

    def check_readable(self) -> None:
        """Refuse to show a model of pictures some bands that may not be red, green and blue."""
        names = self.band_names
        if self.bands and self.wanted is None and not picture_bands(names):
            advice = "the red, green and blue ones, as in --bands 3,2,1, or " if names[2:] else ""
            raise UserError(
                f"{self.name} has {describe(names)}, and the model reads colour or grey. Name "
                f"{advice}one to read as grey, as in --bands 1."
            )

    def check_offset(self) -> None:
        """Refuse to compare its values with another scene's, if they may be shifted."""
        if self.lacks_offset:
            raise UserError(
                f"{self.name} is Sentinel-2 {UNKNOWN_OFFSET}. Put the product's MTD_MSIL*.xml or "
                "STAC item beside them, or give their range with --range LOW,HIGH."
            )

    def read_values(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        return self.read_bands(window, self.bands)

    def read(self, window: Window | None = None) -> np.ndarray:
        """A picture of a window that lies inside the scene, or of all of it: (H, W, 3) uint8."""
        return self.as_picture(self.read_masked(window)[0])

    def as_picture(self, pixels: np.ndarray) -> np.ndarray:
        return as_picture(pixels, tuple(self.band_names[band - 1] for band in self.bands))

    def read_masked(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """The uint8 pixels that a network takes, with the mask of `read_bands`."""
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
        """The given one, else one fitted to this scene. 8 bits have none unless it is stated."""
        if self.is_8_bit and not (self.given_stretch and self.given_stretch.stated):
            return None
        if self.given_stretch:
            return self.given_stretch.for_encoding(self.encoding)
        return Stretch.fit(self.sample())

    def sample(self) -> np.ndarray:
        """(N, bands) stored values of pixels that hold data."""
        with self.sweeping(_SAMPLE_SIDE):
            samples = np.concatenate([self._sample(window) for window in self._sample_windows()])
        samples = without_fill(samples)
        if len(samples) < _ENOUGH_SAMPLES and self.width * self.height > _SAMPLED_WHOLE:
            with self.sweeping(_SCAN_SIDE):
                return without_fill(self._scan())
        return samples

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


def gdal_settings() -> AbstractContextManager[Any]:
    """Apply them once for many small steps, each of which would. Plain photos never load GDAL."""
    if "mmrs.imagery.gdal" not in sys.modules:
        return nullcontext()
    from mmrs.imagery.gdal import environment

    return environment()


def is_mask(values: np.ndarray) -> bool:
    """Whether a band that is tagged as alpha is one. Infrared is often tagged so, by default."""
    opaque = values.max()
    is_full = opaque in (0, 1, 255, 65535)
    return bool(is_full and ((values > 0) & (values < opaque)).mean() < _MOST_TRANSLUCENT)
