"""Rasters read by windows through rasterio."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery.gdal import block_cache, environment, open_local
from mmrs.imagery.header import damaged
from mmrs.imagery.scene import Scene, Window, band_indices

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_MIN_CACHE_BYTES = 2**24


class Raster(Scene):
    """A GeoTIFF, VRT or other file that GDAL reads. Use it from one thread at a time."""

    def __init__(self, path: Path, bands: Sequence[int] | None = None) -> None:
        self.path = path
        self.dataset = dataset = open_local(path)
        try:
            self.bands = self._choose_bands(bands)
        except UserError:
            dataset.close()
            raise
        self.palette = self._read_palette()
        kinds = {dataset.dtypes[band - 1] for band in self.bands}
        is_8_bit = kinds == {"uint8"} or self.palette is not None
        super().__init__(path, dataset.width, dataset.height, is_8_bit)
        with environment():  # a mask may be a file of its own
            flags = {flag for band in self.bands for flag in dataset.mask_flag_enums[band - 1]}
        # Near infrared is often tagged as alpha: a band that the user picks is not a mask.
        picks_alpha = any(dataset.colorinterp[b - 1] == ColorInterp.alpha for b in self.bands)
        self.has_nodata = MaskFlags.nodata in flags
        self.has_mask = MaskFlags.per_dataset in flags and not picks_alpha
        self.alpha_band = None
        if ColorInterp.alpha in dataset.colorinterp and not picks_alpha:
            self.alpha_band = dataset.colorinterp.index(ColorInterp.alpha) + 1
        if not dataset.transform.is_identity and not dataset.transform.is_degenerate:
            self.georeference = Georeference(
                self.width, self.height, dataset.transform, dataset.crs or None
            )

    def _choose_bands(self, bands: Sequence[int] | None) -> list[int]:
        dataset = self.dataset
        if not dataset.count or any(kind.startswith("complex") for kind in dataset.dtypes):
            raise UserError(f"{self.path}: it has no bands of real numbers to show.")
        if bands:
            return band_indices(str(self.path), bands, dataset.count)
        names = [(name or "").lower() for name in dataset.descriptions]
        if all(colour.name in names for colour in _RGB):
            return [names.index(colour.name) + 1 for colour in _RGB]
        meanings = dataset.colorinterp
        if all(colour in meanings for colour in _RGB):
            return [meanings.index(colour) + 1 for colour in _RGB]
        shown = [i for i, meaning in enumerate(meanings, 1) if meaning != ColorInterp.alpha]
        if len(shown) in (1, 3):
            return shown
        # Four bands are BGRN from one vendor and RGBN from the next.
        raise UserError(
            f"{self.path}: it has {dataset.count} bands and does not say which are red, green "
            "and blue. Name them with `mmrs predict --bands 3,2,1`, or record them in the file: "
            "rio edit-info --colorinterp 1=blue,2=green,3=red FILE"
        )

    def _read_palette(self) -> np.ndarray | None:
        band = self.bands[0]
        if len(self.bands) > 1 or self.dataset.colorinterp[band - 1] != ColorInterp.palette:
            return None
        colours = self.dataset.colormap(band)
        table = np.array([colours[index] for index in range(len(colours))], np.uint8)
        return table[:, :3] * (table[:, 3:] > 0)

    def read_values(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        area = rasterio.windows.Window(*window)
        visible = valid = None
        try:
            with environment():
                planes = self.dataset.read(self.bands, window=area)
                if self.alpha_band:
                    visible = self.dataset.read(self.alpha_band, window=area) > 0
                elif self.has_mask:
                    visible = self.dataset.read_masks(self.bands[0], window=area) > 0
                if self.has_nodata:
                    valid = self.dataset.read_masks(self.bands, window=area).any(axis=0)
        except (RasterioError, ValueError) as error:
            raise damaged(self.path, error.__cause__ or error) from error
        if self.palette is not None:
            values = self.palette.take(planes[0], axis=0, mode="clip")
        elif planes.dtype == np.uint8 and len(planes) == 3:
            values = cv2.merge(list(planes))  # several times faster than NumPy's transposing copy
        else:
            values = np.stack(list(planes), axis=2)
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
        self.dataset.close()
