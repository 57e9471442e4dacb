"""Noticing results whose boxes are not in COCO's convention."""

import numpy as np

from mmrs.errors import UserError
from mmrs.evaluation.columns import Detections, LabelColumns

# Fewer boxes than this could look like another convention by chance.
ENOUGH_BOXES = 10


def check_box_convention(labels: LabelColumns, detections: Detections) -> None:
    """Refuse fractions and corners in place of COCO's boxes, which would only score badly."""
    if labels.is_rotated:
        return
    boxes = np.vstack([detections.of_image(index).boxes for index in range(len(labels.images))])
    if len(boxes) and boxes.max() <= 1.5 and labels.boxes.max(initial=0) > 2:
        found = "fractions of the image"
    elif len(boxes) >= ENOUGH_BOXES and _could_be_corners(boxes).all() and _few_could_be(labels):
        found = "corners, [x1, y1, x2, y2]"
    else:
        return
    raise UserError(f"The predicted boxes look like {found}; COCO's are [x, y, w, h] in pixels.")


def _could_be_corners(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] >= boxes[:, 0]) & (boxes[:, 3] >= boxes[:, 1])


def _few_could_be(labels: LabelColumns) -> bool:
    return 4 * _could_be_corners(labels.boxes).sum() < len(labels.boxes)
