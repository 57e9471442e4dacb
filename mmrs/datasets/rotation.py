"""A dataset's labels as rotated boxes."""

from dataclasses import replace

import numpy as np

from mmrs.datasets.records import LabelledData, Record
from mmrs.errors import UserError
from mmrs.geometry import Boxes, RotatedBoxes

# A label counts as turned if it fills less than this of its envelope, as a square does at 5
# degrees.
_MOST_FILLED, _LEAST_SHARE = 0.85, 0.2


def with_rotated_boxes(data: LabelledData) -> LabelledData:
    """Every object by its corners, which may lie outside its image."""
    return replace(
        data, splits={name: list(map(rotated, own)) for name, own in data.splits.items()}
    )


def rotated(record: Record) -> Record:
    corners = record.objects.boxes.corners if record.corners is None else record.corners
    objects = record.objects.with_boxes(RotatedBoxes.of_corners(corners))
    return replace(record, objects=objects, areas=record.areas if record.corners is None else None)


def are_rotated(data: LabelledData) -> bool:
    """Whether the labels say how their objects lie. Many of any rotated set lie along an axis."""
    records = [record for records in data.splits.values() for record in records]
    corners = [record.corners for record in records if record.corners is not None]
    boxes = RotatedBoxes.of_corners(np.concatenate([np.zeros((0, 4, 2)), *corners]))
    turned = (boxes.areas < _MOST_FILLED * Boxes(boxes.envelopes).areas).sum()
    return bool(turned > _LEAST_SHARE * sum(len(record.objects) for record in records))


def check_rotated_labels(data: LabelledData) -> None:
    if all(record.corners is None for records in data.splits.values() for record in records):
        raise UserError(
            f"The labels in {data.root} are all upright, so they cannot train rotated "
            "boxes. Label the objects' corners or outlines, or use --boxes upright."
        )
