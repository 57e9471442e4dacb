"""Checked ground: the one rule by which `count` and `train` know what a person has looked at.

Ground is checked where a polygon of `plots` or `reviewed` is ticked, within the ground that was
searched, for one acquisition and for the classes that the polygon names. Nothing else checks it.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.geometry.ground import holds, polygons_in, repaired
from mmrs.layer.geopackage import Table
from mmrs.layer.peeking import check_tables
from mmrs.layer.reading import Feature, Features, Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.layer.schema import (
    CHECKED,
    CLASSES,
    DETECTIONS,
    NUMBER,
    OPENED,
    OUTLINE_COLUMNS,
    OUTLINES,
    PLOT_COLUMNS,
    PLOTS,
    SCREEN,
    SCREENED_COLUMNS,
    SCREENED_PLOTS,
    SOURCE,
    VISIT,
    classes_in,
    classes_text,
    is_ticked,
)
from mmrs.layer.styles import outline_style, plot_style, screened_style

_MOVED = 1.0  # px, by which a plot's bounds may be off and it still be the one that was drawn
_LEAST_AREA = 1.0  # square px
_STEPS_PER_SIDE = 16  # a straight edge in one CRS is a curve in another

Row = tuple[str, int]  # a layer's name, and a feature's id in it


class Check(NamedTuple):
    """What one ticked polygon checks of one scene."""

    row: Row
    scene: SearchedScene
    ground: Any  # in the scene's pixels
    # None stands for all of the layer's classes, and any that a person adds to it.
    classes: frozenset[str] | None
    number: int | None = None  # of a random plot of the present order, unless it was moved
    is_of_earlier_order: bool = False

    def covers(self, name: str | None) -> bool:
        """None asks whether it covers every class."""
        return self.classes is None or name in self.classes


class Checks(NamedTuple):
    ticked: list[Check]
    drawn: dict[int, list[Row]]  # the rows of each random plot that the layer holds, ticked or not


def read_checks(layer: Layer, file: sqlite3.Connection) -> Checks:
    checks = Checks([], defaultdict(list))
    first_number = layer.order.first_number if layer.order else np.inf
    for table in (Table(file, name) for name in check_tables(file)):
        shapes, rows = table.rows((NUMBER, CHECKED, CLASSES, SOURCE, VISIT))
        for shape, (fid, number, tick, named, source, visit) in zip(shapes, rows, strict=True):
            row, classes = (table.name, fid), classes_in(named)
            covered = classes if classes and not classes >= set(layer.job.classes) else None
            stated = layer.stated_acquisition(source, visit)
            number = number if isinstance(number, int | float) else np.nan
            if _is_as_drawn(layer, table, number, shape, stated):
                checks.drawn[int(number)].append(row)
                if is_ticked(tick):
                    checks.ticked.append(Check(row, *layer.plot(int(number)), covered, int(number)))
            elif is_ticked(tick):
                for scene, ground in _grounds_of(layer, table, fid, shape, stated):
                    is_earlier = bool(number < first_number)
                    checks.ticked.append(Check(row, scene, ground, covered, None, is_earlier))
    return checks


def _is_as_drawn(
    layer: Layer, table: Table, number: float, shape: Any, stated: int | str | None
) -> bool:
    """A plot that was moved, or copied to another place or date, was chosen and is not random."""
    if not (layer.order and number % 1 == 0 and int(number) in layer.order.numbers):
        return False
    scene, ground = layer.plot(int(number))
    if stated not in (None, scene.acquisition) or not layer.can_lie_on(table, scene):
        return False
    now = scene.to_pixels(shape, table.crs)
    has_its_area = abs(now.area - ground.area) <= _MOVED * ground.length
    return has_its_area and np.allclose(now.bounds, ground.bounds, 0, _MOVED)


def _grounds_of(
    layer: Layer, table: Table, fid: int, shape: Any, stated: int | str | None
) -> list[tuple[SearchedScene, Any]]:
    """The searched ground under a ticked polygon, in each scene of its acquisition."""
    shape, found = repaired(shape), []
    for scene in layer.scenes_near(shape, table):
        if stated not in (None, scene.acquisition):
            continue
        # Only the part near the scene: the rest may lie where the scene's CRS is undefined.
        step = max(scene.info.size) / _STEPS_PER_SIDE
        frame = shapely.box(-step, -step, *np.add(scene.info.size, step)).segmentize(step)
        frame = repaired(scene.to_layer(frame, table.crs))
        near = shape.intersection(frame)
        if table.crs != scene.place.crs:
            near = near.segmentize(frame.length / _STEPS_PER_SIDE**2)
        ground = polygons_in(repaired(scene.to_pixels(near, table.crs)).intersection(scene.ground))
        if ground.area >= _LEAST_AREA:
            found.append((scene, ground))
    for scene, _ in found:
        if scene.acquisition != found[0][0].acquisition:
            raise layer.unclear(table, [fid], found[0][0], scene)
    return found


def by_scene(checks: Iterable[Check]) -> dict[SearchedScene, list[Check]]:
    grouped = defaultdict(list)
    for check in checks:
        grouped[check.scene].append(check)
    return dict(grouped)


def grounds_by_classes(checks: Iterable[Check]) -> dict[frozenset[str] | None, Any]:
    """One scene's checked ground, for each set of classes that its checks name."""
    grouped = defaultdict(list)
    for check in checks:
        grouped[check.classes].append(check.ground)
    return {classes: shapely.union_all(grounds) for classes, grounds in grouped.items()}


def are_checked(checks: Iterable[Check], centres: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Which of a scene's objects lie on ground that is checked for their class."""
    is_checked = np.zeros(len(centres), bool)
    for classes, ground in grounds_by_classes(checks).items():
        is_covered = True if classes is None else np.isin(names, list(classes))
        is_checked |= holds(ground, centres) & is_covered
    return is_checked


def checked_features(
    layer: Layer, file: sqlite3.Connection, scene: SearchedScene, checks: list[Check]
) -> Features:
    """The objects that one scene's checks vouch for, in the layer's order."""
    found: dict[Feature, Any] = {}
    for check in checks:
        features = layer.features_on(file, scene, check.ground)
        pairs = zip(features.rows, features.shapes, strict=True)
        found |= {row: shape for row, shape in pairs if check.covers(row.name)}
    rows = sorted(found, key=lambda row: (row.table, row.fid))
    return Features(np.array([found[row] for row in rows], object), rows)


def add_plot(layer: Layer, file: sqlite3.Connection, number: int, screen: int | None = None) -> Row:
    """Put a random plot into `plots` or, with its screen, into `plots_screened`, unticked."""
    scene, ground = layer.plot(number)
    table = plots_table(layer, file, scene, is_screened=screen is not None)
    values = {NUMBER: number, SOURCE: scene.info.source, VISIT: scene.info.visit, CHECKED: False}
    values |= {CLASSES: classes_text(layer.job.classes), SCREEN: screen}
    return table.name, table.insert(
        shapely.orient_polygons(scene.to_layer(ground, table.crs)), values
    )


def plots_table(
    layer: Layer, file: sqlite3.Connection, scene: SearchedScene, is_screened: bool = False
) -> Table:
    """The layer that holds a scene's plots. It is made if it is not there."""
    name, columns = (SCREENED_PLOTS, SCREENED_COLUMNS) if is_screened else (PLOTS, PLOT_COLUMNS)
    geometry = "MULTIPOLYGON" if layer.may_split_plots else "POLYGON"
    style = screened_style() if is_screened else plot_style()
    detections = Table(file, DETECTIONS + scene.info.suffix)
    return detections.beside(name + scene.info.suffix, geometry, columns, style)


def is_on_screen(row: Row) -> bool:
    return row[0].lower().startswith(SCREENED_PLOTS)


def is_opened(file: sqlite3.Connection, row: Row) -> bool:
    """Whether a screen's plot was picked out, to be checked by itself."""
    return is_ticked(Table(file, row[0]).values(row[1]).get(OPENED))


def without_glances(layer: Layer, file: sqlite3.Connection, checks: list[Check]) -> list[Check]:
    """Less the plots that were only passed as empty on a screen.

    The model sees nothing there already, and they would outnumber the plots that it can learn from.
    """
    return [
        check
        for check in checks
        if not is_on_screen(check.row)
        or is_opened(file, check.row)
        or layer.features_on(file, check.scene, check.ground)
    ]


def set_opened(file: sqlite3.Connection, row: Row, opened: bool) -> None:
    Table(file, row[0]).update(row[1], {OPENED: opened})


def set_tick(layer: Layer, file: sqlite3.Connection, row: Row, is_checked: bool) -> None:
    """The page shows every class, so its tick is for all of them."""
    table = Table(file, row[0])
    named = classes_in(table.values(row[1]).get(CLASSES)) - set(layer.job.classes)
    classes = {CLASSES: classes_text([*layer.job.classes, *sorted(named)])} if is_checked else {}
    table.update(row[1], {CHECKED: is_checked, **classes})


def highest_number(file: sqlite3.Connection) -> int:
    rows = (row for name in check_tables(file) for row in Table(file, name).rows((NUMBER,))[1])
    return int(max((number for _, number in rows if isinstance(number, int | float)), default=0))


def has_outlines(file: sqlite3.Connection) -> bool:
    return any(name.lower().startswith(OUTLINES) for name in check_tables(file))


def add_outlines(layer: Layer, file: sqlite3.Connection) -> None:
    """Give `reviewed` an unticked outline of each site and visit that it lacks.

    With no area of interest, each image is a site.
    """
    for suffix in layer.suffixes:
        detections = Table(file, DETECTIONS + suffix)
        table = detections.beside(
            OUTLINES + suffix, "MULTIPOLYGON", OUTLINE_COLUMNS, outline_style()
        )
        held = {
            (area or "", layer.stated_acquisition(source, visit), not area and source)
            for _, area, source, visit in table.rows(("area", SOURCE, VISIT))[1]
        }
        for site, scenes in _sites(layer, suffix):
            if site in held:
                continue
            area, first = site[0], scenes[0].info
            parts = [scene.to_layer(scene.grounds[area], table.crs) for scene in scenes]
            shape = polygons_in(shapely.union_all(parts))
            values = {"area": area, VISIT: first.visit, CLASSES: classes_text(layer.job.classes)}
            values |= {SOURCE: first.source if len(scenes) == 1 else None, CHECKED: False}
            table.insert(shapely.orient_polygons(shape), values)


def _sites(layer: Layer, suffix: str) -> Iterator[tuple[tuple, list[SearchedScene]]]:
    sites = defaultdict(list)
    for scene in layer.scenes:
        if scene.info.suffix == suffix:
            for area in scene.grounds:
                sites[area, scene.acquisition, not area and scene.info.source].append(scene)
    yield from sites.items()
