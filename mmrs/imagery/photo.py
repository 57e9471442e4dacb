"""Images that are decoded whole: ordinary picture files, and arrays."""

from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery.bands import ALPHA, RGB, Names
from mmrs.imagery.deliveries.web_tiles import place_by_name
from mmrs.imagery.header import Header, damaged
from mmrs.imagery.jpeg import decode_strictly
from mmrs.imagery.scene import Scene, Window, is_mask

# EXIF orientation -> (swap the axes, then row step, column step)
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class _DecodedScene(Scene):
    @cached_property
    def values(self) -> np.ndarray:
        """(H, W, bands)."""
        raise NotImplementedError

    def read_bands(self, window: Window, bands: list[int]) -> tuple[np.ndarray, np.ndarray | None]:
        x, y, width, height = window
        stored = self.values[y : y + height, x : x + width]
        count = stored.shape[2]
        is_all = bands == list(range(1, count + 1))
        values = stored if is_all else stored[..., np.array(bands) - 1]
        if self.band_names[-1] != ALPHA or count in bands or (valid := stored[..., -1] > 0).all():
            return values, None
        return values * valid[..., None], valid


class ArrayScene(_DecodedScene):
    """Pixels that the caller already holds."""

    def __init__(self, array: np.ndarray) -> None:
        values = array[..., None] if array.ndim == 2 else array
        usable = values.ndim == 3 and values.size and values.dtype.kind in "uif"
        has_too_many_bands = usable and values.shape[2] > max(4, min(values.shape[:2]))
        if has_too_many_bands and len(values) <= values.shape[1]:
            raise UserError(
                f"This array of shape {array.shape} has its bands first, as rasterio reads them, "
                "and they must come last: pass array.transpose(1, 2, 0). Or pass the open dataset "
                "itself, whose results are then on the map."
            )
        if has_too_many_bands or not usable:
            raise UserError(
                "An image array must be height x width, or height x width x bands; this one is "
                f"{array.dtype} of shape {array.shape}."
            )
        super().__init__("array", values.shape[1], values.shape[0])
        self.values = values
        has_alpha = values.shape[2] in (2, 4) and values.dtype == np.uint8
        self.band_names = (None,) * (values.shape[2] - has_alpha) + (ALPHA,) * has_alpha

    @property
    def is_8_bit(self) -> bool:
        return self.values.dtype == np.uint8


class Photo(_DecodedScene):
    """A JPEG, PNG, BMP, WebP or 8-bit TIFF file, decoded at the first read."""

    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(path, *header.upright_size)
        self.check_fits_memory(self.width, self.height)
        self.path = path
        self.header, self.camera = header, header.camera
        size, gsd = header.upright_size, header.camera and header.camera.gsd
        self.georeference = place_by_name(path, size) or Georeference(*size, gsd=gsd)

    @cached_property
    def band_names(self) -> Names:
        colours: Names = (None,) if self.header.is_grey else RGB
        if self.header.format != "TIFF":
            return colours + (ALPHA,) * self.header.has_alpha
        count = self.values.shape[2]
        if count == len(colours):
            return colours
        if count == len(colours) + 1 and self.header.has_alpha:
            return (*colours, ALPHA if is_mask(self.values[..., -1]) else None)
        return (None,) * count

    @property
    def is_8_bit(self) -> bool:
        return self.header.is_8_bit

    @cached_property
    def values(self) -> np.ndarray:
        try:
            values = self._decode_tiff() if self.header.format == "TIFF" else self._decode()
        except (OSError, SyntaxError, ValueError, cv2.error, Image.DecompressionBombError) as error:
            raise damaged(self.path, error) from error
        if values.shape[:2] != (self.height, self.width):
            raise damaged(self.path, "its header and its pixels differ in size")
        return np.atleast_3d(values)

    def _decode(self) -> np.ndarray:
        # From bytes, since OpenCV's file reader pads a truncated JPEG with grey and goes on.
        content = self.path.read_bytes()
        values = decode_strictly(content) if self.header.is_plain_jpeg else None
        if values is None:
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
            flags = cv2.IMREAD_UNCHANGED if self.header.has_alpha else flags
            values = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        if values is None:
            raise ValueError("its pixels do not decode")
        if self.header.has_alpha:
            orders = {1: cv2.COLOR_GRAY2RGBA, 3: cv2.COLOR_BGR2RGBA, 4: cv2.COLOR_BGRA2RGBA}
            values = cv2.cvtColor(values, orders[np.atleast_3d(values).shape[2]])
        if self.header.is_grey:
            values = values[..., ::3]
        swap, row_step, column_step = _ORIENTATIONS.get(self.header.orientation, (False, 1, 1))
        return (values.swapaxes(0, 1) if swap else values)[::row_step, ::column_step]

    def _decode_tiff(self) -> np.ndarray:
        # Pillow turns a TIFF upright as it loads it.
        with self.path.open("rb") as file, TiffImagePlugin.TiffImageFile(file) as image:
            mode = "L" if self.header.is_grey else "RGB"
            mode += "A" if image.has_transparency_data else ""
            pages = [np.array(image.convert(mode))]
            for number in range(1, image.n_frames if mode == "L" else 1):
                image.seek(number)
                pages.append(np.array(image.convert(mode)))
        return np.dstack(pages if len({page.shape for page in pages}) == 1 else pages[:1])
