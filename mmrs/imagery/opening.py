"""Choosing the reader for a file."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from mmrs.errors import UserError
from mmrs.imagery.bands import Bands, Choice
from mmrs.imagery.deliveries.finding import product_at, stored_file
from mmrs.imagery.description import Imagery
from mmrs.imagery.header import Header, read_header
from mmrs.imagery.mosaic import Mosaic, MosaicScene
from mmrs.imagery.photo import ArrayScene, Photo
from mmrs.imagery.remote import is_url, public_name
from mmrs.imagery.scene import Scene, Window
from mmrs.imagery.stretch import Stretch

_STREAMED_PIXELS = 2**26  # a larger JPEG or PNG is read by rows where rasterio can do it
_FIRST_TO_LAST_BYTES = {b"\xff\xd8": b"\xff\xd9", b"\x89P": b"IEND\xaeB`\x82"}  # JPEG, PNG


def open_scene(
    source: str | Path | np.ndarray | Mosaic,
    bands: Bands | Choice | None = None,
    stretch: Stretch | None = None,
    holes: dict[Window, str] | None = None,
) -> Scene:
    """Open a file, URL, array or rasterio dataset. By default it fits its own `stretch`.

    Given `holes`, a raster's unreadable blocks are noted there with the cause, and read as nodata.
    """
    scene: Scene
    if isinstance(source, Mosaic):
        scene = MosaicScene(source, partial(_open_file, with_place=False), holes)
    elif isinstance(source, np.ndarray):
        scene = ArrayScene(source)
    elif is_dataset(source):
        from mmrs.imagery.open_dataset import open_dataset

        scene = open_dataset(source)
    else:
        scene = _open_file(source, holes)
    scene.wanted, scene.given_stretch = bands, stretch
    if bands is not None:
        with ExitStack() as on_error:
            on_error.enter_context(scene).check_readable()
            on_error.pop_all()
    return scene


def is_dataset(source: object) -> bool:
    """Whether it is a dataset of rasterio's, which is optional and so is not imported to tell."""
    return hasattr(source, "read_masks")


def _open_file(
    source: str | Path, holes: dict[Window, str] | None, with_place: bool = True
) -> Scene:
    path = Path(source)
    header = None if is_url(source) or product_at(path) else read_header(path)
    if header and not _suits_gdal(header):
        return Photo(path, header)
    if find_spec("rasterio"):
        from mmrs.imagery.raster import Raster

        scene = Raster(source, holes, with_place)
        if header and header.camera:
            scene.camera = header.camera
            if scene.georeference.transform is None:
                scene.georeference = replace(scene.georeference, gsd=header.camera.gsd)
        return scene
    if header and (header.is_8_bit or header.format != "TIFF"):
        return Photo(path, header)
    raise UserError(
        f"{public_name(source)}: not a JPEG, PNG, BMP, WebP or 8-bit TIFF. "
        "Other rasters need rasterio: pip install rasterio"
    )


def _suits_gdal(header: Header) -> bool:
    if header.format == "TIFF":
        return not (header.is_turned and header.is_8_bit)
    is_large = header.size[0] * header.size[1] > _STREAMED_PIXELS
    return header.is_georeferenced or (is_large and not header.is_turned)


def read_image(
    path: str | Path, window: Window | None = None, bands: Bands | Choice | None = None
) -> np.ndarray:
    """A picture of a file, or of its window (x, y, width, height): (H, W, 3) uint8."""
    with _opened(path, window, bands, None) as scene:
        return scene.read(window)


def read_input(path: str | Path, window: Window | None, imagery: Imagery) -> np.ndarray:
    """The same as a model of this imagery takes it, with all its bands."""
    with _opened(path, window, imagery.bands, imagery.stretch) as scene:
        scene.check_readable()
        return scene.read_masked(window)[0]


def _opened(
    path: str | Path, window: Window | None, bands: Bands | Choice | None, stretch: Stretch | None
) -> Scene:
    scene = open_scene(path, bands, stretch)
    if window and not stretch and not scene.is_8_bit:
        status = stored_file(Path(path)).stat()
        scene.stretch = _stretch(
            os.path.abspath(path), tuple(scene.bands), status.st_mtime_ns, status.st_size
        )
    return scene


@lru_cache(maxsize=4096)
def _stretch(path: str, bands: tuple[int, ...], modified: int, size: int) -> Stretch | None:
    """Fitted once for all the crops of a file; the last arguments expire the entry."""
    with open_scene(path, bands) as scene:
        return scene.stretch


def check_complete(path: str | Path) -> tuple[int, int]:
    """Width and height, of a file that was not cut short. A whole file is seldom decoded."""
    with open_scene(path) as scene:
        if not _ends_properly(stored_file(Path(path))):
            scene.read_values((scene.width - 1, scene.height - 1, 1, 1))
        return scene.width, scene.height


def _ends_properly(path: Path) -> bool:
    with path.open("rb") as file:
        last_bytes = _FIRST_TO_LAST_BYTES.get(file.read(2))
        file.seek(max(0, path.stat().st_size - 16))
        return last_bytes is not None and file.read().endswith(last_bytes)
