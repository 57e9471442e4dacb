"""From features that lie on a raster to that raster's raw labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.discovery.folder import Folder, marked_split, split_in
from mmrs.datasets.formats.vector_layers import VectorLayer, is_filled
from mmrs.datasets.formats.vector_placing import Placed
from mmrs.datasets.parsing.raw_labels import (
    DIFFICULT,
    IGNORED,
    IGNORING_KEYS,
    PLACE,
    ClassIndex,
    RawLabels,
    too_crowded,
)
from mmrs.datasets.parsing.text import LARGEST_NUMBER, field_key, to_flag, to_name
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.geometry import Georeference


def set_flags(placed: Placed) -> None:
    """Set the flags that the features' fields give."""
    rows = (placed.table[:, PLACE].astype(int) - 1).tolist()
    for column, keys in ((IGNORED, IGNORING_KEYS), (DIFFICULT, ("difficult",))):
        if field := placed.layer.field_like(*map(field_key, keys)):
            values = (placed.layer.fields[field][row] for row in rows)
            placed.table[:, column] = [is_filled(value) and to_flag(value) for value in values]


def read_classes(
    layer: VectorLayer, values: Sequence[Any], met: ClassIndex, report: Report
) -> np.ndarray:
    """Each feature's label, or -1 for one that gives no box."""
    labels = np.full(len(layer.shapes), -1)
    empty = shapely.is_missing(layer.shapes) | shapely.is_empty(layer.shapes)
    dimensions = shapely.get_dimensions(layer.shapes)
    parts = shapely.get_num_geometries(layer.shapes)
    finite = (np.abs(shapely.bounds(layer.shapes)) < LARGEST_NUMBER).all(1)
    for index, value in enumerate(values):
        place = layer.place(index)
        try:
            if empty[index]:
                report.count("Features dropped for having no geometry", layer.file, place)
                continue
            if dimensions[index] == 0 and parts[index] > 1:
                raise BadLabel("A feature has several points; make each a feature of its own")
            if not finite[index]:
                raise BadLabel("A value is not a usable number")
            if parts[index] > 1:
                report.count("Features of several parts, each read as one box", layer.file, place)
            labels[index] = met[to_name(value)]
        except BadLabel as bad:
            report.bad_label(layer.file, bad, place)
    return labels


def _marked_split(found: list[Placed]) -> str | None:
    """Return the split that the field 'split' gives the features on one raster."""
    splits = {
        marked_split(value)
        for placed in found
        if (field := placed.layer.field_like("split"))
        for row in placed.table[:, PLACE].astype(int).tolist()
        if is_filled(value := placed.layer.fields[field][row - 1])
    } - {None}
    if len(splits) > 1:
        cause = "The features on one raster are marked with several splits; cut it in two"
        raise BadLabel(cause, quoted(sorted(map(str, splits))))
    return splits.pop() if splits else None


def raw_labels_of(
    image: Path, grid: Georeference, folder: Folder, report: Report, found: list[Placed]
) -> RawLabels:
    layers = [placed.layer for placed in found if len(placed.table)] or [found[0].layer]
    table = np.concatenate([placed.table for placed in found])
    shapes = np.concatenate([placed.shapes for placed in found])
    if too_crowded(len(table), layers[0].file, report):
        table = table[:0]
    splits = {folder.split_of(layer.file) or split_in(layer.file.stem) for layer in layers}
    split = folder.split_of(image) or (splits.pop() if len(splits) == 1 else None)
    with report.reading(layers[0].file):
        split = split or _marked_split(found)
    if layers[0].ids:
        table[:, PLACE] = np.array(layers[0].ids)[table[:, PLACE].astype(int) - 1]
    # Closed, so that a line of four points is not taken for corners.
    rings = (shapely.get_coordinates(shape) for shape in shapes[: len(table)])
    outlines = {
        row: np.concatenate([ring, ring[:1]]) if len(ring) == 4 else ring
        for row, ring in enumerate(rings)
    }
    size = grid.width, grid.height
    return RawLabels(
        image,
        layers[0].file,
        table,
        outlines,
        "feature",
        stated_size=size,
        split=split,
        on_map=True,
        point_size=layers[0].point_size,
    )
