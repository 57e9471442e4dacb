"""A line of text above a picture."""

import numpy as np
from PIL import Image, ImageDraw

from mmrs.datasets.problems import printable
from mmrs.plots.fonts import legible, load_font

HEIGHT, FONT_SIZE, MARGIN = 22, 14, 3


def titled(picture: np.ndarray, title: str) -> np.ndarray:
    """A long title loses its start, since a path's end says the most."""
    path, text = legible(printable(title)[-200:])
    width, font = picture.shape[1], load_font(path, FONT_SIZE)
    while len(text) > 2 and font.getlength(text) > width - 2 * MARGIN:
        text = "…" + text[2:]
    bar = Image.new("RGB", (width, HEIGHT), "white")
    ImageDraw.Draw(bar).text((MARGIN, MARGIN), text, fill="black", font=font)
    return np.vstack([np.array(bar), picture])
