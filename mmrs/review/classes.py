"""Adding a class to a layer on the way. Nobody has looked for it, so checked plots open again."""

import json
import sqlite3
from dataclasses import asdict, replace

from mmrs.errors import UserError
from mmrs.layer.checks import Row, read_checks
from mmrs.layer.geopackage import Table
from mmrs.layer.peeking import check_tables, record_table
from mmrs.layer.reading import Layer
from mmrs.layer.schema import CHECKED, CLASSES, JOB_TABLE, classes_in, classes_text, is_ticked
from mmrs.layer.styles import class_style
from mmrs.plots.colours import class_colour

_LONGEST_NAME = 100


def add_class(
    layer: Layer, file: sqlite3.Connection, name: str, split_from: str | None = None
) -> None:
    """Read the layer again afterwards.

    Args:
        split_from: A class that has so far included the new one's objects. Ground that holds some
            of it is then checked for neither, and ground that holds none is checked for both.
    """
    classes, name = layer.job.classes, " ".join(name.split())
    if not (name and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise UserError(f"A class's name is text of 1 to {_LONGEST_NAME} characters.")
    if same := [old for old in classes if old.casefold() == name.casefold()]:
        raise UserError(f"There is already a class {same[0]!r}.")
    if split_from is not None and split_from not in classes:
        raise UserError(f"There is no class {split_from!r} to split.")
    to_sort = _rows_holding(layer, file, split_from) if split_from else set()
    for table in (Table(file, each) for each in check_tables(file)):
        table = table.with_columns({CLASSES: "TEXT"})
        for fid, tick, text in table.rows((CHECKED, CLASSES))[1]:
            named = classes_in(text) or frozenset(classes)
            if not is_ticked(tick):
                named |= {name} if named >= set(classes) else set()
            elif (table.name, fid) in to_sort:
                named -= {split_from, name}
            elif split_from in named:
                named |= {name}
            values: dict[str, object] = {CLASSES: classes_text(_in_order(named, [*classes, name]))}
            # An empty field would stand for every class.
            table.update(fid, values if named else {CLASSES: None, CHECKED: False})
    _set_classes(layer, file, [*classes, name])


def _rows_holding(layer: Layer, file: sqlite3.Connection, name: str) -> set[Row]:
    """The ticked polygons in which some object has this class."""
    return {
        check.row
        for check in read_checks(layer, file).ticked
        if name in layer.features_on(file, check.scene, check.ground).names
    }


def remove_class(layer: Layer, file: sqlite3.Connection, name: str) -> None:
    """Take back a class that was added by mistake. Read the layer again afterwards."""
    if name not in added_classes(layer):
        raise UserError(f"{name!r} is not a class that was added.")
    if any(table.shapes_where("class", name, 1).size for table in layer.detection_tables(file)):
        raise UserError(f"Some objects are marked as {name!r}, so that class stays.")
    classes = [each for each in layer.job.classes if each != name]
    for table in (Table(file, each) for each in check_tables(file)):
        for fid, text in table.rows((CLASSES,))[1]:
            if name in (named := classes_in(text)) and len(named) > 1:
                table.update(fid, {CLASSES: classes_text(_in_order(named - {name}, classes))})
    _set_classes(layer, file, classes)


def added_classes(layer: Layer) -> list[str]:
    """Those that the model does not look for. A layer keeps at least one class."""
    classes = layer.job.classes
    return [name for name in classes if name not in layer.job.thresholds and len(classes) > 1]


def _in_order(names: frozenset[str], classes: list[str]) -> list[str]:
    return [name for name in classes if name in names] + sorted(names - set(classes))


def _set_classes(layer: Layer, file: sqlite3.Connection, classes: list[str]) -> None:
    job = replace(layer.job, classes=classes)
    file.execute(f"UPDATE {record_table(file, JOB_TABLE)} SET about = ?", [json.dumps(asdict(job))])
    # With one class, the style gives it to whatever is drawn in QGIS.
    colours = {name: class_colour(label) for label, name in enumerate(classes)}
    for table in layer.detection_tables(file):
        table.set_style(class_style(colours, as_dots=job.geometry == "points"))
