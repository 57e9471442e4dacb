"""Rasters read by windows through rasterio."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery.bands import ALPHA, RGB, Names
from mmrs.imagery.gdal import block_cache, environment, open_local, open_pages
from mmrs.imagery.header import damaged
from mmrs.imagery.jpeg import refusing_damaged_jpeg
from mmrs.imagery.scene import Scene, Window, is_mask

_UNNAMED = ("undefined", "gray")
_MIN_CACHE_BYTES = 2**24


class Raster(Scene):
    """A GeoTIFF, VRT or other file that GDAL reads. Use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.dataset = dataset = open_local(path)
        if not dataset.count or any(kind.startswith("complex") for kind in dataset.dtypes):
            dataset.close()
            raise UserError(f"{path}: it has no bands of real numbers to show.")
        super().__init__(path, dataset.width, dataset.height)
        self.pages = open_pages(dataset)
        self.meanings = dataset.colorinterp
        self.palette = self._read_palette()
        self.is_negative = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        with environment():  # a mask may be a file of its own
            flags = {flag for own in dataset.mask_flag_enums for flag in own}
        self.has_nodata = MaskFlags.nodata in flags
        self.has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        if not dataset.transform.is_identity and not dataset.transform.is_degenerate:
            place = dataset.transform, dataset.crs or None
            self.georeference = Georeference(self.width, self.height, *place)

    @cached_property
    def band_names(self) -> Names:
        if self.palette is not None:
            return RGB
        if self.pages:
            return (None,) * len(self.pages)
        # GDAL calls any three bytes red, green and blue, so descriptions come first.
        names = [(text or "").strip().lower() or None for text in self.dataset.descriptions]
        if not any(names):
            names = [None if m.name in _UNNAMED else m.name for m in self.meanings]
        for index, meaning in enumerate(self.meanings):
            if meaning == ColorInterp.alpha and names[index] in (None, ALPHA):
                names[index] = ALPHA if self._is_mask(index + 1) else None
        return tuple(names)

    def _is_mask(self, band: int) -> bool:
        if self.dataset.driver in ("PNG", "WEBP", "BMP"):
            return True
        with self.sweeping(1), self._reading():
            windows = (rasterio.windows.Window(*each) for each in self._sample_windows())
            parts = [self.dataset.read(band, window=window).ravel() for window in windows]
        return is_mask(np.concatenate(parts))

    @property
    def is_8_bit(self) -> bool:
        kinds = set(self.dataset.dtypes)
        if len(kinds) > 1:
            kinds = {self.dataset.dtypes[band - 1] for band in self.bands}
        return kinds == {"uint8"} or self.palette is not None

    def _read_palette(self) -> np.ndarray | None:
        if self.meanings[0] != ColorInterp.palette:
            return None
        colours = self.dataset.colormap(1)
        table = np.array([colours[index] for index in range(len(colours))], np.uint8)
        return table[:, :3] * (table[:, 3:] > 0)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with environment(), refusing_damaged_jpeg():
                yield
        except (RasterioError, ValueError) as error:
            raise damaged(self.path, error.__cause__ or error) from error

    def read_bands(self, window: Window, bands: list[int]) -> tuple[np.ndarray, np.ndarray | None]:
        area = rasterio.windows.Window(*window)
        stored = [1] if self.pages or self.palette is not None else bands
        names = self.band_names
        # A band that is asked for is no mask, whatever its tag.
        alpha = names.index(ALPHA) + 1 if ALPHA in names else None
        visible = valid = None
        with self._reading():
            if self.pages:
                planes = np.stack([self.pages[band - 1].read(1, window=area) for band in bands])
            else:
                planes = self.dataset.read(stored, window=area)
            if alpha and alpha not in bands:
                visible = self.dataset.read(alpha, window=area) > 0
            elif self.has_mask:
                visible = self.dataset.read_masks(stored[0], window=area) > 0
            if self.has_nodata:
                valid = self.dataset.read_masks(stored, window=area).any(axis=0)
        if self.palette is not None:
            values = self.palette[:, np.array(bands) - 1].take(planes[0], axis=0, mode="clip")
        elif planes.dtype == np.uint8 and len(planes) == 3:
            values = cv2.merge(list(planes))  # several times faster than NumPy's transposing copy
        else:
            values = np.stack(list(planes), axis=2)
        if self.is_negative and self.palette is None:
            values = -values if values.dtype.kind == "f" else ~values
        # Nodata keeps its value: a nodata of 0 or 255 also marks real shadows and white roofs.
        if visible is not None:
            values[~visible] = 0
            valid = visible if valid is None else valid & visible
        return values, valid

    def sweeping(self, rows: int) -> AbstractContextManager[None]:
        # GDAL would fill 5% of the machine's memory with blocks that are never read again. Strips
        # span the scene, so they must stay until the row of windows is done, or time is quadratic.
        dataset = self.dataset
        block_rows, block_columns = dataset.block_shapes[0]
        columns = self.width if dataset.driver == "VRT" else rows + 2 * block_columns
        pixel_bytes = sum(np.dtype(kind).itemsize for kind in dataset.dtypes) + self.has_mask
        needed = 1.25 * min(columns, self.width) * (rows + 2 * block_rows) * pixel_bytes
        return block_cache(max(_MIN_CACHE_BYTES, int(needed)))

    def close(self) -> None:
        for dataset in (self.dataset, *self.pages):
            dataset.close()
