"""One look at each image, which serves the checks and the split alike."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmrs.datasets import limits
from mmrs.datasets.splits.near_copies import descriptor
from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery import Scene, check_complete, open_scene
from mmrs.imagery.deliveries.finding import raster_file
from mmrs.imagery.photo import Photo

PIXELS_PER_READ, CELL = 2**24, 512
THREADS = min(8, os.cpu_count() or 1)
# In batches, so that Ctrl-C does not wait for the whole dataset.
IMAGES_PER_BATCH = 256
# Threads only slow down the work on files that are smaller, in bytes.
WORTH_A_THREAD = 2**14

Progress = Callable[[Sequence], Iterable]


class ImageInfo(NamedTuple):
    size: tuple[int, int]
    grid: Georeference | None  # where it is georeferenced
    is_turned: bool
    gsd: float | None = None  # of a photo that states it
    # Where it was decoded. An image too large to be held whole has no descriptor.
    digest: bytes | None = None
    descriptor: np.ndarray | None = None
    damage: UserError | None = None


class Depth(NamedTuple):
    """How far images are read. With neither flag, only their headers and their ends are."""

    descriptors: bool = False
    every_pixel: bool = False
    bands: Sequence[int | str] | None = None  # that every image must have
    progress: Progress = iter


def inspect_images(paths: Sequence[Path], depth: Depth) -> dict[Path, ImageInfo | Exception]:
    def info(path: Path) -> ImageInfo | Exception:
        try:
            return _look(path, depth)
        except (UserError, OSError) as error:
            return error

    infos: dict[Path, ImageInfo | Exception] = {}
    batches = [paths[i : i + IMAGES_PER_BATCH] for i in range(0, len(paths), IMAGES_PER_BATCH)]
    with ThreadPoolExecutor(THREADS) as pool:
        for batch in depth.progress(batches):
            is_large = batch[0].is_file() and batch[0].stat().st_size >= WORTH_A_THREAD
            decodes = depth.descriptors or depth.every_pixel
            found = pool.map(info, batch) if decodes and is_large else map(info, batch)
            infos.update(zip(batch, found, strict=True))
    return infos


def _look(path: Path, depth: Depth) -> ImageInfo:
    with open_scene(path) as scene:
        pixels = scene.width * scene.height
        grid = scene.georeference if scene.georeference.transform else None
        is_turned = isinstance(scene, Photo) and scene.header.is_turned
        info = ImageInfo((scene.width, scene.height), grid, is_turned, scene.georeference.gsd)
        is_small = pixels <= limits.PIXELS_COMPARED
        decodes = (depth.descriptors and is_small) or depth.every_pixel
        if not decodes or pixels > limits.PIXELS_PER_IMAGE:
            check_complete(path)
            decodes = False
        try:
            if decodes:
                info = _decoded(scene, info, is_small)
            if depth.bands:
                with open_scene(path, depth.bands) as chosen:
                    if decodes:
                        _decoded(chosen, info, False)
        except UserError as error:
            return info._replace(damage=error)
    return info


def _decoded(scene: Scene, info: ImageInfo, whole: bool) -> ImageInfo:
    digest = hashlib.sha256(f"{scene.width} {scene.height}".encode())
    rows = scene.height if whole else max(1, PIXELS_PER_READ // scene.width)
    for top in range(0, scene.height, rows):
        values = scene.read_values((0, top, scene.width, min(rows, scene.height - top)))[0]
        digest.update(np.ascontiguousarray(values).data)
    return info._replace(digest=digest.digest(), descriptor=descriptor(values) if whole else None)


def on_nodata(path: Path, boxes: np.ndarray) -> np.ndarray:
    """Which of a raster's (N, 4) boxes, all inside it, cover no pixel that holds data."""
    from rasterio.enums import MaskFlags

    from mmrs.imagery.gdal import open_local

    empty = np.zeros(len(boxes), bool)
    with open_local(raster_file(path)) as raster:
        if all(flags == [MaskFlags.all_valid] for flags in raster.mask_flag_enums):
            return empty

    def has_data(x: int, y: int, right: int, bottom: int) -> np.ndarray:
        valid = scene.read_values((x, y, right - x, bottom - y))[1]
        return np.ones((bottom - y, right - x), bool) if valid is None else valid

    whole = np.hstack([np.floor(boxes[:, :2] + 1e-6), np.ceil(boxes[:, 2:] - 1e-6)]).astype(int)
    sizes, centres = (whole[:, 2:] - whole[:, :2]).prod(1), (whole[:, :2] + whole[:, 2:]) // 2
    cells = defaultdict(list)
    for row in np.flatnonzero((sizes > 0) & (sizes <= PIXELS_PER_READ)).tolist():
        cells[tuple(centres[row] // CELL)].append(row)
    with open_scene(path) as scene, scene.sweeping(CELL):
        # One read settles the centres of a whole cell, and with them nearly every box.
        for rows in cells.values():
            low, high = centres[rows].min(0), centres[rows].max(0) + 1
            x, y = (centres[rows] - low).T
            for row in np.array(rows)[~has_data(*low.tolist(), *high.tolist())[y, x]]:
                empty[row] = not has_data(*whole[row].tolist()).any()
    return empty
