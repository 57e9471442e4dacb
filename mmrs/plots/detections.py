"""Boxes drawn on images, and sheets of images."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmrs.files import replacing
from mmrs.geometry import Objects
from mmrs.plots.colours import class_colour
from mmrs.plots.fonts import legible, load_font

MAX_CAPTIONS = 20  # more would cover the ground, and so the objects that were missed
SHEET_CELL = 1024
GAP = 4
_LARGEST_SCALE = 1400  # px; a larger picture is looked at in parts, so its lines grow no further


def draw_boxes(
    image: np.ndarray,
    objects: Objects,
    classes: Sequence[str],
    colours: Sequence[tuple[int, ...]] | None = None,
) -> np.ndarray:
    """A copy of an RGB image with the objects outlined in their classes' colours.

    Overhead objects are small and close together, so a caption is left out where it would hide a
    box or another caption. The best box of each class always has one, as the key to the colours.
    """
    picture = Image.fromarray(np.ascontiguousarray(image))
    pen = ImageDraw.Draw(picture)
    corners, indices, confidence = objects.boxes.envelopes, objects.labels, objects.scores
    colours = colours or [class_colour(index) for index in range(len(classes))]
    order = np.argsort(-confidence, kind="stable")
    scale = min(max(picture.size), _LARGEST_SCALE)
    stroke = max(1, round(scale / 440))
    # The outline lies outside the box, and leaves the object's own pixels visible.
    outlines = np.rint(corners).astype(np.int64) + stroke * np.array([-1, -1, 1, 1]) - [0, 0, 1, 1]
    outlines[:, 2:] = np.maximum(outlines[:, 2:], outlines[:, :2])
    rings = np.rint(objects.boxes.corners).reshape(-1, 8)
    is_upright = (rings[:, 1] == rings[:, 3]) & (rings[:, 2] == rings[:, 4])
    for index in order[::-1]:
        style: dict = {"outline": colours[indices[index]], "width": stroke}
        if is_upright[index]:
            pen.rectangle(outlines[index].tolist(), **style)
        else:
            pen.polygon(rings[index].tolist(), **style)

    keys = order[np.sort(np.unique(indices[order], return_index=True)[1])].tolist()
    on_captions, on_boxes = np.zeros((2, *image.shape[:2]), bool)
    for left, top, right, bottom in outlines.clip(min=0).tolist():
        on_boxes[top:bottom, left:right] = True
    for index in dict.fromkeys([*keys, *order[:MAX_CAPTIONS].tolist()]):
        score = "" if confidence[index] == 1 else f" {confidence[index]:.2f}"
        caption = _caption(classes[indices[index]] + score, scale, tuple(colours[indices[index]]))
        places = _caption_places(outlines[index].tolist(), *caption.size, picture.size)
        free = [place for place in places if not on_captions[place].any()]
        clear = [place for place in free if not on_boxes[place].any()]
        if clear or index in keys:
            rows, columns = (clear or free or places)[0]
            picture.paste(caption, (columns.start, rows.start))
            on_captions[rows, columns] = True
    return np.array(picture)


def with_key(image: np.ndarray, entries: Mapping[str, tuple[int, ...]]) -> np.ndarray:
    """Return an RGB image with a key to its colours below it, in as many lines as that takes."""
    height, width = image.shape[:2]
    scale = round(1.5 * min(max(height, width), 2 * _LARGEST_SCALE))
    captions = [_caption(text, scale, tuple(colour)) for text, colour in entries.items()]
    line = max(caption.height for caption in captions) + GAP
    places, x, y = [], GAP, height + GAP
    for caption in captions:
        if x > GAP and x + caption.width > width:
            x, y = GAP, y + line
        places.append((x, y))
        x += caption.width + 2 * GAP
    picture = Image.new("RGB", (max(width, *(c.width + GAP for c in captions)), y + line))
    picture.paste(Image.fromarray(image))
    for caption, place in zip(captions, places, strict=True):
        picture.paste(caption, place)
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


@lru_cache(maxsize=1024)
def _caption(words: str, scale: int, colour: tuple[int, ...]) -> Image.Image:
    font, text = _lettering(" ".join(words.split()), scale)
    caption = Image.new("RGB", (int(font.getlength(text)) + 2, int(font.size) + 3), colour)
    ink = "black" if np.dot(colour, (0.299, 0.587, 0.114)) > 125 else "white"
    ImageDraw.Draw(caption).text((1, 0), text, fill=ink, font=font)
    return caption


def _lettering(text: str, scale: float) -> tuple[ImageFont.FreeTypeFont, str]:
    path, text = legible(text)
    least = 9 if text.isascii() else 12  # px, for characters of many strokes
    return load_font(path, max(least, round(scale / 80))), text


def _caption_places(
    outline: list[int], width: int, height: int, bounds: tuple[int, int]
) -> list[tuple[slice, slice]]:
    """Rows and columns above the box and below it, moved to lie inside the image."""
    left = max(0, min(outline[0], bounds[0] - width))
    tops = (max(0, min(top, bounds[1] - height)) for top in (outline[1] - height, outline[3] + 1))
    return [(slice(top, top + height), slice(left, left + width)) for top in tops]
