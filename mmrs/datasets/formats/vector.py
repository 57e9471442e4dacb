"""Rasters labelled by polygons in a GIS. A polygon becomes its envelope on each raster under it."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from scipy.spatial import KDTree

from mmrs.datasets.checks.validation import report_unreadable
from mmrs.datasets.discovery.folder import Folder, split_in
from mmrs.datasets.formats.drafts import ClassIndex, Draft, Labels, in_name_order, too_crowded
from mmrs.datasets.formats.text import LARGEST_NUMBER, to_name
from mmrs.datasets.formats.vector_layers import Layer, find_class_field, read_layers
from mmrs.datasets.formats.vector_placing import Rasters, named_images
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.datasets.splits.ground import overlapping
from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery import open_scene

# Layers that outline the area of work, and not objects in it.
NOT_OBJECTS = re.compile(r"(.*[_ -])?(aoi|roi|extent|boundary|study.?area|tile.?index)", re.I)


def read(folder: Folder, report: Report, files: list[Path], class_field: str | None) -> Labels:
    grids = _read_grids(folder, report)
    rasters = Rasters(grids, folder)
    met = ClassIndex()
    # For each raster, the layers that cover it and their boxes on it.
    found: dict[Path, list[tuple[Layer, np.ndarray]]] = defaultdict(list)
    for file in files:
        with report.reading(file):
            for layer in read_layers(file):
                if NOT_OBJECTS.fullmatch(layer.name):
                    report.remarks.append(f"The layer {quoted(layer.name)} was not read as labels.")
                    continue
                labels = _read_classes(layer, class_field, met, folder, report)
                for image, table in rasters.place(layer, labels, report).items():
                    found[image].append((layer, table))

    for image in (image for image in grids if image not in found):
        report.count("Images left out because the labels do not reach them", image)
    images = list(found)
    drafts = []
    with report.reading(folder.root):
        for group in overlapping([grids[image] for image in images]):
            for image in (images[index] for index in group):
                draft = _draft(image, found[image], grids[image], folder, report)
                if grids[image].transform:
                    draft.ground = folder.name_of(images[group[0]])
                drafts.append(draft)
    return Labels("vector", in_name_order(drafts, met), drafts)


def _read_grids(folder: Folder, report: Report) -> dict[Path, Georeference]:
    grids = {}
    for image in folder.images:
        try:
            with open_scene(image) as scene:
                grids[image] = scene.georeference
        except UserError as error:
            report_unreadable(image, error, report)
    return grids


def _read_classes(
    layer: Layer, class_field: str | None, met: ClassIndex, folder: Folder, report: Report
) -> np.ndarray:
    """Each feature's label, or -1 for one that gives no box."""
    labels = np.full(len(layer.shapes), -1)
    if not len(labels):
        return labels
    if field := find_class_field(layer, class_field):
        values, remark = layer.fields[field], f"Classes come from the field {quoted(field)}."
    else:
        generic = re.search(r"\d|label|annot", layer.name, re.I) or split_in(layer.name)
        name = "object" if generic or named_images(layer, folder) else layer.name
        values = [name] * len(labels)
        remark = f"Features with no class field are of the class {quoted(name)}."
    if remark not in report.remarks:
        report.remarks.append(remark)

    empty = shapely.is_missing(layer.shapes) | shapely.is_empty(layer.shapes)
    dimensions, parts = (
        shapely.get_dimensions(layer.shapes),
        shapely.get_num_geometries(layer.shapes),
    )
    finite = (np.abs(shapely.bounds(layer.shapes)) < LARGEST_NUMBER).all(1)
    for index, value in enumerate(values):
        place = f"feature {index + 1}"
        try:
            if empty[index]:
                report.count("Features dropped for having no geometry", layer.file, place)
                continue
            if dimensions[index] == 0:
                raise BadLabel("A feature is a point, which has no size; buffer it into a polygon")
            if not finite[index]:
                raise BadLabel("A value is not a usable number")
            if parts[index] > 1:
                report.count("Features of several parts, each read as one box", layer.file, place)
            labels[index] = met[to_name(value)]
        except BadLabel as bad:
            report.problem(layer.file, bad.cause, bad.detail, place)
    return labels


def _draft(
    image: Path,
    found: list[tuple[Layer, np.ndarray]],
    grid: Georeference,
    folder: Folder,
    report: Report,
) -> Draft:
    drawn = [(layer, table) for layer, table in found if len(table) and not layer.is_predicted]
    if drawn and any(len(table) and layer.is_predicted for layer, table in found):
        report.count("Images whose saved predictions were not read, as they have labels", image)
        found = drawn
    layers = [layer for layer, table in found if len(table)] or [found[0][0]]
    table = np.concatenate([table for _, table in found])
    if len(table) and not drawn:
        report.count("Images whose labels are saved predictions", image)
    if len(layers) > 1:
        # The same layer saved in two formats must not double every object.
        repeats = np.unique(
            KDTree(table[:, :5]).query_pairs(0.1, np.inf, output_type="ndarray")[:, 1]
        )
        if len(repeats):
            report.count("Boxes dropped for repeating another layer's", image, number=len(repeats))
        table = np.delete(table, repeats, axis=0)
    if too_crowded(len(table), layers[0].file, report):
        table = table[:0]
    if (
        len(table)
        and (table[:, 2:4].max(0) - table[:, :2].min(0)).prod() < grid.width * grid.height / 10
    ):
        what = "Images labelled in one small part, the rest of which is learned as background"
        report.count(what, image)
    splits = {folder.split_of(layer.file) or split_in(layer.file.stem) for layer in layers}
    split = folder.split_of(image) or (splits.pop() if len(splits) == 1 else None)
    return Draft(image, layers[0].file, table, "feature", split=split)
