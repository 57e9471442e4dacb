"""libjpeg decodes damaged data to garbage, and only warns. Here that is an error."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import simplejpeg

_DAMAGE = re.compile("premature end|bad (huffman|arithmetic) code|instead of rst", re.I)
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
_HARMLESS_PADDING = 16  # bytes, which many sound cameras write

_this_thread = threading.local()


def is_damage(warning: str) -> bool:
    """Data that is left over at a scan's end shows that the decoder lost its place."""
    left_over = _LEFT_OVER.search(warning)
    return bool(_DAMAGE.search(warning) or (left_over and int(left_over[1]) > _HARMLESS_PADDING))


def decode_strictly(content: bytes) -> np.ndarray | None:
    """RGB pixels, or None for an odd but sound file. Raises ValueError at damage."""
    try:
        return simplejpeg.decode_jpeg(content, strict=True)
    except ValueError as error:
        is_padded = bytes(_HARMLESS_PADDING) + b"\xff\xd9" in content[-4096:]
        if is_damage(str(error)) and not (is_padded and _LEFT_OVER.search(str(error))):
            raise
        return None


@contextmanager
def refusing_damaged_jpeg() -> Iterator[None]:
    """For GDAL, which passes the warnings of a TIFF's JPEG tiles to rasterio's log."""
    damage: list[str] = []
    _this_thread.damage = damage
    try:
        yield
    finally:
        _this_thread.damage = None
    if damage:
        raise ValueError(damage[0])


def _note_damage(record: logging.LogRecord) -> bool:
    damage, message = getattr(_this_thread, "damage", None), record.getMessage()
    if damage is None or "JPEG" not in message or not is_damage(message):
        return True
    damage.append(message.rpartition("JPEGLib:")[2])
    return False


for _name in ("rasterio._err", "rasterio._env"):
    logging.getLogger(_name).addFilter(_note_damage)
