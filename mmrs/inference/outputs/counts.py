"""Counts by area, scene and class, as a file and as a table."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.files import csv_text
from mmrs.inference.prediction import Origin
from mmrs.text import format_table

COLUMNS = ("area", "scene", "date", "visit", "class", "count", "searched_km2")
OF_ORIGIN = ("model", "threshold", "gsd_m", "precision", "terms")
_MOST_EMPTY_COLUMNS = 8


@dataclass
class Tally:
    """One area in one scene. An area that no scene shows has one with no scene."""

    area: str
    scene: str
    date: str
    visit: int | None
    counts: np.ndarray  # by class
    searched_km2: float | None
    origin: Origin | None = None
    overlaps: bool = False  # a photo that shares objects with others, which are then not added up


def count_rows(tallies: Sequence[Tally], classes: Sequence[str]) -> Iterator[dict[str, Any]]:
    for each in tallies:
        searched = None if each.searched_km2 is None else round(each.searched_km2, 6)
        for name, count in zip(classes, each.counts.tolist(), strict=True):
            row = each.area, each.scene, each.date, each.visit, name, count, searched
            made = each.origin.cells(name) | {"terms": each.origin.terms} if each.origin else {}
            yield dict(zip(COLUMNS, row, strict=True)) | dict.fromkeys(OF_ORIGIN) | made


def write_counts(tallies: Sequence[Tally], classes: Sequence[str], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS + OF_ORIGIN)
        for row in count_rows(tallies, classes):
            writer.writerow(csv_text(v) if isinstance(v, str) else v for v in row.values())


def format_counts(tallies: Sequence[Tally], classes: Sequence[str]) -> str:
    """A column for each class, and a total for each area and visit that has several scenes."""
    groups = defaultdict(list)
    for each in tallies:
        groups[each.area, each.visit].append(each)
    lines = []
    for (area, visit), own in groups.items():
        lines += own
        if len(own) > 1 and not any(each.overlaps for each in own):
            sizes = [each.searched_km2 for each in own if each.searched_km2 is not None]
            counts = np.sum([each.counts for each in own], axis=0)
            days = sorted({each.date[:10] for each in own} - {""})
            span = " to ".join(dict.fromkeys(days[:1] + days[-1:]))
            lines.append(Tally(area, "in all", span, visit, counts, sum(sizes) if sizes else None))

    has_repeats = len({each.visit for each in lines} - {None}) > 1
    texts = {
        "area": [each.area for each in lines],
        "scene": [each.scene or "not searched" for each in lines],
        "date": [each.date for each in lines],
        "visit": [str(each.visit or "") if has_repeats else "" for each in lines],
    }
    columns = [[title, *cells] for title, cells in texts.items() if any(cells)]
    left = range(len(columns))
    areas = ["-" if each.searched_km2 is None else f"{each.searched_km2:,.3f}" for each in lines]
    columns.append(["km2 searched", *areas])
    for label, name in enumerate(classes):
        if len(classes) <= _MOST_EMPTY_COLUMNS or any(each.counts[label] for each in lines):
            columns.append([name, *(f"{e.counts[label]:,}" if e.scene else "-" for e in lines)])
    return format_table(list(zip(*columns, strict=True)), left)
