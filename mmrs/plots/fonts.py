"""A font for any text, so that names in other scripts are not rows of identical squares."""

from functools import cache, lru_cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

USUAL = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


def legible(text: str) -> tuple[str, str]:
    """The file of the font that has most of the text, and the text with the rest as code points."""
    if text.isascii():
        return USUAL, text
    path, lacking = _best_font(frozenset(c for c in text if not c.isspace()))
    return path, "".join(f"[{ord(c):04X}]" if c in lacking else c for c in text)


@lru_cache(maxsize=1024)
def _best_font(wanted: frozenset[str]) -> tuple[str, frozenset[str]]:
    def lacking(path: str) -> frozenset[str]:
        font = font_manager.get_font(path)
        return frozenset(c for c in wanted if not font.get_char_index(ord(c)))

    best = USUAL, lacking(USUAL)
    if best[1]:
        for path in _system_fonts():
            if len(own := lacking(path)) < len(best[1]):
                best = path, own
            if not best[1]:
                break
    return best


@cache
def _system_fonts() -> list[str]:
    """Plain ones first. matplotlib's own list is cached, and lacks fonts that came later."""
    ranked = []
    for path in font_manager.findSystemFonts():
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        # A last-resort font claims every character, and draws a square for it.
        if font.scalable and "lastresort" not in font.family_name.lower().replace(" ", ""):
            ranked.append((font.style_name not in ("Regular", "Book"), path))
    return [path for _, path in sorted(ranked)]
