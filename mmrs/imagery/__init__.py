"""Image files to RGB uint8 pixels, by one set of rules for training and prediction.

- EXIF rotation is applied, as viewers do. Georeferenced files are read as stored, as a GIS does.
- 8-bit values are left as they are. Deeper ones get one percentile stretch for the whole file.
- Grey is repeated, palettes are looked up, and fully transparent pixels are black.
"""

from .reading import IMAGE_SUFFIXES, check_complete, image_size, open_scene, read_image
from .resizing import PAD_VALUE, Letterbox, letterbox, resize, resize_long_side, resized_size
from .scene import MAX_PIXELS, Scene, Window
from .stretch import Stretch

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "PAD_VALUE",
    "Letterbox",
    "Scene",
    "Stretch",
    "Window",
    "check_complete",
    "image_size",
    "letterbox",
    "open_scene",
    "read_image",
    "resize",
    "resize_long_side",
    "resized_size",
]
