"""Box coders: all that the anchor-free head and its assigner know of a box's numbers."""

import torch
from mmyolo.models.losses import bbox_overlaps
from mmyolo.registry import TASK_UTILS
from torch import Tensor

from .boxes import box_iou

# An untrained point predicts a square this many strides wide. It has to be small: the target score
# is an IoU, so an object far smaller than every predicted box is taught as background.
STARTING_SIDE = 3.0
MAX_LOG_SIDE = 8.0


@TASK_UTILS.register_module()
class UprightBoxCoder:
    """Boxes are (..., 4) xyxy, and a point predicts an offset and a log size in its strides."""

    size = 4

    def decode(self, logits: Tensor, priors: Tensor) -> Tensor:
        """Unlike distances to four sides, this can describe a box that its point lies outside."""
        centre = priors[:, :2] + logits[..., :2] * priors[:, 2:]
        half = logits[..., 2:].clamp(max=MAX_LOG_SIDE).exp() * priors[:, 2:] * (STARTING_SIDE / 2)
        return torch.cat([centre - half, centre + half], -1)

    def grown(self, boxes: Tensor, least_side: float) -> Tensor:
        margin = (least_side - (boxes[..., 2:] - boxes[..., :2])).clamp(min=0) / 2
        return boxes + torch.cat([-margin, margin], -1)

    def envelopes(self, boxes: Tensor) -> Tensor:
        return boxes

    def overlap(self, first: Tensor, second: Tensor) -> Tensor:
        """IoU for assignment, broadcast over all but the last dimension. It has no gradient."""
        return box_iou(first.movedim(-1, 0), second.movedim(-1, 0))

    def loss(self, predicted: Tensor, wanted: Tensor) -> Tensor:
        return 1 - bbox_overlaps(predicted, wanted, "ciou", "xyxy")
