"""Rasters labelled by polygons in a GIS. A polygon becomes its envelope on each raster under it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from mmrs.datasets.checks.validation import report_unreadable
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import make_raw_labels, read_lists
from mmrs.datasets.formats.vector_checks import read_copy, ticked_rows
from mmrs.datasets.formats.vector_labels import raw_labels_of, read_classes, set_flags
from mmrs.datasets.formats.vector_layers import VectorLayer, find_class_field, read_layers
from mmrs.datasets.formats.vector_meanings import (
    check_dates,
    class_of_layer,
    name_layer_classes,
    outlines_among,
    without_areas,
    without_searched_areas,
)
from mmrs.datasets.formats.vector_placing import Placed, Rasters
from mmrs.datasets.formats.vector_predictions import Precedence
from mmrs.datasets.formats.vector_reviewed_layer import read_reviewed_layer
from mmrs.datasets.options import Options
from mmrs.datasets.parsing.raw_labels import ClassIndex, Labels, renumber
from mmrs.datasets.parsing.text import natural_order
from mmrs.datasets.problems import Report, quoted
from mmrs.datasets.renaming import unite_classes
from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery import open_scene
from mmrs.layer.peeking import count_ticks, record_format
from mmrs.layer.schema import DETECTIONS

NOTHING_CHECKED = (
    "No ground is checked in a layer of predictions. Check plots with `mmrs review`, or tick "
    "`checked` on a polygon of its layer 'reviewed'. If you checked all of it, pass --reviewed all"
)

Grids = dict[Path, Georeference]


def read(
    folder: Folder, report: Report, files: list[Path], options: Options, is_beside: bool = False
) -> Labels:
    """Read the checked ground of predictions, and every plain layer.

    Args:
        is_beside: The folder's labels are of another format, so only predictions are read.
    """
    recorded = [file for file in files if _is_read_by_its_record(file, options)]
    if recorded and options.layers:
        chosen = [name for name in options.layers if not name.startswith(DETECTIONS)]
        plain, options = (files if chosen else []), replace(options, layers=chosen)
    else:
        plain = [file for file in files if file not in recorded]
    layers = _read_files(folder, Report(folder.root) if is_beside else report, plain)
    if is_beside:
        layers = _of_predictions(layers)
    grids = cache(partial(_read_grids, folder, report))
    parts, searched, unchecked = [], [], []
    for file in recorded:
        with report.reading(file):
            labels, areas = read_reviewed_layer(file, folder, report, options)
            parts.append(labels)
            searched.append(areas)
            if not labels.raw_labels:
                unchecked.append(file)
    searched += [set(map(str, x.fields["area"])) - {""} for x in layers if _names_areas(x)]
    for detections, checks in _copies_with_checks(layers, options):
        layers = [layer for layer in layers if layer not in (*detections, *checks)]
        if not any(map(ticked_rows, checks)):
            unchecked.append(detections[0].file)
            continue
        with report.reading(detections[0].file):
            rasters = Rasters(grids(), folder, checks)
            parts.append(read_copy(detections, checks, rasters, options.class_field, report))
    layers = without_searched_areas(layers, searched, report)
    if not (parts or unchecked or is_beside) or any(map(_may_be_labels, layers)):
        parts.insert(0, _read_plain(layers, grids(), folder, report, options))
    parts = [labels for labels in parts if labels.raw_labels] or parts[:1]
    for file in unchecked:
        if is_beside or any(labels.raw_labels for labels in parts):
            report.count("Layers of predictions that were not read, as no ground is checked", file)
        elif options.reviewed == "all" and unchecked == recorded == [file]:
            report.remarks.clear()
            parts = [read_reviewed_layer(file, folder, report, options, is_whole=True).labels]
        elif not report.problems:
            report.problem(file, NOTHING_CHECKED, " ".join(report.remarks))
    return _joined(parts)


def _is_read_by_its_record(file: Path, options: Options) -> bool:
    """A layer of format 3 with no tick was made to be trained on whole."""
    if options.layers and not any(name.startswith(DETECTIONS) for name in options.layers):
        return False
    if options.before_format_4 or not (version := record_format(file)):
        return False
    return version > 3 or count_ticks(file) > 0


def _read_files(folder: Folder, report: Report, files: list[Path]) -> list[VectorLayer]:
    layers: list[VectorLayer] = []
    for file in files:
        with report.reading(file):
            layers += read_layers(file, folder.take_json)
    return layers


def _of_predictions(layers: list[VectorLayer]) -> list[VectorLayer]:
    return [x for x in layers if x.is_predicted or x.is_searched_ground or not _may_be_labels(x)]


def _may_be_labels(layer: VectorLayer) -> bool:
    return not (layer.is_plots or layer.is_outlines or layer.is_reviewed_ground)


def _names_areas(layer: VectorLayer) -> bool:
    return layer.is_searched_ground or (layer.is_outlines and "area" in layer.fields)


def _copies_with_checks(
    layers: Sequence[VectorLayer], options: Options
) -> list[tuple[list[VectorLayer], list[VectorLayer]]]:
    """The detections of each file that has no record, with the layers in which it is ticked."""
    copies = []
    by_file = defaultdict(list)
    for layer in layers:
        if layer.is_predicted and layer.name in (options.layers or [layer.name]):
            by_file[layer.file].append(layer)
    for detections in by_file.values():
        checks = [x for x in layers if (x.is_plots or x.is_outlines) and x.is_beside(detections[0])]
        # Format 4 writes outlines and no checksums, and searched ground is not checked ground.
        must_be_ticked = any(x.is_outlines for x in checks) and not detections[0].checksums
        if any(map(ticked_rows, checks)) or (must_be_ticked and options.reviewed != "all"):
            copies.append((detections, checks))
    return [] if options.before_format_4 else copies


def _joined(parts: list[Labels]) -> Labels:
    """Each part labels only its own classes."""
    if len(parts) == 1:
        return parts[0]
    unite_classes(parts, {})
    raw_labels = [raw for labels in parts for raw in labels.raw_labels]
    met = parts[0].classes if parts else []
    classes = sorted(met, key=lambda name: (natural_order(name), name))
    renumber(raw_labels, met, classes)
    return Labels("vector", classes, raw_labels)


def _read_plain(
    every_layer: list[VectorLayer], grids: Grids, folder: Folder, report: Report, options: Options
) -> Labels:
    names = [layer.name for layer in every_layer]
    if (unknown := set(options.layers) - set(names)) and not report.problems:
        raise UserError(f"There is no layer {min(unknown)!r}: the layers are {quoted(names)}.")
    areas = [layer for layer in every_layer if _outlines_labelled_ground(layer)]
    candidates = list(filter(_may_be_labels, every_layer))
    if options.layers:
        layers = [layer for layer in candidates if layer.name in options.layers]
    else:
        layers = without_areas(candidates, grids, options.class_field, report)
        areas += [layer for layer in candidates if layer not in layers]
    rasters = Rasters(grids, folder, areas)
    precedence = Precedence(every_layer, areas, rasters, report, options.confirms_corrections)
    found, met, classless = _place(layers, rasters, options.class_field, report)
    precedence.complete(found, layers)

    has_predictions = any(layer.is_predicted for layer in layers)
    listing = [] if has_predictions else read_lists(folder, report) or []
    for image in sorted(grids.keys() - found.keys() - {image for image, _ in listing}):
        report.count("Images left out because the labels do not reach them", image)
    if not options.all_dates:
        check_dates(found, grids, report)
    met = name_layer_classes(classless, found, met, report)
    by_image = {
        image: precedence.labels_of(
            image, on_image, partial(raw_labels_of, image, grids[image], folder, report)
        )
        for image, on_image in found.items()
    }
    precedence.list_corrected()
    raw_labels = list(by_image.values())
    if listing:
        # As for label files: the lists give the splits, and a listed image with none is background.
        pairs = {image: raw.source for image, raw in by_image.items()}
        raw_labels = make_raw_labels(
            pairs, listing, lambda image, _: by_image[image], folder, report
        )
    return Labels.in_name_order("vector", raw_labels, met)


def _outlines_labelled_ground(layer: VectorLayer) -> bool:
    """Outlines from `predict` are left here only by --reviewed all, or beside an earlier layer."""
    return layer.is_reviewed_ground or (layer.is_outlines and layer.file.suffix == ".geojson")


def _place(
    layers: list[VectorLayer], rasters: Rasters, class_field: str | None, report: Report
) -> tuple[dict[Path, list[Placed]], ClassIndex, dict[VectorLayer, str]]:
    """What lies on each raster, the classes met, and the class of each layer with no such field."""
    found: dict[Path, list[Placed]] = defaultdict(list)
    met, classless = ClassIndex(), {}
    for layer in layers:
        with report.reading(layer.file):
            field = find_class_field(layer, class_field) if len(layer.shapes) else None
            if field:
                values = layer.fields[field]
                remark = f"Classes come from the field {quoted(field)}."
                if remark not in report.remarks:
                    report.remarks.append(remark)
            else:
                values = [class_of_layer(layer, layers, rasters.folder)] * len(layer.shapes)
                if values:
                    classless[layer] = values[0]
            labels = read_classes(layer, values, met, report)
            if layer in classless and len(rows := outlines_among(layer)):
                labels[rows] = -1
                what = "Features left out for outlining many others of their layer"
                report.count(what, layer.file, layer.place(rows[0]), len(rows))
            for image, placed in rasters.place(layer, labels, report).items():
                set_flags(placed)
                found[image].append(placed)
    return found, met, classless


def _read_grids(folder: Folder, report: Report) -> Grids:
    grids = {}
    for image in folder.images:
        try:
            with open_scene(image) as scene:
                grids[image] = scene.georeference
        except UserError as error:
            report_unreadable(image, error, report)
    return grids
