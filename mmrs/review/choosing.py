"""Plots that a person chose. Each is a cell of the grid, and counts as known ground.

In the layer it is a polygon of `plots` with no number, as one that is drawn in a GIS is.
"""

import sqlite3

import numpy as np

from mmrs.errors import UserError
from mmrs.layer.checks import Row, add_plot, set_tick
from mmrs.layer.geopackage import Table
from mmrs.layer.reading import Layer
from mmrs.layer.schema import NUMBER, PLOTS, SOURCE
from mmrs.review.plots import Plots

_MOVED = 1.0  # px, by which a polygon's bounds may be off and it still be its cell


def chosen_plots(layer: Layer, file: sqlite3.Connection) -> dict[int, Row]:
    """The polygon of each cell that has one outside the present order, ticked or not."""
    first_number = layer.order.first_number if layer.order else np.inf
    chosen = {}
    for table in (Table(file, PLOTS + suffix) for suffix in layer.suffixes):
        shapes, rows = table.rows((NUMBER, SOURCE))
        for shape, (fid, number, source) in zip(shapes, rows, strict=True):
            scene = layer.scene_named(source)
            if not scene or (isinstance(number, int | float) and number >= first_number):
                continue
            bounds = scene.to_pixels(shape, table.crs).bounds
            cell = int(scene.cell_of(np.reshape(bounds, (2, 2)).mean(0)[None])[0])
            ground = scene.ground_of(cell)
            if ground.area and np.allclose(bounds, ground.bounds, 0, _MOVED):
                chosen[cell] = table.name, fid
    return chosen


def check_by_choice(layer: Layer, file: sqlite3.Connection, cell: int) -> None:
    if not (row := chosen_plots(layer, file).get(cell)):
        row = add_plot(layer, file, number_of(layer, cell))
        Table(file, row[0]).update(row[1], {NUMBER: None})
    set_tick(layer, file, row, True)


def number_of(layer: Layer, cell: int) -> int:
    """A cell's place in the random order."""
    assert layer.order
    if not len(places := np.flatnonzero(layer.order.cells == cell)):
        raise UserError("That ground was not searched, so it has no plot.")
    return layer.order.first_number + int(places[0])


def random_number(plots: Plots, cell: int) -> int | None:
    """None for a plot that is not drawn yet, since to go there is a choice."""
    number = number_of(plots.layer, cell)
    return number if plots.drawn.get(number) or number == next(plots.waiting(), None) else None


def is_checked(plots: Plots, cell: int) -> bool:
    """For every class, as a random plot or as known ground."""
    return not any(plots.waiting(numbers=[number_of(plots.layer, cell)]))
