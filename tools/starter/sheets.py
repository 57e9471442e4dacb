"""Writing a source as a COCO dataset of WebP images."""

import math
import zlib
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmrs.datasets.formats.coco_writing import CocoImage, coco_file
from mmrs.files import write_json
from mmrs.geometry import Objects, scaling
from mmrs.imagery import PAD_VALUE, resize

SHEET = 1500  # the least side that fills a training tile at a quarter of its size
QUALITY = 72


class Sample(NamedTuple):
    site: str
    pixels: np.ndarray
    objects: Objects
    is_held_out: bool = False

    def scaled(self, zoom: float) -> "Sample":
        height, width = self.pixels.shape[:2]
        size = round(width * zoom), round(height * zoom)
        objects = self.objects.mapped(scaling(size[0] / width, size[1] / height))
        return self._replace(pixels=resize(self.pixels, *size), objects=objects)

    def mask(self, objects: Objects) -> np.ndarray:
        """The pixels that lie in these objects' boxes."""
        mask = np.zeros(self.pixels.shape[:2], bool)
        for x1, y1, x2, y2 in objects.boxes.envelopes.round().astype(int).clip(0):
            mask[y1:y2, x1:x2] = True
        return mask

    def parts_with_objects(self, side: int) -> Iterable["Sample"]:
        """The squares of a grid that hold objects, and a sixth of the others."""
        height, width = self.pixels.shape[:2]
        for y, x in product(range(0, height - side + 1, side), range(0, width - side + 1, side)):
            objects = self.objects.moved(-x, -y).inside(side, side)
            if len(objects) or one_in(6, f"{self.site} {x} {y}"):
                yield self._replace(
                    pixels=self.pixels[y : y + side, x : x + side].copy(), objects=objects
                )


def one_in(count: int, name: str) -> bool:
    return zlib.crc32(name.encode()) % count == 0


def as_sheets(samples: Sequence[Sample]) -> Iterable[Sample]:
    """Small images side by side, since alone and shrunk they would leave a tile mostly grey."""
    height, width = np.median([each.pixels.shape[:2] for each in samples], 0).astype(int).tolist()
    columns, rows = math.ceil(SHEET / width), math.ceil(SHEET / height)
    order = np.random.default_rng(0).permutation(len(samples))
    for group in np.resize(order, (math.ceil(len(order) / (rows * columns)), rows * columns)):
        sheet, objects = np.full((rows * height, columns * width, 3), PAD_VALUE, np.uint8), []
        for place, index in enumerate(group):
            pixels, own = samples[index].pixels[:height, :width], samples[index].objects
            x, y = place % columns * width, place // columns * height
            sheet[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
            objects.append(own.inside(width, height).moved(x, y))
        yield Sample("sheet", sheet, Objects.concatenate(objects))


def write_source(folder: Path, classes: Sequence[str], samples: Iterable[Sample]) -> None:
    """Held-out images stay whole, and keep more of their detail."""
    samples = list(samples)
    trained = [each for each in samples if not each.is_held_out]
    held_out = [each for each in samples if each.is_held_out]
    for split, own in (("train", as_sheets(trained) if trained else []), ("val", held_out)):
        images = []
        for number, (site, pixels, objects, _) in enumerate(own):
            (folder / split).mkdir(parents=True, exist_ok=True)
            name, quality = f"{split}_{site}_{number}.webp", QUALITY if split == "train" else 95
            Image.fromarray(pixels).save(folder / split / name, quality=quality, method=2)
            images.append(CocoImage(number, name, pixels.shape[1::-1], objects, {}))
        if images:
            write_json(folder / split / "labels.json", coco_file(images, classes, decimals=1))
    boxes = sum(len(each.objects) for each in trained)
    print(f"{folder.name}: {len(trained)} images with {boxes} boxes, and {len(held_out)} held out")
