"""Labels from checked ground: the objects under a tick, for the classes that the tick names."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.formats.vector_labels import raw_labels_of, read_classes, set_flags
from mmrs.datasets.formats.vector_layers import VectorLayer, find_class_field
from mmrs.datasets.formats.vector_placing import Placed, Rasters
from mmrs.datasets.parsing.raw_labels import LABEL, UNNAMED_CLASS, ClassIndex, Labels, RawLabels
from mmrs.datasets.problems import Report
from mmrs.geometry import Boxes, Georeference
from mmrs.layer.schema import CHECKED, CLASSES, classes_in, is_ticked

_LEAST_GROUND = 16  # square px


class Tick(NamedTuple):
    """Checked ground on one raster."""

    ground: Any  # in the raster's pixels
    classes: frozenset[str] | None  # None stands for all of the layer's
    is_plot: bool  # and so small enough to be cut out as an image of its own


def labels_under(
    ticks: Mapping[Path, list[Tick]],
    found: Mapping[Path, list[Placed]],
    met: ClassIndex,
    grids: Mapping[Path, Georeference],
    folder: Folder,
    report: Report,
) -> Labels:
    """One layer's labels. A raster gets a set for each set of classes that its ticks name."""
    labels = []
    for image, on_image in ticks.items():
        by_classes = defaultdict(list)
        for tick in on_image:
            by_classes[frozenset(name for name in met if name in (tick.classes or met))].append(
                tick
            )
        make = partial(raw_labels_of, image, grids[image], folder, report)
        for classes, group in by_classes.items():
            wanted = [met[name] for name in classes]
            of_classes = [p.with_rows(np.isin(p.table[:, LABEL], wanted)) for p in found[image]]
            checked = checked_labels(group, of_classes, make)
            labels.append(replace(checked, unlabelled=frozenset(met) - classes))
    return Labels.in_name_order("vector", labels, met)


def checked_labels(
    ticks: Sequence[Tick], found: Sequence[Placed], make: Callable[[list[Placed]], RawLabels]
) -> RawLabels:
    """An object that only reaches into the ground is kept, so that it is not background there."""
    grounds = [tick.ground for tick in ticks]
    ground = shapely.union_all(grounds)
    shapely.prepare(ground)
    reaching = [placed.with_rows(shapely.intersects(ground, placed.shapes)) for placed in found]
    windows = Boxes(shapely.bounds(grounds).round()).xywh.astype(int).tolist()
    plots = [tuple(window) for window in windows] if all(tick.is_plot for tick in ticks) else []
    return replace(make(reaching), reviewed=ground, is_checked=True, plots=plots)


def ticked_rows(layer: VectorLayer) -> list[int]:
    flags = layer.fields[layer.field_like(CHECKED) or CHECKED]
    return [row for row, flag in enumerate(flags) if is_ticked(flag)]


def ticks_in(layer: VectorLayer, rasters: Rasters) -> Iterator[tuple[Path, Tick]]:
    """The ticks of a layer of plots or outlines, in a file that has no record of its search."""
    rows = ticked_rows(layer)
    fields = {name: [values[row] for row in rows] for name, values in layer.fields.items()}
    named = fields.get(CLASSES, [None] * len(rows))
    ticked = replace(layer, shapes=layer.shapes[rows], fields=fields)
    for image, on_image, grounds in rasters.areas(ticked):
        for row, ground in zip(on_image, grounds, strict=True):
            if ground.area >= _LEAST_GROUND:
                yield image, Tick(ground, classes_in(named[row]) or None, layer.is_plots)


def read_copy(
    detections: Sequence[VectorLayer],
    checks: Sequence[VectorLayer],
    rasters: Rasters,
    class_field: str | None,
    report: Report,
) -> Labels:
    """Read ticks in a file with no record of its search: an export, or a copy that a GIS saved."""
    ticks: dict[Path, list[Tick]] = defaultdict(list)
    for layer in checks:
        for image, tick in ticks_in(layer, rasters):
            ticks[image].append(tick)
    # The page and `predict` name all of the model's classes, which also covers any that is added.
    named = {name for own in ticks.values() for tick in own for name in tick.classes or ()}
    met = ClassIndex({name: label for label, name in enumerate(sorted(named))})
    found = {image: [Placed.nothing(detections[0])] for image in ticks}
    scored = set(named)
    for layer in detections:
        field = find_class_field(layer, class_field) if len(layer.shapes) else None
        values = layer.fields[field] if field else [UNNAMED_CLASS] * len(layer.shapes)
        pairs = zip(values, layer.fields["score"], strict=True)
        scored |= {str(name) for name, score in pairs if score is not None and score == score}
        labels = read_classes(layer, values, met, report)
        for image, placed in rasters.place(layer, labels, report).items():
            set_flags(placed)
            found.get(image, []).append(placed)
    for image, on_image in ticks.items():
        ticks[image] = [
            tick._replace(classes=None) if class_field or tick.classes == scored else tick
            for tick in on_image
        ]
    report.remarks.append(
        f"Only the ticked ground of {report.short(detections[0].file)} is read: edits outside "
        "it are not used."
    )
    return labels_under(ticks, found, met, rasters.grids, rasters.folder, report)
