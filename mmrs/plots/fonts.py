"""A font for any text, so that names in other scripts are not rows of identical squares."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

# Where Linux, macOS and Windows keep fonts.
_FOLDERS = (
    "/usr/share/fonts", "/usr/local/share/fonts", "~/.fonts", "~/.local/share/fonts",
    "/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts",
    "C:/Windows/Fonts", "~/AppData/Local/Microsoft/Windows/Fonts",
)  # fmt: skip
_NO_CHARACTER = "\U0010ffff"  # a font draws this as it draws any character that it lacks
_PROBED_SIZE = 16


@lru_cache(maxsize=64)
def load_font(path: str | None, size: int) -> ImageFont.FreeTypeFont:
    """With no path it is Pillow's own, which has little more than ASCII."""
    font = ImageFont.truetype(path, size) if path else ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


def legible(text: str, usual: str | None = None) -> tuple[str | None, str]:
    """The file of the font that has most of the text, and the text with the rest as code points."""
    if text.isascii():
        return usual, text
    path, lacking = _best_font(frozenset(c for c in text if not c.isspace()), usual)
    return path, "".join(f"[{ord(c):04X}]" if c in lacking else c for c in text)


@lru_cache(maxsize=1024)
def _best_font(wanted: frozenset[str], usual: str | None) -> tuple[str | None, frozenset[str]]:
    def lacking(path: str | None) -> frozenset[str]:
        font = load_font(path, _PROBED_SIZE)
        square = bytes(font.getmask(_NO_CHARACTER))
        return frozenset(c for c in wanted if bytes(font.getmask(c)) == square)

    best = usual, lacking(usual)
    if best[1]:
        for path in _system_fonts():
            if len(own := lacking(path)) < len(best[1]):
                best = path, own
            if not best[1]:
                break
    return best


@cache
def _system_fonts() -> list[str]:
    """Plain ones first. A container may have none but matplotlib's, which mmrs-lite lacks."""
    packages = getattr(find_spec("matplotlib"), "submodule_search_locations", [])
    bundled = [str(Path(each, "mpl-data", "fonts")) for each in packages]
    ranked = []
    for folder in (*_FOLDERS, *bundled):
        for path in map(str, Path(folder).expanduser().rglob("*.[oOtT][tT][cCfF]")):
            try:
                family, style = (name or "" for name in load_font(path, _PROBED_SIZE).getname())
            except OSError:  # it is broken, or has only bitmaps of other sizes
                continue
            # A last-resort font claims every character, and draws a square for it.
            if "lastresort" not in family.lower().replace(" ", ""):
                ranked.append((style not in ("Regular", "Book"), family != "DejaVu Sans", path))
    return [path for *_, path in sorted(ranked)]
