"""Boxes drawn on images, and sheets of images."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmrs.files import replacing
from mmrs.geometry import Objects
from mmrs.plots.colours import class_colour

MAX_CAPTIONS = 300
SHEET_CELL = 1024
GAP = 4


def draw_boxes(image: np.ndarray, objects: Objects, classes: Sequence[str]) -> np.ndarray:
    """A copy of an RGB image with the objects outlined in their classes' colours.

    Overhead objects are small and close together, so a caption is left out where it would hide a
    box or another caption. The best box of each class always has one, as the key to the colours.
    """
    picture = Image.fromarray(np.ascontiguousarray(image))
    pen = ImageDraw.Draw(picture)
    corners, indices, confidence = objects.boxes.envelopes, objects.labels, objects.scores
    are_labels = (confidence == 1).all()
    order = np.argsort(-confidence, kind="stable")
    stroke = max(1, round(max(picture.size) / 440))
    # The outline lies outside the box, and leaves the object's own pixels visible.
    outlines = np.rint(corners).astype(np.int64) + stroke * np.array([-1, -1, 1, 1]) - [0, 0, 1, 1]
    outlines[:, 2:] = np.maximum(outlines[:, 2:], outlines[:, :2])
    for index in order[::-1]:
        pen.rectangle(outlines[index].tolist(), outline=class_colour(indices[index]), width=stroke)

    font = _font(max(9, round(max(picture.size) / 80)))
    keys = order[np.sort(np.unique(indices[order], return_index=True)[1])].tolist()
    captions = np.zeros((0, 4))
    for index in dict.fromkeys([*keys, *order[:MAX_CAPTIONS].tolist()]):
        text = " ".join(classes[indices[index]].split()) + (
            "" if are_labels else f" {confidence[index]:.2f}"
        )
        places = _caption_places(
            outlines[index], font.getlength(text) + 2, font.size + 3, picture.size
        )
        free = [place for place in places if not _overlaps(place, captions)]
        clear = [place for place in free if not _overlaps(place, outlines)]
        if clear or index in keys:
            left, top, right, bottom = place = (clear or free or places)[0]
            colour = class_colour(indices[index])
            pen.rectangle([left, top, right - 1, bottom - 1], fill=colour)
            ink = "black" if np.dot(colour, (0.299, 0.587, 0.114)) > 125 else "white"
            pen.text((left + 1, top), text, fill=ink, font=font)
            captions = np.vstack([captions, place])
    return np.array(picture)


def save_sheet(images: Sequence[np.ndarray], path: str | Path, columns: int | None = None) -> None:
    """Save RGB images as a grid, in the suffix's format. In a grid, large images are shrunk."""
    if not len(images):
        raise ValueError("A sheet needs at least one image.")
    path = Path(path)
    pictures = [Image.fromarray(np.ascontiguousarray(image)) for image in images]
    if len(pictures) > 1:
        for picture in pictures:
            picture.thumbnail((SHEET_CELL, SHEET_CELL), Image.Resampling.BOX)
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    width, height = (
        max(side) + GAP for side in zip(*(picture.size for picture in pictures), strict=True)
    )
    sheet = Image.new(
        "RGB", (columns * width - GAP, math.ceil(len(pictures) / columns) * height - GAP), "white"
    )
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    with replacing(path) as temporary:
        sheet.save(
            temporary, Image.registered_extensions()[path.suffix.lower()], quality=92, subsampling=0
        )


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(
        Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size
    )


def _caption_places(
    outline: np.ndarray, width: float, height: float, bounds: tuple[int, int]
) -> list[list[float]]:
    """Above the box and below it, moved to lie inside the image."""
    left = max(0, min(outline[0], bounds[0] - width))
    tops = (max(0, min(top, bounds[1] - height)) for top in (outline[1] - height, outline[3] + 1))
    return [[left, top, left + width, top + height] for top in tops]


def _overlaps(place: list[float], others: np.ndarray) -> bool:
    return bool(((others[:, :2] < place[2:]) & (others[:, 2:] > place[:2])).all(axis=1).any())
