"""Generated things that a model takes for vehicles: lettering, windows and roof fittings."""

from functools import cache
from pathlib import Path
from string import ascii_letters, digits

import cv2
import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

_LETTERS = list(ascii_letters + 2 * digits + 12 * " " + "©.,-/°()")


@cache
def _fonts() -> list[Path]:
    files = Path(matplotlib.get_data_path(), "fonts", "ttf").glob("DejaVu*.ttf")
    return sorted(file for file in files if "Display" not in file.name)  # those have no letters


def _colour(rng: Generator, least: int = 0, most: int = 255) -> tuple[int, ...]:
    tint = rng.normal(0, rng.choice([4, 30], p=[0.75, 0.25]), 3)
    return tuple((rng.uniform(least, most) + tint).clip(0, 255).astype(int).tolist())


def lettered(pixels: np.ndarray, rng: Generator, lines: int) -> np.ndarray:
    """With lines of text, as in credits, place names and cameras' stamps."""
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    for _ in range(lines):
        font = ImageFont.truetype(rng.choice(_fonts()), round(9 * 4.5 ** rng.random()))
        text = "".join(rng.choice(_LETTERS, rng.integers(4, 32)))
        place = rng.uniform(-0.2, 0.8) * image.width, rng.uniform(0, 0.97) * image.height
        light, dark = _colour(rng, 200), _colour(rng, 0, 60)
        ink, edge = (light, dark) if rng.random() < 0.7 else (dark, light)
        if rng.random() < 0.2:
            draw.rectangle(draw.textbbox(place, text, font), edge)
        draw.text(place, text, ink, font, stroke_width=int(rng.integers(3)), stroke_fill=edge)
    return np.asarray(image)


def with_building(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """With a wall or roof that has rows of windows, skylights or fans of a car's size."""
    width, height = rng.uniform(0.25, 0.6, 2) * len(pixels)
    wall = Image.new("RGBA", (int(width), int(height)), _colour(rng, 60, 240))
    draw, pane, frame = ImageDraw.Draw(wall), _colour(rng), _colour(rng)
    size = 6 * 5 ** rng.random() * np.array([1, rng.uniform(0.4, 2.4)])
    step, shadow = size * rng.uniform(1.15, 2.6, 2), rng.uniform(-0.25, 0.25, 2) * size.min()
    is_fitting, kept = rng.random() < 0.5, rng.uniform(0.4, 1.3)
    for y in np.arange(4, height - size[1], step[1]):
        for x in np.arange(4, width - size[0], step[0]):
            if rng.random() > kept:
                continue
            box = np.array([x, y, x + size[0], y + size[1]])
            if is_fitting:
                draw.rectangle((box + np.tile(shadow, 2)).tolist(), _colour(rng, 10, 50))
            draw.rectangle(box.tolist(), pane, frame)
            middle, radius = (box[:2] + box[2:]) / 2, size.min() / 3
            if is_fitting:
                draw.ellipse([*(middle - radius), *(middle + radius)], frame)
            else:
                draw.line([middle[0], box[1], middle[0], box[3]], frame)
    wall = wall.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)
    wall = wall.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1)))
    image = Image.fromarray(pixels)
    image.paste(wall, rng.integers(-60, len(pixels) - 120, 2).tolist(), wall)
    grain = rng.normal(0, rng.uniform(1, 5), (*pixels.shape[:2], 1))
    return np.uint8((np.asarray(image) + grain).clip(0, 255))


def factory_roof(texture: np.ndarray, side: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Rows of skylights and solar panels of a bus's shape, and a mask of the roof, at any angle.

    A model that learns from depots alone takes every row of long, bright boxes for buses.
    `texture` is any real picture, whose unevenness keeps the roof from looking drawn.
    """
    fine = 3 * side  # twice the scene's resolution, and wide enough to be turned
    length = 2 * rng.uniform(22, 130)
    width = max(length / rng.uniform(3, 9), 7)
    tiles = np.array([165, 100, 85]) * rng.uniform(0.7, 1.3)
    base = tiles if rng.random() < 0.25 else _colour(rng, 50, 220)
    roof = np.full((fine, fine, 3), base, np.float32)
    roof[:, :: rng.integers(4, 20)] *= rng.uniform(0.75, 1)  # the ribs of its sheets
    skylight, panel = _colour(rng, 190), np.add(_colour(rng, 35, 110), (0, 5, 18))
    frame, shade = _colour(rng, 140), rng.uniform(0.15, 0.9)
    across, along = width * rng.uniform(1.2, 2.8), length * rng.uniform(1.05, 1.8)
    bright, every = rng.choice([1, rng.uniform(0.1, 0.7)]), rng.integers(1, 5)
    ribs, shadow = width * rng.uniform(0.4, 1.2), round(width * rng.uniform(0.1, 0.5))
    has_panels, has_ribs, kept = rng.random() < 0.7, rng.random() < 0.4, rng.uniform(0.8, 1.3)
    for y in np.arange(0, fine, along).astype(int):
        for place, x in enumerate(np.arange(0, fine, across).astype(int)):
            is_bright = place % every == 0 or rng.random() < bright / every
            if rng.random() > kept or not (is_bright or has_panels):
                continue
            right, bottom = x + round(width), y + round(length)
            roof[y:bottom, x : right + shadow] *= shade
            roof[y:bottom, x:right] = np.multiply(
                skylight if is_bright else panel, rng.normal(1, 0.03)
            )
            if is_bright:  # the side that faces away from the sun
                roof[y:bottom, x : x + round(width / 3)] *= 0.7 + 0.3 * shade
            if has_ribs or not is_bright:
                rows = np.arange(y, min(bottom, fine), ribs).astype(int)
                roof[rows, x:right] = 0.6 * roof[rows, x:right] + 0.4 * np.array(frame)
                cv2.rectangle(roof, (x, y), (right, bottom), frame)
    stains = cv2.resize(texture.mean(2), (fine, fine), interpolation=cv2.INTER_CUBIC)
    roof += ((stains - stains.mean()) / stains.std() * rng.uniform(3, 12))[..., None]
    mask = np.zeros((fine, fine, 1), np.float32)
    left, top = (rng.uniform(0, 0.45, 2) * fine).astype(int)
    mask[top : top + int(rng.uniform(0.35, 0.8) * fine), left : left + int(0.6 * fine)] = 1
    matrix = cv2.getRotationMatrix2D((fine / 2, fine / 2), rng.uniform(0, 360), 1)
    matrix[:, 2] -= side / 2
    turned = cv2.warpAffine(np.dstack([roof, mask]), matrix, (2 * side, 2 * side))
    turned = cv2.resize(turned, (side, side), interpolation=cv2.INTER_AREA)
    pixels = cv2.GaussianBlur(turned[..., :3], (0, 0), rng.uniform(0.3, 0.9))
    pixels += rng.normal(0, rng.uniform(1, 6), (side, side, 1))
    return np.uint8(pixels.clip(0, 255)), turned[..., 3] > 0.999
