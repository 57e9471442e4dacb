"""The running totals beside the page's picture, as lines of text."""

from collections.abc import Iterator
from typing import Any

from mmrs.review.estimate import FEWEST_PLOTS
from mmrs.review.wording import (
    MOST_AREAS_LISTED,
    describe_empty_ground,
    describe_plots,
    describe_total,
    is_exact,
    shown_parts,
    title_of,
)
from mmrs.text import counted

Row = dict[str, Any]


def describe_totals(counts: Row) -> Row:
    """`counts` are as `Counts.read` gives them. A line has a `look` by which the page styles it."""
    parts = list(shown_parts(counts))
    wholes = [part for part in parts if part["area"] is None]
    areas = [part for part in parts if part["area"] is not None and part["visit"] is not None]
    lines = [line for part in wholes for line in _of_whole(part, counts, len(wholes) > 1)]
    lines += _of_areas(areas, wholes, counts)
    # The list of plots shows which are drawn and not checked.
    plots = counts["plots"] | {"drawn": counts["plots"]["checked"]}
    progress, *earlier = describe_plots(counts | {"plots": plots})
    lines += [_line(remark, "faint") for remark in [*earlier, *counts["remarks"]]]
    return {"progress": progress.removesuffix("."), "lines": lines}


def _line(text: str, look: str = "", title: str = "") -> Row:
    return {"title": title, "text": text, "look": look}


def _of_whole(part: Row, counts: Row, has_others: bool) -> Iterator[Row]:
    wanted = f"±{100 * counts['precision']:g}%"
    if has_others:
        yield _line(title_of(part, counts), "heading")
    for name, row in part["classes"].items():
        yield _line(f"{describe_total(row, counts)}.", title=name)
        if row["more_plots"]:
            yield _line(f"About {counted(row['more_plots'], 'more plot')} for {wanted}.", "next")
        elif row["more_plots"] == 0 and not is_exact(row):
            yield _line(f"✓ Within {wanted}.", "next reached")
    if text := describe_empty_ground(part):
        yield _line(text, "faint")


def _of_areas(areas: list[Row], wholes: list[Row], counts: Row) -> Iterator[Row]:
    """An area needs plots of its own, which a small one may lack when the whole is precise."""
    if len(areas) < 2:
        return
    forecasts = [row["more_plots"] for part in wholes for row in part["classes"].values()]
    first = max(FEWEST_PLOTS - counts["plots"]["random"], 0)
    planned = max([first, *filter(None, forecasts)])
    waiting = [part for part in areas if not any(map(_has_interval, part["classes"].values()))]
    late = [
        p for p in waiting if p["plots_to_interval"] is None or p["plots_to_interval"] > planned
    ]
    yield _line("Areas", "heading")
    if late:
        when = f"after {counted(planned, 'more plot')}" if planned else "if you stop now"
        yield _line(
            f"{len(late):,} of {len(areas):,} will have no interval {when}. Check more plots, or "
            "all of a small area with Go anywhere.",
            "warning",
        )
    for part in areas if len(areas) <= MOST_AREAS_LISTED else []:
        yield _line(_of_area(part, counts), title=title_of(part, counts))


def _has_interval(figures: Row) -> bool:
    return figures["low"] is not None


def _of_area(part: Row, counts: Row) -> str:
    more, classes = part["plots_to_interval"], part["classes"]
    if more == 0 or any(map(_has_interval, classes.values())):
        return " ".join(f"{name}, {describe_total(row, counts)}." for name, row in classes.items())
    if more is None:
        return f"{counted(part['plots'], 'plot')} so far, and an interval is not expected soon."
    return f"{counted(part['plots'], 'plot')} so far; an interval in about {more:,} more."
