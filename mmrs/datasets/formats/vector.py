"""Rasters labelled by polygons in a GIS. A polygon becomes its envelope on each raster under it."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import shapely

from mmrs.datasets.checks.validation import report_unreadable
from mmrs.datasets.discovery.folder import Folder, marked_split, split_in
from mmrs.datasets.discovery.pairing import make_drafts, read_lists
from mmrs.datasets.formats.vector_corrections import Review, without_searched_areas
from mmrs.datasets.formats.vector_layers import Layer, find_class_field, is_filled, read_layers
from mmrs.datasets.formats.vector_meanings import (
    check_dates,
    class_of_layer,
    name_layer_classes,
    without_areas,
)
from mmrs.datasets.formats.vector_placing import Placed, Rasters
from mmrs.datasets.options import Options
from mmrs.datasets.parsing.raw_labels import (
    DIFFICULT,
    IGNORED,
    IGNORING_KEYS,
    PLACE,
    ClassIndex,
    Labels,
    RawLabels,
    too_crowded,
)
from mmrs.datasets.parsing.text import LARGEST_NUMBER, field_key, to_flag, to_name
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery import open_scene


def read(folder: Folder, report: Report, files: list[Path], options: Options) -> Labels:
    return _labels(_read_files(folder, report, files), folder, report, options)


def read_corrections(
    folder: Folder, report: Report, files: list[Path], options: Options
) -> Labels | None:
    """Read only the layers that `mmrs predict` wrote, if there are any."""
    layers = _read_files(folder, Report(folder.root), files)
    if not any(layer.is_predicted for layer in layers):
        return None
    own = [
        layer
        for layer in layers
        if layer.is_predicted or layer.is_searched_ground or layer.is_plots
    ]
    return _labels(own, folder, report, replace(options, class_field=None, layers=()))


def _read_files(folder: Folder, report: Report, files: list[Path]) -> list[Layer]:
    layers: list[Layer] = []
    for file in files:
        with report.reading(file):
            layers += read_layers(file, folder.take_json)
    return layers


def _labels(layers: list[Layer], folder: Folder, report: Report, options: Options) -> Labels:
    grids = _read_grids(folder, report)
    names = [layer.name for layer in layers]
    if (unknown := set(options.layers) - set(names)) and not report.problems:
        raise UserError(f"There is no layer {min(unknown)!r}: the layers are {quoted(names)}.")
    every_layer, layers = layers, [layer for layer in layers if not layer.is_plots]
    areas = [layer for layer in layers if layer.is_reviewed_ground]
    others = without_searched_areas(layers, report)
    if options.layers:
        layers = [layer for layer in others if layer.name in options.layers]
    else:
        layers = without_areas(others, grids, options.class_field, report)
        areas += [layer for layer in others if layer not in layers]
    rasters = Rasters(grids, folder, areas)
    review = Review(every_layer, areas, rasters, report)

    met = ClassIndex()
    # For each raster, what the layers that cover it have on it.
    found: dict[Path, list[Placed]] = defaultdict(list)
    classless: dict[Layer, str] = {}
    for layer in layers:
        with report.reading(layer.file):
            field = find_class_field(layer, options.class_field) if len(layer.shapes) else None
            if field:
                values = layer.fields[field]
                if (
                    remark := f"Classes come from the field {quoted(field)}."
                ) not in report.remarks:
                    report.remarks.append(remark)
            else:
                name = class_of_layer(layer, layers, folder)
                values = [name] * len(layer.shapes)
                classless |= {layer: name} if values else {}
            for image, placed in rasters.place(
                layer, _read_classes(layer, values, met, report), report
            ).items():
                _mark(placed)
                found[image].append(placed)

    review.complete(found, layers)
    listing = [] if any(each.is_predicted for each in layers) else read_lists(folder, report) or []
    for image in sorted(grids.keys() - found.keys() - {image for image, _ in listing}):
        report.count("Images left out because the labels do not reach them", image)
    if not options.all_dates:
        check_dates(found, grids, report)
    met = name_layer_classes(classless, found, met, report)
    drafts = [
        review.draft(image, own, partial(_draft, image, grids[image], folder, report))
        for image, own in found.items()
    ]
    if listing:
        # As for label files: the lists give the splits, and a listed image with none is background.
        own = {draft.image: draft for draft in drafts}
        pairs = {image: draft.source for image, draft in own.items()}
        drafts = make_drafts(pairs, listing, lambda image, _: own[image], folder, report)
    return Labels.in_name_order("vector", drafts, met)


def _mark(placed: Placed) -> None:
    """Set the flags that the features' fields give."""
    rows = (placed.table[:, PLACE].astype(int) - 1).tolist()
    for column, keys in ((IGNORED, IGNORING_KEYS), (DIFFICULT, ("difficult",))):
        if field := placed.layer.field_like(*map(field_key, keys)):
            values = (placed.layer.fields[field][row] for row in rows)
            placed.table[:, column] = [is_filled(value) and to_flag(value) for value in values]


def _read_grids(folder: Folder, report: Report) -> dict[Path, Georeference]:
    grids = {}
    for image in folder.images:
        try:
            with open_scene(image) as scene:
                grids[image] = scene.georeference
        except UserError as error:
            report_unreadable(image, error, report)
    return grids


def _read_classes(layer: Layer, values: list, met: ClassIndex, report: Report) -> np.ndarray:
    """Each feature's label, or -1 for one that gives no box."""
    labels = np.full(len(layer.shapes), -1)
    empty = shapely.is_missing(layer.shapes) | shapely.is_empty(layer.shapes)
    dimensions = shapely.get_dimensions(layer.shapes)
    parts = shapely.get_num_geometries(layer.shapes)
    finite = (np.abs(shapely.bounds(layer.shapes)) < LARGEST_NUMBER).all(1)
    for index, value in enumerate(values):
        place = f"feature {index + 1}"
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
        for each in found
        if (field := each.layer.field_like("split"))
        for row in each.table[:, PLACE].astype(int).tolist()
        if is_filled(value := each.layer.fields[field][row - 1])
    } - {None}
    if len(splits) > 1:
        cause = "The features on one raster are marked with several splits; cut it in two"
        raise BadLabel(cause, quoted(sorted(map(str, splits))))
    return splits.pop() if splits else None


def _draft(
    image: Path, grid: Georeference, folder: Folder, report: Report, found: list[Placed]
) -> RawLabels:
    layers = [each.layer for each in found if len(each.table)] or [found[0].layer]
    table = np.concatenate([each.table for each in found])
    shapes = np.concatenate([each.shapes for each in found])
    if too_crowded(len(table), layers[0].file, report):
        table = table[:0]
    splits = {folder.split_of(layer.file) or split_in(layer.file.stem) for layer in layers}
    split = folder.split_of(image) or (splits.pop() if len(splits) == 1 else None)
    with report.reading(layers[0].file):
        split = split or _marked_split(found)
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
