"""The page's list of a review's plots and screens, in the order in which they came."""

import sqlite3
from typing import NamedTuple

from mmrs.layer.checks import is_on_screen
from mmrs.layer.geopackage import Table
from mmrs.layer.schema import NUMBER, OPENED, SCREEN, SCREENED_PLOTS, is_ticked
from mmrs.review.choosing import chosen_plots, is_checked
from mmrs.review.plots import Plots, Step
from mmrs.review.sampling import screens_due


class Entry(NamedTuple):
    """A screen has no cell, and a chosen plot no number. One that a screen opened has all three."""

    cell: int | None
    number: int | None
    screen: int | None
    checked: bool


def list_review(plots: Plots, file: sqlite3.Connection, upcoming: Step | None) -> list[Entry]:
    """All that the layer holds, ticked or not, and the step that comes next."""
    whole = {check.row for check in plots.checks if check.classes is None}

    def entry(number: int, screen: int | None = None) -> Entry:
        cell, rows = plots.cell_of(number), plots.drawn.get(number, [])
        return Entry(cell, number, screen, not whole.isdisjoint(rows) or is_checked(plots, cell))

    singles = {n for n, rows in plots.drawn.items() if not all(map(is_on_screen, rows))}
    opened = _opened_by_screen(plots, file)
    if upcoming and upcoming.screen:
        opened.setdefault(upcoming.screen, [])
    elif upcoming and upcoming.plot:
        singles.add(upcoming.plot)
    listed = [
        Entry(cell, None, None, row in whole or is_checked(plots, cell))
        for cell, row in chosen_plots(plots.layer, file).items()
    ]
    screens, done = sorted(opened), plots.sample().screens
    for before, number in enumerate([*sorted(singles), None]):
        while screens and (number is None or screens[0] <= screens_due(before)):
            screen = screens.pop(0)
            listed.append(Entry(None, None, screen, screen <= done))
            listed += [entry(each, screen) for each in opened[screen] if each not in singles]
        if number:
            listed.append(entry(number))
    return listed


def _opened_by_screen(plots: Plots, file: sqlite3.Connection) -> dict[int, list[int]]:
    """The screens that the layer holds, each with the numbers of the plots opened from it."""
    opened: dict[int, list[int]] = {}
    for table in (Table(file, SCREENED_PLOTS + suffix) for suffix in plots.layer.suffixes):
        for fid, screen, number, is_opened in table.rows((SCREEN, NUMBER, OPENED))[1]:
            if screen in plots.screens and (table.name, fid) in plots.drawn.get(number, []):
                numbers = opened.setdefault(int(screen), [])
                numbers += [int(number)] if is_ticked(is_opened) else []
    return opened
