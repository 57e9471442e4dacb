"""Box coders: all that the anchor-free head and its assigner know of a box's numbers."""

import torch
from mmyolo.registry import TASK_UTILS
from torch import Tensor

from mmrs.geometry.intersection import area_in_unit_square

from .boxes import box_iou
from .losses import BoxLoss

# An untrained point predicts a square this many strides wide. It has to be small: the target score
# is an IoU, so an object far smaller than every predicted box is taught as background.
STARTING_SIDE = 3.0
MAX_LOG_SIDE = 8.0
TURNING_WEIGHT = 0.1
_LEAST_SIDE = 0.01


@TASK_UTILS.register_module()
class UprightBoxCoder:
    """Boxes are (..., 4) xyxy, and a point predicts an offset and a log size in its strides."""

    size = 4  # of a point's prediction

    def encode(self, values: Tensor) -> Tensor:
        """This coder's form of `Boxes.values`."""
        if values.shape[-1] != 4:
            raise ValueError("these labels are rotated, and this head is upright")
        return values

    def values(self, boxes: Tensor) -> Tensor:
        return boxes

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

    def loss(self, logits: Tensor, priors: Tensor, wanted: Tensor, chosen: BoxLoss) -> Tensor:
        return chosen(self.decode(logits, priors), wanted)


@TASK_UTILS.register_module()
class RotatedBoxCoder(UprightBoxCoder):
    """Boxes are (..., 5): centre, sides, and the first side's angle in radians from x towards y.

    No number that a point predicts jumps as its object turns. After the upright four comes the log
    of the sides' ratio along the diagonals, which with the upright ratio turns at twice the angle.
    The last two turn at four times the angle, so they tell how a square lies too. With those three
    at zero the box is the upright one.
    """

    size = 7

    def encode(self, values: Tensor) -> Tensor:
        a, b, c, _ = values.view(-1, 4, 2).unbind(1)
        sides = torch.stack([(b - a).norm(dim=1), (c - b).norm(dim=1)], 1).clamp(min=_LEAST_SIDE)
        return torch.cat([(a + c) / 2, sides, torch.atan2(*(b - a).flip(1).unbind(1))[:, None]], 1)

    def values(self, boxes: Tensor) -> Tensor:
        x, y = _corners(boxes[..., 0], boxes[..., 1], boxes[..., 2], boxes[..., 3], boxes[..., 4])
        return torch.stack([each[corner] for corner in range(4) for each in (x, y)], -1)

    def decode(self, logits: Tensor, priors: Tensor) -> Tensor:
        offset_x, offset_y, log_width, log_height, skew, cos4, sin4 = logits.unbind(-1)
        upright = log_width - log_height
        # A long object's ratio has a say in its angle too, as large as the ratio is.
        length = (upright * upright + skew * skew + 1e-4).sqrt()
        cos4 = 1 + cos4 + (upright * upright - skew * skew) / length
        sin4 = sin4 + 2 * upright * skew / length
        angle = torch.atan2(*_with_bounded_gradient(sin4, cos4 + 1e-6)) / 4
        ratio = upright * (2 * angle).cos() + skew * (2 * angle).sin()
        logs = torch.stack([log_width + log_height + ratio, log_width + log_height - ratio], -1) / 2
        sides = logs.clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp() * priors[:, 2:] * STARTING_SIDE
        centre = priors[:, :2] + torch.stack([offset_x, offset_y], -1) * priors[:, 2:]
        return torch.cat([centre, sides, angle[..., None]], -1)

    def grown(self, boxes: Tensor, least_side: float) -> Tensor:
        return torch.cat(
            [boxes[..., :2], boxes[..., 2:4].clamp(min=least_side), boxes[..., 4:]], -1
        )

    def envelopes(self, boxes: Tensor) -> Tensor:
        corners = self.values(boxes).unflatten(-1, (4, 2))
        return torch.cat([corners.amin(-2), corners.amax(-2)], -1)

    def overlap(self, first: Tensor, second: Tensor) -> Tensor:
        """Exact IoU, with a gradient."""
        x, y, width, height, angle = first.unbind(-1)
        their_x, their_y, their_width, their_height, their_angle = second.unbind(-1)
        cos, sin, x, y = their_angle.cos(), their_angle.sin(), x - their_x, y - their_y
        x, y = _corners(x * cos + y * sin, y * cos - x * sin, width, height, angle - their_angle)
        share = area_in_unit_square(x / their_width + 0.5, y / their_height + 0.5, torch, 1e-4)
        own = width * height / (their_width * their_height)
        share = share.minimum(own).clamp(max=1)  # rounding, in a box far larger than the other
        return share / (1 + own - share)

    def loss(
        self, logits: Tensor, priors: Tensor, wanted: Tensor, chosen: BoxLoss | None = None
    ) -> Tensor:
        """Distance-IoU, and the distance of the angle's numbers from the object's own."""
        predicted = self.decode(logits, priors)
        reach = (wanted[:, 2:4].square().sum(1) + predicted[:, 2:4].detach().square().sum(1)) / 2
        apart = (predicted[:, :2] - wanted[:, :2]).square().sum(1)
        ratio, angle = (wanted[:, 2] / wanted[:, 3]).log(), wanted[:, 4]
        errors = [
            logits[:, 2] - logits[:, 3] - ratio * (2 * angle).cos(),
            logits[:, 4] - ratio * (2 * angle).sin(),
            1 + logits[:, 5] - (4 * angle).cos(),
            logits[:, 6] - (4 * angle).sin(),
        ]
        turning = (torch.stack(errors).square().view(2, 2, -1).sum(1) + 0.01).sqrt().sum(0) - 0.2
        return (
            1 - self.overlap(predicted, wanted) + apart / (apart + reach) + TURNING_WEIGHT * turning
        )


def _corners(
    x: Tensor, y: Tensor, width: Tensor, height: Tensor, angle: Tensor
) -> tuple[Tensor, Tensor]:
    """(4, ...) each."""
    cos, sin = angle.cos() / 2, angle.sin() / 2
    halves = ((x, width * cos, -height * sin), (y, width * sin, height * cos))
    across, down = (torch.stack([c - u - v, c + u - v, c + u + v, c - u + v]) for c, u, v in halves)
    return across, down


def _with_bounded_gradient(y: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The same values. An angle's gradient would grow without bound as its vector shrinks."""
    if not y.requires_grad:
        return y, x
    length = torch.hypot(x, y).detach().clamp(max=1)
    return y.detach() + (y - y.detach()) * length, x.detach() + (x - x.detach()) * length
