"""A layer's counts in words, for the terminal, the page and the report."""

import math
from collections.abc import Iterator
from typing import Any

from mmrs.datasets.problems import printable
from mmrs.layer.scenes import CountingUnit
from mmrs.review.estimate import FEWEST_PLOTS
from mmrs.text import counted

ALL_SEARCHED = 0.995  # of an area, short of which images cover it only in part
MOST_AREAS_LISTED = 20
_BUSIEST_NAMED = 3

Row = dict[str, Any]


def percent(share: float) -> str:
    """Never 0% for some, nor 100% for nearly all."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def square_km(size: float) -> str:
    digits = 2 - math.floor(math.log10(size)) if 0 < size < 100 else 0
    return f"{size:,.{min(digits, 6)}f} km²"


def unit_of(row: Row) -> CountingUnit:
    return CountingUnit(row["visit"], row.get("photo", ""))


def is_exact(figures: Row) -> bool:
    return figures["low"] is not None and figures["low"] == figures["high"]


def describe_total(row: Row, counts: Row) -> str:
    """One class's figures, which are a row of `counts`."""
    if row["detected"] is None:
        return "not searched"
    checked = _describe_checked(row, counts)
    if not counts["has_model"]:  # "0 detected" would read as a finding
        return checked or "none seen yet"
    return "; ".join(filter(None, [f"{row['detected']:,} detected", checked]))


def _describe_checked(row: Row, counts: Row) -> str:
    """What the checked plots say of a class, which may be nothing yet."""
    if is_exact(row):
        ground = "the searched ground" if any(counts["left_out"].values()) else "the ground"
        return f"{row['estimate']:,} counted, with all {ground} checked"
    if row["low"] is not None:
        return f"{row['estimate']:,} estimated (95%: {row['low']:,} to {row['high']:,})"
    if not row["seen"]:
        return ""
    if counts["plots"]["random"] < FEWEST_PLOTS:
        return f"{row['seen']:,} seen in the plots"
    if row["estimate"] is not None:
        return f"{row['estimate']:,} estimated, from too few plots for an interval"
    return f"{row['seen']:,} seen, in too few plots for an interval"


def describe_empty_ground(part: Row) -> str:
    """How much was seen of the ground where the model saw nothing, for a total or an area's row."""
    if not (empty := part.get("empty_ground")) or all(map(is_exact, part["classes"].values())):
        return ""
    text = f"The model detected nothing on {percent(empty['share'])} of the ground, and "
    if empty["seen"] == 1:
        return text + "all of that was looked at."
    return text + f"{percent(empty['seen']) if empty['seen'] else 'none'} of that was looked at."


def describe_ground(part: Row) -> str:
    """How much of an area was searched, and on how many plots its figures rest."""
    if part["visit"] is None:
        return "not searched"
    size, share = part["searched_km2"], part.get("searched_share")
    words = [] if size is None else [f"{square_km(size)} searched"]
    if share is not None and share < ALL_SEARCHED:
        words.append(f"only {percent(share)} of the area")
    return "; ".join(filter(None, [", ".join(words), counted(part["plots"], "plot")]))


def describe_plots(counts: Row) -> Iterator[str]:
    plots = counts["plots"]
    text = f"{counted(plots['random'], 'random plot is', 'random plots are')} checked"
    if plots["screened"]:
        text += f", and {plots['screened']:,} more on screens"
    if (waiting := plots["drawn"] - plots["checked"]) > 0:
        text += f"; {counted(waiting, 'more is', 'more are')} drawn"
    yield text + "."
    if earlier := plots["checked"] - plots["random"]:
        verb = "counts" if earlier == 1 else "count"
        yield f"{counted(earlier, 'plot')} from before the last prediction {verb} as known ground."


def title_of(part: Row, counts: Row) -> str:
    """What a row of the table is of."""
    wholes = [row for row in counts["table"] if row["area"] is None]
    has_other_areas = any("detected_in_areas" in row for row in wholes)
    title = part["area"] or ("The whole layer" if has_other_areas else "In all")
    if len(wholes) < 2 or part["visit"] is None:
        return title
    if "photo" in part:
        return f"{part['area']}, in {part['photo']}" if part["area"] else part["photo"]
    if not part["visit"]:
        return (
            f"{part['area']}, in pictures with no CRS" if part["area"] else "Pictures with no CRS"
        )
    return f"{title}, visit {part['visit']}" if sum(bool(r["visit"]) for r in wholes) > 1 else title


def describe_counts(counts: Row) -> str:
    """Every area's figures or, where there are many, a summary of them."""
    areas = [row for row in counts["table"] if row["area"] is not None]
    is_long, lines = len({row["area"] for row in areas}) > MOST_AREAS_LISTED, list[str]()
    for part in shown_parts(counts):
        if is_long and part["area"] is not None:
            break
        if not counts["table"]:
            lines += _describe_part(part, counts)
            continue
        lines.append(f"{printable(title_of(part, counts))} ({describe_ground(part)})")
        if part["visit"] is not None:
            lines += [f"  {line}" for line in _describe_part(part, counts)]
    if is_long:
        lines += _summarise(areas, counts)
    return "\n".join([*lines, *describe_plots(counts), *map(printable, counts["remarks"])])


def _describe_part(part: Row, counts: Row) -> Iterator[str]:
    for name, row in part["classes"].items():
        text = f"{printable(name)}: {describe_total(row, counts)}"
        if row["more_plots"]:
            more = counted(row["more_plots"], "more plot")
            text += f". About {more} would give ±{100 * counts['precision']:g}%"
        if row.get("threshold"):
            text += (
                f". At a threshold of {row['threshold']:g}, the model would match the plots' count"
            )
        yield text
    if counts["plots"]["checked"] and (text := describe_empty_ground(part)):
        yield text


def _summarise(areas: list[Row], counts: Row) -> Iterator[str]:
    names, lacking = {row["area"] for row in areas}, len(counts["left_out"]["areas"])
    with_interval = {
        row["area"] for row in areas if any(f["low"] is not None for f in row["classes"].values())
    }
    yield (
        f"{len(names):,} areas: {len(names) - lacking:,} searched, {len(with_interval):,} with an "
        "interval or an exact count"
    )
    wholes = list(shown_parts(counts | {"table": counts["table"][: -len(areas)]}))
    for whole in wholes[:MOST_AREAS_LISTED]:
        rows = [row for row in areas if unit_of(row) == unit_of(whole)]
        when = f", {whole.get('photo') or 'visit ' + str(whole['visit'])}" if wholes[1:] else ""
        for name, total in whole["classes"].items():
            if total["detected"] and rows:
                inside = whole.get("detected_in_areas", {}).get(name, total["detected"])
                yield printable(f"  {name}{when}: {inside:,} detected{_where(name, rows)}")


def _where(name: str, rows: list[Row]) -> str:
    holding = [row for row in rows if row["classes"][name]["detected"]]
    holding.sort(key=lambda row: -row["classes"][name]["detected"])
    most = (f"{r['area']} ({r['classes'][name]['detected']:,})" for r in holding[:_BUSIEST_NAMED])
    return f" in {len(holding):,} of them, most in {', '.join(most)}" if holding else " in them"


def shown_parts(counts: Row) -> Iterator[Row]:
    """Yield each area and visit with the classes that were detected or seen, commonest first."""
    whole = {key: counts[key] for key in ("searched_km2", "empty_ground")}
    whole |= {"area": None, "visit": 1, "plots": counts["plots"]["random"]}
    for part in counts["table"] or [whole | {"classes": counts["classes"] or {}}]:
        classes = part["classes"]
        most = {name: max(row["detected"] or 0, row["seen"] or 0) for name, row in classes.items()}
        names = sorted([name for name in most if most[name]] or most, key=lambda name: -most[name])
        yield part | {"classes": {name: classes[name] for name in names}}
