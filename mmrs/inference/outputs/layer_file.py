"""Writing a job's GeoPackage, and keeping the checks of the one that it replaces."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmrs.geometry import Georeference
from mmrs.inference.outputs.features import noting_origin
from mmrs.inference.outputs.vector import detection_batches
from mmrs.inference.prediction import Prediction
from mmrs.layer.carrying import ReviewedLayer
from mmrs.layer.checks import add_outlines
from mmrs.layer.features import write_detections
from mmrs.layer.geopackage import transaction
from mmrs.layer.reading import Layer
from mmrs.layer.writing import SearchWriter
from mmrs.plots.colours import class_colour


def write_layer(
    parts: Iterable[Prediction],
    places: Sequence[Georeference],
    classes: Sequence[str],
    temporary: Path,
    record: SearchWriter | None,
    reviewed: ReviewedLayer | None,
    origin: Mapping[str, Any],
) -> list[str]:
    """Return what the user should know of the checks that were kept."""
    if reviewed:
        reviewed.begin_copy(temporary)
    origin = dict(origin)
    colours = {name: class_colour(label) for label, name in enumerate(classes)}
    write_detections(
        detection_batches(noting_origin(parts, origin)), places, colours, origin, temporary
    )
    if not record:
        return []
    record.write(temporary)
    remarks = reviewed.finish_copy(temporary) if reviewed else []
    if any(record.job.areas):
        with transaction(temporary, writes=True) as file:
            add_outlines(Layer(file, temporary, with_detections=False), file)
    return remarks
