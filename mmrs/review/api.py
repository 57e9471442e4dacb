"""`mmrs.count`, which the command of that name calls."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmrs.errors import UserError
from mmrs.inference.area import AreaOfInterest
from mmrs.layer.checks import add_outlines, has_outlines
from mmrs.layer.edits import unchecked_edits
from mmrs.memory import collection_paused
from mmrs.overwrite import check_not_an_input, is_ours
from mmrs.review.area_file import check_area_file, write_area_file
from mmrs.review.areas import Areas
from mmrs.review.counting import USUAL_PRECISION, Counts
from mmrs.review.plots import Plots
from mmrs.review.report import check_report, write_report


def count(
    layer: str | Path,
    *,
    draw: int | None = None,
    seed: int | None = None,
    precision: float = USUAL_PRECISION,
    aoi: Any = None,
    aoi_field: str | None = None,
    grid: float | None = None,
    out: str | Path | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Estimate a layer's true counts from its checked plots, as `mmrs count --json` does.

    Args:
        layer: A GeoPackage from `mmrs predict`.
        draw: First put so many unchecked plots in its layer `plots`.
        precision: The half-width, as a share of the total, for which to say how many more plots.
        aoi: A vector file or a GeoDataFrame, by whose polygons to count.
        aoi_field: The field that names them.
        grid: The metres of the squares by which to count instead.
        out: A file to write those areas to, with their counts.
        report: An HTML file to write.
    """
    if not 0 < precision < 1:
        raise UserError(f"--precision is a share of the total, such as 0.1, not {precision:g}.")
    if (draw is not None and draw < 1) or (seed is not None and not draw):
        raise UserError(
            "--draw takes a number of plots, at least 1. --seed works only with --draw."
        )
    if aoi is not None and grid is not None:
        raise UserError("Count by --aoi or by --grid, not by both at once.")
    if grid is not None and not 0 < grid < math.inf:
        raise UserError(f"--grid is the side of a cell in metres, such as 100, not {grid:g}.")
    if aoi_field and aoi is None:
        raise UserError("--aoi-field goes with --aoi.")
    if out:
        check_not_an_input(Path(out), [layer, aoi if isinstance(aoi, str | Path) else None])
        check_area_file(Path(out), overwrite)
    if report:
        check_report(Path(report), overwrite)

    plots = Plots(layer)
    areas, notes = _areas(plots, aoi, aoi_field, grid)
    if out and not (areas or any(plots.job.areas)):
        raise UserError(f"--out writes areas, and {layer} has none. Add --aoi or --grid.")
    if draw:
        plots.begin(seed)
        plots.draw(draw)
    counts = (counter := Counts(plots, areas)).read(precision)
    counts["remarks"] += [*notes, *_remarks_on_edits(plots)]
    if out:
        write_area_file(counter.areas, counts, Path(out), overwrite)
    if report:
        write_report(plots, counter.areas, counts, Path(report), overwrite)
    return counts


def _areas(
    plots: Plots, aoi: Any, field: str | None, grid: float | None
) -> tuple[Areas | None, list[str]]:
    """Those to count by in place of the job's own, and what the user should know of them."""
    if aoi is not None:
        polygons = AreaOfInterest(aoi, field)
        return Areas.of_file(plots.layer, polygons), polygons.notes
    return (Areas.of_grid(plots.layer, grid) if grid else None), []


def _remarks_on_edits(plots: Plots) -> list[str]:
    """Where edits lie outside checked ground, also give the user outlines to tick."""
    if is_ours(plots.path):
        return []
    with plots.opened() as file, collection_paused():
        edits = unchecked_edits(plots.layer, file, plots.checks)
        lacks_outlines = not has_outlines(file)
    if edits and lacks_outlines:
        # A file that is read-only, or open in a GIS, can still be counted.
        with suppress(UserError), plots.opened(writes=True) as file:
            add_outlines(plots.layer, file)
    return [edits.remark] if edits else []
