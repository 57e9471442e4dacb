"""Rasters read by windows through rasterio."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import cv2
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError

from mmrs.errors import UserError
from mmrs.files import file_state
from mmrs.geometry import Georeference
from mmrs.imagery.bands import ALPHA, RGB, Names
from mmrs.imagery.camera import Camera
from mmrs.imagery.dates import AcquisitionTime, date_in
from mmrs.imagery.deliveries.finding import raster_file
from mmrs.imagery.deliveries.product import OFFSET_TAG
from mmrs.imagery.gdal import (
    block_cache,
    environment,
    files_behind,
    open_local,
    open_pages,
    open_remote,
    remote_version,
)
from mmrs.imagery.header import damaged
from mmrs.imagery.jpeg import refusing_damaged_jpeg
from mmrs.imagery.remote import RETRY_SECONDS, is_url, public_name, without_secrets
from mmrs.imagery.scene import Scene, Window, is_mask
from mmrs.imagery.sensor_model import rough_view
from mmrs.imagery.stretch import UNTAGGED

Result = TypeVar("Result")
Values = tuple[np.ndarray, np.ndarray | None]

_UNNAMED = ("undefined", "gray")
_STREAMS = ("JPEG", "PNG", "WEBP")  # nothing after their first damage can be trusted
_MOST_LOST_IN_A_ROW = 4  # blocks of a remote file, after which it is the link that has failed


class Raster(Scene):
    """A GeoTIFF, VRT or other file that GDAL reads. Use it from one thread at a time."""

    def __init__(
        self, source: str | Path, holes: dict[Window, str] | None = None, with_place: bool = True
    ) -> None:
        self._with_place = with_place
        self.url = str(source) if is_url(source) else None
        self.path = Path(source)
        with nullcontext() if self.url else environment():  # once, for all that follows
            self._open()
            self._describe(holes)

    def _describe(self, holes: dict[Window, str] | None) -> None:
        dataset = self.dataset
        super().__init__(public_name(self.url or self.path), dataset.width, dataset.height)
        if not dataset.count or any(kind.startswith("complex") for kind in dataset.dtypes):
            dataset.close()
            raise UserError(f"{self.name}: it has no bands of real numbers to show.")
        self.holes = None if dataset.driver in _STREAMS else holes
        self._lost_in_a_row, self._is_spoilt = 0, False
        self._block_shape, self._types = dataset.block_shapes[0], dataset.dtypes
        with environment(self.url):  # any of these may be in a file of its own
            self.meanings, self._descriptions = dataset.colorinterp, dataset.descriptions
            self.palette = self._read_palette()
            self.lacks_offset = dataset.driver == "VRT" and OFFSET_TAG in dataset.tags()
            self.is_negative = dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
            pairs = zip(dataset.scales, dataset.offsets, strict=True)
            tags = tuple(p if 0 < p[0] < np.inf and abs(p[1]) < np.inf else UNTAGGED for p in pairs)
            self.band_encodings = () if self.pages or self.palette is not None else tags
            flags = {flag for own in dataset.mask_flag_enums for flag in own}
        self.has_nodata = MaskFlags.nodata in flags
        self.has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        if not dataset.transform.is_identity and not dataset.transform.is_degenerate:
            place = dataset.transform, dataset.crs or None
            self.georeference = Georeference(self.width, self.height, *place)

    def _open(self) -> None:
        if self.url:
            self.dataset, self.pages = self._retrying(partial(open_remote, self.url)), []
        else:
            self.dataset = open_local(raster_file(self.path), with_place=self._with_place)
            self.pages = open_pages(self.dataset)

    @property
    def acquired_at(self) -> AcquisitionTime | None:
        with environment(self.url):  # a vendor's side file is read too
            return date_in({**self.dataset.tags(), **self.dataset.tags(ns="IMAGERY")})

    @property
    def rough_view(self) -> Camera | None:
        """None if it is on a map, or nothing says where it lies."""
        if self.georeference.transform:
            return None
        with environment(self.url):  # RPCs may be in a side file
            return rough_view(self.dataset)

    @property
    def state(self) -> object:
        if self.url:
            return self.url, remote_version(self.url) or uuid4().hex
        return list(map(file_state, files_behind(self.dataset)))

    @property
    def dtype(self) -> str | None:
        return self._type_of([1]).name if len(set(self._types)) == 1 else None

    @cached_property
    def band_names(self) -> Names:
        if self.palette is not None:
            return RGB
        if self.pages:
            return (None,) * len(self.pages)
        # GDAL calls any three bytes red, green and blue, so descriptions come first.
        names = [(text or "").strip().lower() or None for text in self._descriptions]
        if not any(names):
            names = [None if m.name in _UNNAMED else m.name for m in self.meanings]
        for index, meaning in enumerate(self.meanings):
            if meaning == ColorInterp.alpha and names[index] in (None, ALPHA):
                names[index] = ALPHA if self._is_mask(index + 1) else None
        return tuple(names)

    def _is_mask(self, band: int) -> bool:
        if self.dataset.driver in ("PNG", "WEBP", "BMP", "MBTiles", "GPKG"):
            return True

        def read(window: Window) -> Values:
            return self.dataset.read(band, window=rasterio.windows.Window(*window))[..., None], None

        with self.sweeping(1):
            parts = [
                self._read(read, window, [band])[0].ravel() for window in self._sample_windows()
            ]
        return is_mask(np.concatenate(parts))

    @property
    def is_8_bit(self) -> bool:
        return self._type_of(self.bands if len(set(self._types)) > 1 else [1]) == np.uint8

    def _type_of(self, bands: list[int]) -> np.dtype:
        if self.palette is not None:
            return self.palette.dtype
        return np.result_type(*(self._types[0 if self.pages else band - 1] for band in bands))

    def _read_palette(self) -> np.ndarray | None:
        if self.meanings[0] != ColorInterp.palette:
            return None
        colours = self.dataset.colormap(1)
        table = np.array([colours[index] for index in range(len(colours))], np.uint8)
        return table[:, :3] * (table[:, 3:] > 0)

    def _retrying(self, attempt: Callable[[], Result]) -> Result:
        waits = list(RETRY_SECONDS if self.url else ())
        while True:
            try:
                with environment(self.url):
                    return attempt()
            except (RasterioError, ValueError) as error:
                cause = error.__cause__ or error
                if not self.url:
                    raise damaged(self.path, cause) from error
                if not waits:
                    raise UserError(
                        f"{public_name(self.url)}: not read as a GeoTIFF in "
                        f"{len(RETRY_SECONDS) + 1} attempts ({without_secrets(cause, self.url)}). "
                        "It must be whole, and on a server that answers range requests."
                    ) from None
            time.sleep(waits.pop(0))

    def _read_whole(self, read: Callable[[Window], Values], window: Window) -> Values:
        def attempt() -> Values:
            # After a failure GDAL keeps the error pending, and may keep a block of garbage.
            if self._is_spoilt:
                self.close()
                if self.url:
                    self.dataset = open_remote(self.url)
                else:
                    self._open()
            self._is_spoilt = True
            with refusing_damaged_jpeg():
                values = read(window)
            self._is_spoilt = False
            return values

        return self._retrying(attempt)

    def _read(self, read: Callable[[Window], Values], window: Window, bands: list[int]) -> Values:
        """A window of these bands, around its unreadable blocks if `holes` is kept."""
        if self.holes is None:
            return self._read_whole(read, window)
        if not any(_meet(window, hole) for hole in self.holes):
            try:
                return self._read_whole(read, window)
            except UserError:
                pass  # block by block, then
        x, y, width, height = window
        values = np.zeros((height, width, len(bands)), self._type_of(bands))
        valid = np.zeros((height, width), bool)
        rows, columns = self._block_shape
        for top, left in product(
            range(y - y % rows, y + height, rows), range(x - x % columns, x + width, columns)
        ):
            block = (left, top, min(columns, self.width - left), min(rows, self.height - top))
            if block in self.holes or not (part := _meet(window, block)):
                continue
            cells = np.s_[part[1] - y : part[1] - y + part[3], part[0] - x : part[0] - x + part[2]]
            try:
                own, mask = self._read_whole(read, part)
            except UserError as error:
                self._lost_in_a_row += 1
                if self.url and self._lost_in_a_row >= _MOST_LOST_IN_A_ROW:
                    raise
                self.holes[block] = str(error)
            else:
                self._lost_in_a_row = 0
                values[cells], valid[cells] = own, True if mask is None else mask
        return values, valid

    def read_bands(self, window: Window, bands: list[int]) -> Values:
        names = self.band_names
        # A band that is asked for is no mask, whatever its tag.
        alpha = names.index(ALPHA) + 1 if ALPHA in names else None
        read = partial(self._read_bands, bands=bands, alpha=alpha)
        return self._read(read, window, bands)

    def _read_bands(self, window: Window, bands: list[int], alpha: int | None) -> Values:
        area = rasterio.windows.Window(*window)
        stored = [1] if self.pages or self.palette is not None else bands
        visible = valid = None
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
        block_rows, block_columns = self._block_shape
        columns = self.width if self.dataset.driver == "VRT" else rows + 2 * block_columns
        pixel_bytes = sum(np.dtype(kind).itemsize for kind in self._types) + self.has_mask
        needed = 1.25 * min(columns, self.width) * (rows + 2 * block_rows) * pixel_bytes
        return block_cache(int(needed))

    def close(self) -> None:
        with environment(self.url) if self.url else nullcontext():
            for dataset in (self.dataset, *self.pages):
                dataset.close()


def _meet(a: Window, b: Window) -> Window | None:
    x, y = max(a[0], b[0]), max(a[1], b[1])
    width, height = min(a[0] + a[2], b[0] + b[2]) - x, min(a[1] + a[3], b[1] + b[3]) - y
    return (x, y, width, height) if width > 0 and height > 0 else None
