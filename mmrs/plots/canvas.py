"""The one way charts are made and saved."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, get_data_path, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

from mmrs.files import replacing
from mmrs.plots.fonts import legible

DPI = 150
USUAL_FONT = str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
_CHARACTERS_PER_INCH = 12
_STYLE: dict[Any, Any] = {
    # Names come from users' files, and a dollar sign in one is not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "font.size": 9,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@contextmanager
def chart(path: str | Path, width: float, height: float) -> Iterator[Figure]:
    """A figure of this size in inches, saved in the suffix's format when the block ends."""
    path = Path(path)
    with rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        _make_legible(figure)
        with replacing(path) as temporary:
            figure.savefig(temporary, dpi=DPI, format=path.suffix[1:])


def _make_legible(figure: Figure) -> None:
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        labels = axis.get_majorticklabels()
        shown = [legible(label.get_text(), USUAL_FONT)[1] for label in labels]
        if shown != [label.get_text() for label in labels]:  # drawing sets their text anew
            axis.set_ticks(axis.get_majorticklocs(), shown)
    for text in figure.findobj(Text):
        path, words = legible(text.get_text(), USUAL_FONT)
        text.set_text(words)
        if path != USUAL_FONT:
            text.get_fontproperties().set_file(path)


def add_caption(figure: Figure, text: str) -> None:
    if not text:
        return
    # matplotlib's own wrapping measures text as a formula, whatever the style says.
    width = round(_CHARACTERS_PER_INCH * figure.get_figwidth())
    figure.suptitle("\n".join(textwrap.fill(line, width) for line in text.splitlines()), size=10)


def plain_log_ticks(axis: Axis) -> None:
    """The usual labels of a logarithmic axis are formulas, which are switched off."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FormatStrFormatter("%g"))
    axis.set_minor_formatter(NullFormatter())


def draw_mean(axes: Axes, x: ArrayLike, seeds: ArrayLike, index: int, **style: Any) -> Line2D:
    """The mean of a row for each seed, in a band of one sample standard deviation."""
    values = np.array(seeds, float)
    mean, style = values.mean(0), line_style(index) | style
    if len(values) > 1:
        spread = values.std(0, ddof=1)
        axes.fill_between(x, mean - spread, mean + spread, color=style["color"], alpha=0.2, lw=0)
    return axes.plot(x, mean, **style)[0]


def line_style(index: int) -> dict:
    """Colour and dashes that keep up to forty lines apart."""
    return {
        "color": colormaps["tab10"](index % 10),
        "linestyle": ("-", "--", ":", "-.")[index // 10 % 4],
    }
