"""The head of a small job, which goes on with the quick learner's loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.utils import reduce_mean
from mmengine.dist import get_world_size
from mmyolo.registry import MODELS
from torch import Tensor, nn

from mmrs.devices import upload
from mmrs.geometry import Boxes

from ..heatmap import LEAST_TARGET_FOR_BOX, STRIDE, Heatmap
from .anchor_free import AnchorFreeHead, AnchorFreeHeadModule
from .base import flatten_levels, point_priors

# The quick learner draws the ground that it mistakes more often. Here all ground counts more.
_BACKGROUND_FACTOR = 2
_OFF_PEAK = 10


@MODELS.register_module()
class HeatmapHeadModule(AnchorFreeHeadModule):
    """Boxes from the first output of a small job's neck, and logits from its `units` others."""

    def __init__(self, units: int = 96, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.class_preds = nn.ModuleList([nn.Conv2d(units, self.num_classes, 1)])

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [self.box_preds[0](features[0])], [self.class_preds[0](features[1])]


@MODELS.register_module()
class HeatmapHead(AnchorFreeHead):
    """One level, at stride 4, whose scores peak at objects' centres (Zhou et al., 2019).

    Its targets do not depend on its own boxes, as those of task-aligned assignment do. From a few
    dozen objects, that finds more.
    """

    def decode(self, outputs: tuple) -> tuple[Tensor, Tensor]:
        """Only peaks keep their scores. Others fall smoothly, so rounding cannot lose a peak."""
        box_maps, (logits,) = outputs
        best = logits.amax(1, keepdim=True)
        below_peak = F.max_pool2d(best, 3, 1, 1) - best
        return super().decode((box_maps, [logits - _OFF_PEAK * below_peak]))

    def loss(self, outputs: tuple, targets: Tensor) -> dict[str, Tensor]:
        batch, _, rows, columns = (level := outputs[0][0]).shape
        labels = self.pad_labels(targets, (batch, 0, rows * STRIDE, columns * STRIDE))
        return self.padded_loss(outputs, [upload(tensor, level.device) for tensor in labels])

    def pad_labels(self, targets: Tensor, shape: Sequence[int]) -> tuple[Tensor, ...]:
        """For each cell: its scores, its weight, and its nearest object's box."""
        images, labels = targets[:, :2].long().numpy().T
        envelopes = Boxes(Boxes.of(targets[:, 2:].numpy()).envelopes)
        nearest, heat, weights = [], [], []
        for image in range(shape[0]):
            own = np.flatnonzero(images == image)
            cells = Heatmap.of(envelopes[own], shape[2] // STRIDE, shape[3] // STRIDE)
            nearest.append(np.append(own, -1)[cells.nearest])
            heat.append(cells.targets)
            weights.append(cells.weights * np.where(cells.is_near, 1, _BACKGROUND_FACTOR))
        objects = np.ravel(nearest)
        scores = np.eye(self.num_classes)[np.append(labels, 0)[objects]] * np.reshape(heat, (-1, 1))
        # For the cells with no object: 1, 2, 3, 4 and on is a real box in any coder's form.
        boxes = self.coder.encode(targets[:, 2:].contiguous())
        boxes = torch.cat([boxes, torch.arange(1.0, boxes.shape[1] + 1)[None]])
        return *(torch.from_numpy(x).float() for x in (scores, np.ravel(weights))), boxes[objects]

    def padded_loss(self, outputs: tuple, labels: Sequence[Tensor]) -> dict[str, Tensor]:
        (box_maps, class_maps), (scores, weights, boxes) = outputs, labels
        logits = flatten_levels(class_maps, self.num_classes).flatten(0, 1)
        class_errors = F.binary_cross_entropy_with_logits(logits, scores, reduction="none").sum(1)
        box_errors = self.coder.loss(
            flatten_levels(box_maps, self.coder.size).flatten(0, 1),
            point_priors(box_maps, self.featmap_strides).repeat(len(box_maps[0]), 1),
            boxes,
            self.loss_bbox,
        )
        heat = scores.amax(1)
        box_weights = weights * heat * (heat > LEAST_TARGET_FOR_BOX) * self.loss_bbox.weight
        # YOLO sums over images, whereas DistributedDataParallel averages over ranks.
        scale = len(box_maps[0]) * get_world_size() / reduce_mean(weights.sum())
        return {
            "loss_cls": (class_errors * weights).sum() * scale,
            "loss_bbox": (box_errors * box_weights).sum() * scale,
        }
