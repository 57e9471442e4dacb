"""PP-PicoDet's head."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.losses.gfocal_loss import distribution_focal_loss
from mmdet.structures.bbox import bbox2distance, distance2bbox
from mmdet.utils import reduce_mean
from mmengine.model import BaseModule, ModuleList, bias_init_with_prob, normal_init
from mmyolo.models.losses import bbox_overlaps
from mmyolo.models.utils import gt_instances_preprocess
from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmrs.devices import upload

from ..assigners.points import BoundedATSSAssigner, BoundedTaskAlignedAssigner, count_missed_boxes
from ..boxes import expected_distances
from ..layers.conv import conv_block
from ..layers.picodet import STYLE, separable_block
from .base import DenseHead, flatten_levels, point_priors

_BINS = 8


class _Level(nn.Module):
    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.tower = nn.Sequential(*(separable_block(channels, channels) for _ in range(4)))
        self.gate = nn.Conv2d(channels, channels, 1)
        self.gated_conv = conv_block(channels, channels, **STYLE)
        self.cls_pred = nn.Conv2d(channels, num_classes, 1)
        self.reg_pred = nn.Conv2d(channels, 4 * _BINS, 1)
        self.alignment = nn.Sequential(
            conv_block(channels, 1, 5, **STYLE),
            conv_block(1, 1, norm_cfg=STYLE["norm_cfg"], act_cfg=None),
        )

    def init_weights(self) -> None:
        for layer in (*self.tower.modules(), self.gated_conv.conv, self.reg_pred):
            if isinstance(layer, nn.Conv2d):
                normal_init(layer, std=0.01)
        normal_init(self.gate, std=0.001)
        normal_init(self.cls_pred, std=0.01, bias=bias_init_with_prob(0.01))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.tower(x)
        gated = self.gated_conv(x * self.gate(x.mean((2, 3), keepdim=True)).sigmoid())
        return self.cls_pred(gated), self.alignment(x), self.reg_pred(gated)


@MODELS.register_module()
class PicoDetHeadModule(BaseModule):
    """A tower for each level, which gives class, alignment and distance-bin logits."""

    def __init__(self, num_classes: int, in_channels: int, featmap_strides: Sequence[int]) -> None:
        super().__init__()
        self.num_classes, self.featmap_strides = num_classes, featmap_strides
        self.levels = ModuleList(_Level(in_channels, num_classes) for _ in featmap_strides)

    def forward(self, features: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], ...]:
        outputs = [level(x) for level, x in zip(self.levels, features, strict=True)]
        return tuple(zip(*outputs, strict=True))


@MODELS.register_module()
class PicoDetHead(DenseHead):
    """Varifocal, GIoU and distribution losses, under ATSS and then task-aligned assignment.

    Args:
        atss_until: The share of the run that ATSS assigns: 100 of 300 epochs.
    """

    def __init__(self, head_module: Mapping, atss_until: float = 1 / 3, **kwargs: Any) -> None:
        super().__init__(head_module, **kwargs)
        self.atss_until = atss_until
        self.initial_assigner = BoundedATSSAssigner(self.num_classes, topk=9)
        self.assigner = BoundedTaskAlignedAssigner(topk=13, alpha=1, beta=6, eps=1e-9)
        self.set_epoch(0, 1)

    def set_epoch(self, epoch: int, max_epochs: int) -> None:
        self.uses_atss = epoch / max_epochs < self.atss_until

    def count_unmatched(self, sizes: Tensor) -> int:
        return count_missed_boxes(sizes, self.featmap_strides)

    def decode(self, outputs: tuple) -> tuple[Tensor, Tensor]:
        classes, alignments, bins = outputs
        priors = point_priors(classes, self.featmap_strides)
        distances = expected_distances(flatten_levels(bins, 4 * _BINS).unflatten(2, (4, _BINS)))
        scores = flatten_levels(classes, self.num_classes).sigmoid()
        scores = (scores * flatten_levels(alignments, 1).sigmoid() + 1e-9).sqrt()
        return distance2bbox(priors[:, :2], distances * priors[:, 2:3]), scores

    def loss(self, outputs: tuple, targets: Tensor) -> dict[str, Tensor]:
        classes, _, bins = outputs
        boxes, scores = self.decode(outputs)
        priors = point_priors(classes, self.featmap_strides)
        labels, objects = upload(gt_instances_preprocess(targets, len(boxes)), boxes.device).split(
            [1, 4], 2
        )
        padded = labels, objects, objects.any(2, keepdim=True)
        if self.uses_atss:
            sizes = [level.shape[2] * level.shape[3] for level in classes]
            assigned = self.initial_assigner(boxes, priors, sizes, *padded)
        else:
            assigned = self.assigner(boxes, scores, priors, *padded)
        wanted_scores = assigned["assigned_scores"]
        total = reduce_mean(wanted_scores.sum()).clamp(min=1)

        positives = assigned["fg_mask_pre_prior"].nonzero(as_tuple=True)
        weights = wanted_scores[positives].sum(1) / total
        centres, strides = priors[positives[1], :2], priors[positives[1], 2:3]
        wanted = assigned["assigned_bboxes"][positives] / strides
        giou = bbox_overlaps(boxes[positives] / strides, wanted, "giou", "xyxy")
        side_errors = distribution_focal_loss(
            flatten_levels(bins, 4 * _BINS)[positives].reshape(-1, _BINS),
            bbox2distance(centres / strides, wanted, max_dis=_BINS - 1).flatten(),
            reduction="none",
        )
        return {
            "loss_cls": _varifocal(scores, wanted_scores).sum() / total,
            "loss_bbox": 2.5 * ((1 - giou) * weights).sum(),
            "loss_dfl": 0.5 * (side_errors.view(-1, 4).mean(1) * weights).sum(),
        }


def _varifocal(scores: Tensor, wanted: Tensor) -> Tensor:
    """mmdet's takes logits, whereas this head's score exists only as a probability."""
    errors = -wanted * scores.log() - (1 - wanted) * (-scores.clamp(max=1 - 1e-7)).log1p()
    return errors * torch.where(wanted > 0, wanted, 0.75 * scores.square())
