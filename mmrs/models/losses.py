"""The box loss of this package's heads, as `bbox_head.loss_bbox` chooses it."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.losses.utils import weight_reduce_loss
from mmyolo.models.losses import bbox_overlaps
from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmrs.errors import UserError
from mmrs.settings.unused import refuse_unknown

_IOU_MODES = ("iou", "giou", "ciou", "siou")
# How mmyolo's heads call their loss, which is the head's own affair here.
_CALLING = ("bbox_format", "reduction", "return_iou")


@MODELS.register_module()
class NWDLoss(nn.Module):
    """One minus the normalised Wasserstein distance (Wang et al., 2021) of xyxy boxes.

    Args:
        constant: In input pixels. Its authors take AI-TOD's mean object size.
        iou_share: How much of the loss is CIoU's instead.
    """

    def __init__(
        self, constant: float = 12.8, iou_share: float = 0.0, loss_weight: float = 1.0
    ) -> None:
        super().__init__()
        if constant <= 0 or not 0 <= iou_share <= 1:
            raise UserError("NWDLoss takes a positive constant, and an iou_share from 0 to 1")
        self.constant, self.iou_share, self.loss_weight = constant, iou_share, loss_weight

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        # The centres' and half sides' squared differences sum to half the corners'.
        distance = ((pred - target).square().sum(-1) / 2 + 1e-7).sqrt()
        fit = torch.exp(-distance / self.constant)
        if self.iou_share:
            fit = fit.lerp(bbox_overlaps(pred, target, "ciou", "xyxy"), self.iou_share)
        if weight is not None and weight.ndim > 1:
            weight = weight.mean(-1)
        reduction = reduction_override or "mean"
        return self.loss_weight * weight_reduce_loss(1 - fit, weight, reduction, avg_factor)


class BoxLoss(nn.Module):
    """Each pair's error, under mmyolo's `IoULoss` or any registered loss of xyxy boxes in pixels.

    A `loss_weight` takes the place of the head's `box_weight`.
    """

    def __init__(self, settings: Mapping[str, Any] | None, box_weight: float) -> None:
        super().__init__()
        settings = {"type": "IoULoss", **(settings or {})}
        self.weight: float = settings.pop("loss_weight", box_weight)
        self.iou_mode, self.other = "ciou", None
        if settings["type"] != "IoULoss":
            self.other = MODELS.build(settings)
            return
        refuse_unknown(settings, ("type", "iou_mode", "loss_weight", *_CALLING), "loss_bbox")
        self.iou_mode = settings.get("iou_mode", "ciou")
        if self.iou_mode not in _IOU_MODES:
            raise UserError(
                f"loss_bbox.iou_mode is one of {', '.join(_IOU_MODES)}, not {self.iou_mode!r}. "
                "For DIoU or EIoU, set the type to mmdet.DIoULoss or mmdet.EIoULoss."
            )

    def overlap(self, predicted: Tensor, wanted: Tensor) -> Tensor:
        return bbox_overlaps(predicted, wanted, self.iou_mode, "xyxy")

    def forward(self, predicted: Tensor, wanted: Tensor) -> Tensor:
        if self.other is None:
            return 1 - self.overlap(predicted, wanted)
        if not len(predicted):  # mmdet's losses then return one number
            return predicted.sum(1)
        errors = self.other(predicted, wanted, reduction_override="none")
        return errors.reshape(len(predicted), -1).mean(1)
