"""A dataset's labels as rotated boxes."""

from dataclasses import replace

from mmrs.datasets.parsing.shapes import ROTATED_FILL
from mmrs.datasets.records import LabelledData, Record
from mmrs.errors import UserError
from mmrs.geometry import Boxes, RotatedBoxes

_LEAST_SHARE = 0.2  # of labels that are rotated


def rotated(record: Record) -> Record:
    """Return it with every object as its corners, which may lie outside the image."""
    if record.corners is not None:  # a line that was drawn as a label has only an envelope
        record = record.with_rows(RotatedBoxes.of_corners(record.corners).areas > 1e-6)
    corners = record.objects.boxes.corners if record.corners is None else record.corners
    objects = record.objects.with_boxes(RotatedBoxes.of_corners(corners))
    return replace(record, objects=objects, areas=record.areas if record.corners is None else None)


def are_rotated(data: LabelledData) -> bool:
    """Whether the labels say how their objects lie. Many of any rotated set lie along an axis."""
    count = 0
    for record in data.all_records:
        if record.corners is not None:
            upright = Boxes(record.objects.boxes.envelopes).areas
            count += (RotatedBoxes.of_corners(record.corners).areas < ROTATED_FILL * upright).sum()
    return bool(count > _LEAST_SHARE * sum(len(record.objects) for record in data.all_records))


def check_rotated_labels(data: LabelledData) -> None:
    if all(record.corners is None for record in data.all_records):
        raise UserError(
            f"The labels in {data.root} are all upright, so they cannot train rotated "
            "boxes. Label the objects' corners or outlines, or use --boxes upright."
        )
