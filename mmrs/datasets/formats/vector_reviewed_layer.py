"""A GeoPackage from `mmrs predict` as labels: its checked ground, by the rule that `count` uses."""

import os
import sqlite3
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.formats import vector_layers
from mmrs.datasets.formats.vector_checks import Tick, labels_under
from mmrs.datasets.formats.vector_labels import read_classes, set_flags
from mmrs.datasets.formats.vector_placing import Placed
from mmrs.datasets.options import Options
from mmrs.datasets.parsing.raw_labels import (
    COLUMNS,
    IGNORED,
    LABEL,
    MISSING_IMAGE,
    PLACE,
    UNNAMED_CLASS,
    ClassIndex,
    Labels,
)
from mmrs.datasets.problems import Report, printable, quoted
from mmrs.datasets.records import content_digest
from mmrs.geometry import Boxes
from mmrs.geometry.ground import holds
from mmrs.layer.checks import Check, by_scene, read_checks, without_glances
from mmrs.layer.edits import unchecked_edits
from mmrs.layer.geopackage import snapshot
from mmrs.layer.reading import Feature, Features, Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.layer.schema import DETECTION_COLUMNS

_MOST_CELLS_IN_A_PLOT = 9  # larger checked ground is trained on as a part of its scene


class ReviewedLabels(NamedTuple):
    labels: Labels
    areas: set[str]  # the names of its areas of interest


def read_reviewed_layer(
    path: Path, folder: Folder, report: Report, options: Options, is_whole: bool = False
) -> ReviewedLabels:
    """`is_whole` is the user's word that all the searched ground was checked."""
    with snapshot(path) as file:
        layer = Layer(file, path)
        checks = read_checks(layer, file).ticked
        edits = unchecked_edits(layer, file, checks)
        checks = without_glances(layer, file, checks)
        if is_whole:
            checks = [Check(("", 0), s, s.ground, None) for s in layer.scenes if s.ground.area]
        elif edits:
            report.remarks.append(f"{report.short(path)}: {printable(edits.remark)}")
        if others := layer.users_layers(file):
            report.remarks.append(
                f"{report.short(path)} also has the layers {quoted(others)}, which are read as "
                "labels only with --layer."
            )
        is_by_class = options.class_field in (None, "class")
        met = ClassIndex()
        if is_by_class:
            met.update({name: label for label, name in enumerate(layer.job.classes)})
        ticks: dict[Path, list[Tick]] = defaultdict(list)
        found, grids, edited = defaultdict(list), {}, set()
        for scene, on_scene in by_scene(checks).items():
            if not (image := _image_of(scene, path, folder)):
                report.problem(path, MISSING_IMAGE, quoted(scene.info.source))
                continue
            grids[image] = scene.place
            if scene.info.source in edits.images:
                edited.add(image)
            features = _near_checks(layer, file, scene, on_scene)
            placed = _placed(layer, file, features, options.class_field, met, report)
            # An object on the border of two files is learned in the one that has its centre.
            frame = shapely.box(0, 0, *scene.info.size)
            placed.table[~holds(frame, Boxes(placed.table[:, :4]).centres), IGNORED] = 1
            found[image].append(placed)
            ticks[image] += [
                Tick(check.ground, check.classes if is_by_class else None, _is_plot(check))
                for check in on_scene
            ]
    labels = labels_under(ticks, found, met, grids, folder, report)
    if is_whole:
        # With no tick, they replace another dataset's labels only on images that were edited.
        labels.raw_labels = [
            replace(raw, is_predicted=True, is_checked=raw.image in edited, plots=())
            for raw in labels.raw_labels
        ]
    return ReviewedLabels(labels, set(layer.job.areas) - {""})


def _image_of(scene: SearchedScene, layer: Path, folder: Folder) -> Path | None:
    """A copied dataset is read from its copy, although the layer knows where the first one lies."""
    files = [Path(os.path.abspath(file)) for file in scene.files(layer)]
    if inside := [file for file in files if file.is_relative_to(folder.root)]:
        return inside[0]
    named = folder.find_image(scene.info.source, layer, size=tuple(scene.info.size))
    if named and scene.info.digest in ("", content_digest(named)):
        return named
    return files[0] if files else named


def _is_plot(check: Check) -> bool:
    share = check.ground.envelope.area / np.prod(check.scene.info.size)
    is_small = share <= min(_MOST_CELLS_IN_A_PLOT / check.scene.cell_count, 0.25)
    return bool(check.number or check.is_of_earlier_order or is_small)


def _near_checks(
    layer: Layer, file: sqlite3.Connection, scene: SearchedScene, checks: list[Check]
) -> Features:
    """The features on checked ground, and those beside it that may reach into it."""
    shapes: dict[Feature, shapely.Geometry] = {}
    reach = scene.detections.boxes.sides.max(initial=4 * max(scene.info.object))
    for check in checks:
        layer.features_on(file, scene, check.ground)  # refuses one that may be of another date
        around = check.ground.envelope.buffer(reach, join_style="mitre")
        near = layer.features_on(file, scene, around, is_strict=False)
        shapes |= dict(zip(near.rows, near.shapes, strict=True))
    rows = sorted(shapes, key=lambda row: (row.table, row.fid))
    return Features(np.array([shapes[row] for row in rows], object), rows)


def _placed(
    layer: Layer,
    file: sqlite3.Connection,
    features: Features,
    class_field: str | None,
    met: ClassIndex,
    report: Report,
) -> Placed:
    """The features with the user's own columns, which may flag them or hold their class."""
    tables = {table.name: table for table in layer.detection_tables(file)}
    fields = {"class": [row.name for row in features.rows]}
    if columns := {name for t in tables.values() for name in t.types} - set(DETECTION_COLUMNS):
        values = [tables[row.table].values(row.fid) for row in features.rows]
        fields |= {name: [row.get(name) for row in values] for name in sorted(columns)}
    name = next(iter(tables))
    as_read = vector_layers.VectorLayer(layer.path, name, None, features.shapes, fields)
    as_read.point_size = layer.point_size(file)
    as_read.ids = [row.fid for row in features.rows]
    field = vector_layers.find_class_field(as_read, class_field)
    names = fields[field] if field else [UNNAMED_CLASS] * len(features)
    table = np.zeros((len(features), COLUMNS))
    table[:, :4] = shapely.bounds(features.shapes).reshape(-1, 4)
    table[:, LABEL] = read_classes(as_read, names, met, report)
    table[:, PLACE] = np.arange(len(features)) + 1
    placed = Placed(as_read, table, features.shapes, np.zeros(len(features), bool), False)
    set_flags(placed)
    return placed.with_rows(table[:, LABEL] >= 0)
