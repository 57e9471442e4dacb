"""Images that are decoded whole: ordinary picture files, and arrays."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from mmrs.errors import UserError
from mmrs.imagery.header import Header, damaged
from mmrs.imagery.scene import Scene, Window, band_indices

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
    bands: Sequence[int] | None

    @cached_property
    def values(self) -> np.ndarray:
        """(H, W, channels): grey, grey and alpha, RGB or RGBA, unless `bands` says otherwise."""
        raise NotImplementedError

    def read_values(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        x, y, width, height = window
        values = self.values[y : y + height, x : x + width]
        channels = values.shape[2]
        if self.bands:
            chosen = band_indices(self.name, self.bands, channels)
            return values[..., [band - 1 for band in chosen]], None
        if channels not in (2, 4):
            return values, None
        valid = values[..., -1] > 0
        if valid.all():
            return values[..., :-1], None
        return values[..., :-1] * valid[..., None], valid


class ArrayScene(_DecodedScene):
    """Pixels that the caller already holds."""

    def __init__(self, array: np.ndarray, bands: Sequence[int] | None = None) -> None:
        values = array[..., None] if array.ndim == 2 else array
        usable = values.ndim == 3 and values.size and values.dtype.kind in "uif"
        if not usable or (values.shape[2] > 4 and not bands):
            raise UserError(
                "An image array must be height x width (grey) or height x width x 3 (RGB) or 4 "
                f"(RGBA), or come with `bands`; this one is {array.dtype} of shape {array.shape}."
            )
        super().__init__("array", values.shape[1], values.shape[0], values.dtype == np.uint8)
        self.values = values
        self.bands = bands


class Photo(_DecodedScene):
    """A JPEG, PNG, BMP, WebP or 8-bit TIFF file, decoded at the first read."""

    def __init__(self, path: Path, header: Header, bands: Sequence[int] | None = None) -> None:
        super().__init__(path, *header.upright_size, header.is_8_bit)
        self.check_fits_memory(self.width, self.height)
        self.path = path
        self.header = header
        self.bands = bands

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
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        if self.header.has_alpha:
            flags = cv2.IMREAD_UNCHANGED
        values = cv2.imdecode(np.fromfile(self.path, np.uint8), flags)
        if values is None:
            raise ValueError("its pixels do not decode")
        if self.header.has_alpha and values.ndim == 3:
            order = cv2.COLOR_BGRA2RGBA if values.shape[2] == 4 else cv2.COLOR_BGR2RGB
            values = cv2.cvtColor(values, order)
        swap, row_step, column_step = _ORIENTATIONS.get(self.header.orientation, (False, 1, 1))
        return (values.swapaxes(0, 1) if swap else values)[::row_step, ::column_step]

    def _decode_tiff(self) -> np.ndarray:
        # Pillow turns a TIFF upright as it loads it.
        with self.path.open("rb") as file, TiffImagePlugin.TiffImageFile(file) as image:
            return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
