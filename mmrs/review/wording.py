"""A layer's counts in words, for the terminal, the page and the report."""

from collections.abc import Iterator
from typing import Any

from mmrs.datasets.problems import printable
from mmrs.review.estimate import FEWEST_PLOTS


def describe_total(row: dict[str, Any], counts: dict[str, Any]) -> str:
    """One class's figures, which are a row of `counts`."""
    text, plots = f"{row['detected']:,} detected", counts["plots"]["random"]
    if row["low"] is not None and row["low"] == row["high"]:
        ground = "the searched ground" if any(counts["left_out"].values()) else "the ground"
        return f"{text}; {row['estimate']:,} counted, with all {ground} checked"
    if row["low"] is not None:
        return f"{text}; {row['estimate']:,} estimated (95%: {row['low']:,} to {row['high']:,})"
    if plots < FEWEST_PLOTS:
        return f"{text}; {row['seen']:,} seen in the plots" if row["seen"] else text
    return f"{text}; {row['seen']:,} seen, in too few plots for an interval"


def describe_counts(counts: dict[str, Any]) -> str:
    lines, plots, wanted = [], counts["plots"]["random"], counts["precision"]
    has_visits = len({row["visit"] for row in counts["table"]}) > 1
    for part in shown_parts(counts):
        if counts["table"]:
            visit = f", visit {part['visit']}" if has_visits else ""
            lines.append(printable(f"{part['area'] or 'In all'}{visit}"))
        for name, row in part["classes"].items():
            text = f"{printable(name)}: {describe_total(row, counts)}"
            if row["more_plots"]:
                text += f". About {row['more_plots']:,} more plots would give ±{wanted:.0%}"
            if row.get("threshold"):
                text += f". A threshold of {row['threshold']:g} fits these plots"
            lines.append(f"  {text}" if counts["table"] else text)
    earlier = counts["plots"]["checked"] - plots
    waiting = counts["plots"]["drawn"] - plots - earlier
    lines.append(
        f"{plots:,} random plots are checked"
        + (f"; {waiting:,} more are drawn." if waiting else ".")
    )
    if earlier:
        lines.append(f"{earlier:,} plots from before the last prediction count as known ground.")
    return "\n".join([*lines, *map(printable, counts["remarks"])])


def shown_parts(counts: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each area and visit with the classes that were detected or seen, commonest first."""
    for part in counts["table"] or [{"area": None, "classes": counts["classes"] or {}}]:
        most = {name: max(row["detected"], row["seen"]) for name, row in part["classes"].items()}
        names = sorted([name for name in most if most[name]] or most, key=lambda name: -most[name])
        yield part | {"classes": {name: part["classes"][name] for name in names}}
