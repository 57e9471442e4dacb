"""Generated things that a model takes for small cars: lettering, windows and roof fittings."""

from functools import cache
from pathlib import Path
from string import ascii_letters, digits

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
