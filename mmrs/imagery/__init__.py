"""Image files to uint8 pixels, by one set of rules for training and prediction.

- EXIF rotation is applied, as viewers do. Georeferenced files are read as stored, as a GIS does.
- 8-bit values are left as they are. Deeper ones get a model's stretch, or else the file's own.
- Grey is repeated, palettes are looked up, and fully transparent pixels are black.
"""

from mmrs.imagery.deliveries.listing import IMAGE_SUFFIXES
from mmrs.imagery.description import Imagery
from mmrs.imagery.opening import check_complete, open_scene, read_image, read_input
from mmrs.imagery.resizing import (
    PAD_VALUE,
    Letterbox,
    letterbox,
    on_square,
    resize,
    resize_long_side,
    resized_size,
)
from mmrs.imagery.scene import MAX_PIXELS, Scene, Window
from mmrs.imagery.stretch import Stretch
