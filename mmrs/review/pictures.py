"""The pixels behind a layer, as its model read them."""

from pathlib import Path

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.imagery import Imagery, Scene, open_scene
from mmrs.inference.tiling import read_tile
from mmrs.layer.scenes import SearchedScene
from mmrs.layer.schema import Job


def open_searched(scene: SearchedScene, job: Job, layer: Path) -> Scene:
    """Open it where it lies in relation to the layer or, failing that, where it lay."""
    if (path := next(iter(scene.files(layer)), None)) is None:
        raise UserError(
            f"{scene.info.source} is not where it was when {layer} was written. Move the "
            "images along with their layer. One that was read from a URL cannot be shown."
        )
    is_chosen = isinstance(job.bands, list)
    imagery = Imagery.from_dict({"bands": None if is_chosen else job.bands, "stretch": job.stretch})
    opened = open_scene(path, job.bands if is_chosen else imagery.bands, imagery.stretch, {})
    if [opened.width, opened.height] != scene.info.size:
        opened.close()
        raise UserError(f"{path} is not the image that {layer} was made from.")
    return opened


def read_window(scene: Scene, box: np.ndarray, most: int) -> np.ndarray:
    """Return an RGB picture of x1, y1, x2, y2, with all its detail up to `most` pixels a side."""
    zoom = min(1.0, most / (box[2:] - box[:2]).max())
    pixels = read_tile(scene, box, most, (zoom, zoom))[0]
    return scene.read((box[0], box[1], 1, 1)) if pixels is None else scene.as_picture(pixels)


def as_jpeg(picture: np.ndarray, quality: int = 97) -> bytes:
    settings = [cv2.IMWRITE_JPEG_QUALITY, quality]
    settings += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", picture[..., ::-1], settings)[1].tobytes()
