"""A dataset's labels as rotated boxes."""

from dataclasses import replace

from mmrs.datasets.parsing.shapes import TURNED
from mmrs.datasets.records import LabelledData, Record
from mmrs.errors import UserError
from mmrs.geometry import Boxes, RotatedBoxes

_LEAST_SHARE = 0.2  # of labels that are turned


def with_rotated_boxes(data: LabelledData) -> LabelledData:
    """Every object by its corners, which may lie outside its image."""
    return replace(
        data, splits={name: list(map(rotated, own)) for name, own in data.splits.items()}
    )


def rotated(record: Record) -> Record:
    if record.corners is not None:  # a line that was drawn as a label has only an envelope
        record = record.with_rows(RotatedBoxes.of_corners(record.corners).areas > 1e-6)
    corners = record.objects.boxes.corners if record.corners is None else record.corners
    objects = record.objects.with_boxes(RotatedBoxes.of_corners(corners))
    return replace(record, objects=objects, areas=record.areas if record.corners is None else None)


def are_rotated(data: LabelledData) -> bool:
    """Whether the labels say how their objects lie. Many of any rotated set lie along an axis."""
    records = [record for records in data.splits.values() for record in records]
    turned = sum(
        (
            RotatedBoxes.of_corners(r.corners).areas
            < TURNED * Boxes(r.objects.boxes.envelopes).areas
        ).sum()
        for r in records
        if r.corners is not None
    )
    return bool(turned > _LEAST_SHARE * sum(len(record.objects) for record in records))


def check_rotated_labels(data: LabelledData) -> None:
    if all(record.corners is None for records in data.splits.values() for record in records):
        raise UserError(
            f"The labels in {data.root} are all upright, so they cannot train rotated "
            "boxes. Label the objects' corners or outlines, or use --boxes upright."
        )
