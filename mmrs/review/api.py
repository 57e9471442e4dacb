"""`mmrs.count`, which the command of that name calls."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from mmrs.errors import UserError
from mmrs.layer.checks import add_outlines, has_outlines
from mmrs.layer.edits import unchecked_edits
from mmrs.overwrite import is_ours
from mmrs.review.counting import USUAL_PRECISION, Counts
from mmrs.review.plots import Plots
from mmrs.review.report import write_report


def count(
    layer: str | Path,
    *,
    draw: int | None = None,
    seed: int | None = None,
    precision: float = USUAL_PRECISION,
    report: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Estimate a layer's true counts from its checked plots, as `mmrs count --json` does.

    Args:
        layer: A GeoPackage from `mmrs predict`.
        draw: First put so many unchecked plots in its layer `plots`.
        precision: The half-width, as a share of the total, for which to say how many more plots.
        report: An HTML file to write.
    """
    if not 0 < precision < 1:
        raise UserError(f"--precision is a share of the total, such as 0.1, not {precision:g}.")
    if (draw is not None and draw < 1) or (seed is not None and not draw):
        raise UserError("--draw takes a number of plots from 1, and --seed goes with it.")
    plots = Plots(layer)
    if draw:
        plots.begin(seed)
        plots.draw(draw)
    counts = Counts(plots).read(precision)
    counts["remarks"] += _remarks_on_edits(plots)
    if report:
        write_report(plots, counts, Path(report), overwrite)
    return counts


def _remarks_on_edits(plots: Plots) -> list[str]:
    """Where edits lie outside checked ground, also give the user outlines to tick."""
    if is_ours(plots.path):
        return []
    with plots.opened() as file:
        edits = unchecked_edits(plots.layer, file, plots.checks)
        lacks_outlines = not has_outlines(file)
    if edits and lacks_outlines:
        # A file that is read-only, or open in a GIS, can still be counted.
        with suppress(UserError), plots.opened(writes=True) as file:
            add_outlines(plots.layer, file)
    return [edits.remark] if edits else []
