"""Box arithmetic that heads and assigners share. Boxes are xyxy."""

import torch
from torch import Tensor


def decode_anchor_boxes(
    logits: Tensor, cell: Tensor | float, stride: Tensor | float, anchor: Tensor
) -> Tensor:
    """YOLOv5's boxes from (..., 4) logits, their cells' column and row, and anchor sizes."""
    doubled = logits.sigmoid() * 2
    centre = (doubled[..., :2] - 0.5 + cell) * stride
    half_size = doubled[..., 2:].square() * (anchor / 2)
    return torch.cat([centre - half_size, centre + half_size], -1)


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU of boxes whose four coordinates come first: (4, ...) each, broadcast over the rest.

    That layout keeps every operand contiguous, which is several times faster on a CPU.
    """
    width = torch.minimum(first[2], second[2]).sub_(torch.maximum(first[0], second[0]))
    height = torch.minimum(first[3], second[3]).sub_(torch.maximum(first[1], second[1]))
    overlap = width.clamp_(min=0).mul_(height.clamp_(min=0))
    first_area, second_area = ((b[2] - b[0]) * (b[3] - b[1]) for b in (first, second))
    return overlap.div_((first_area + second_area).sub_(overlap).clamp_(min=1e-6))


def expected_distances(bins: Tensor) -> Tensor:
    """The mean of each distribution over 0, 1, 2, ... whose logits are the last dimension."""
    values = torch.arange(bins.shape[-1], device=bins.device, dtype=bins.dtype)
    return (bins.softmax(-1) * values).sum(-1)
