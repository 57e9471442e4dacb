"""The head of MHLDet+ and SCM-YOLO+: one box and a score per class at each point."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.utils import reduce_mean
from mmengine.dist import get_world_size
from mmengine.model import BaseModule, normal_init
from mmyolo.registry import MODELS, TASK_UTILS
from torch import Tensor, nn

from mmrs.devices import upload
from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.settings.unused import check_keywords

from ..assigners.candidates import (
    Candidates,
    count_through,
    padded_rectangles,
    points_inside,
    rectangles_inside,
    rows_by_image,
)
from ..assigners.chunks import MOST_PADDED_PAIRS, room_for
from ..assigners.points import BoundedTaskAlignedAssigner, count_missed_boxes
from ..coders import UprightBoxCoder
from ..losses import BoxLoss
from .base import DenseHead, flatten_levels, point_priors

STARTING_SCORE = 1e-3
# The usual eps of 1e-9 would exceed the alignment of any box whose IoU is under 0.05.
_ASSIGNMENT = {"topk": 10, "alpha": 0.5, "beta": 6, "eps": 1e-30}


class _Objects(NamedTuple):
    """A batch's objects, with their boxes in the box coder's form."""

    labels: Tensor
    boxes: Tensor
    grown: Tensor  # to the least side, for assignment
    by_image: Tensor  # (B, N) rows of the above


@MODELS.register_module()
class AnchorFreeHeadModule(BaseModule):
    """A 1x1 convolution per level, to a box's offset and log size in strides, then class logits."""

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        featmap_strides: Sequence[int],
        box_size: int = 4,
    ) -> None:
        super().__init__()
        self.num_classes, self.featmap_strides = num_classes, featmap_strides
        self.box_preds = nn.ModuleList(nn.Conv2d(width, box_size, 1) for width in in_channels)
        self.class_preds = nn.ModuleList(nn.Conv2d(width, num_classes, 1) for width in in_channels)

    def init_weights(self) -> None:
        class_bias = math.log(STARTING_SCORE / (1 - STARTING_SCORE))
        for convs, bias in ((self.box_preds, 0.0), (self.class_preds, class_bias)):
            for conv in convs:
                normal_init(conv, std=0.01, bias=bias)

    def forward(self, features: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        boxes, classes = (
            [conv(x) for conv, x in zip(convs, features, strict=True)]
            for convs in (self.box_preds, self.class_preds)
        )
        return boxes, classes


@MODELS.register_module()
class AnchorFreeHead(DenseHead):
    """Cross-entropy and the box coder's loss under task-aligned assignment.

    Args:
        least_side: In the finest level's strides. Smaller boxes, labelled and predicted alike, are
            grown to this for assignment only, so that every object contains a point.
        box_weight: Of the box loss, against the class loss.
        box_coder: What a box is. By default it is upright.
        loss_bbox: For upright boxes. By default CIoU.
        level_sides: For each level, the least and greatest root of the area of the boxes that it
            learns. Without them levels compete, and the finest takes nearly every box, since it has
            the most points. The others cannot recover: a point learns in proportion to its box's
            IoU, and theirs drifts to zero.
    """

    def __init__(
        self,
        head_module: Mapping,
        least_side: float = 2.0,
        box_weight: float = 5.0,
        box_coder: Mapping | None = None,
        loss_bbox: Mapping | None = None,
        level_sides: Sequence[Sequence[float]] | None = None,
        **kwargs: Any,
    ) -> None:
        coder = TASK_UTILS.build(box_coder) if box_coder else UprightBoxCoder()
        super().__init__({**head_module, "box_size": coder.size}, **kwargs)
        self.coder, self.level_sides = coder, level_sides
        self.least_pixels = least_side * min(self.featmap_strides)
        if loss_bbox and coder.size != UprightBoxCoder.size:
            raise UserError("loss_bbox is for upright boxes: rotated ones have their coder's loss")
        self.loss_bbox = BoxLoss(loss_bbox, box_weight)
        # By device and training shape. None is ever dropped, since a CUDA graph may still read it.
        self._priors: dict[Any, Tensor] = {}

    @cached_property
    def assigner(self) -> Any:
        """`train_cfg.assigner` changes its settings. Only training builds it."""
        settings = dict((self.train_cfg or {}).get("assigner") or {})
        kind = settings.pop("type", BoundedTaskAlignedAssigner)
        kind = TASK_UTILS.get(kind) if isinstance(kind, str) else kind
        if not (kind and issubclass(kind, BoundedTaskAlignedAssigner)):
            raise UserError(
                "this head's train_cfg.assigner is BoundedTaskAlignedAssigner, with topk, alpha "
                "and beta, or a subclass of it"
            )
        check_keywords(kind, settings)
        return kind(**{**_ASSIGNMENT, **settings}, coder=self.coder)

    def count_unmatched(self, sizes: Tensor) -> int:
        return count_missed_boxes(sizes.clamp(min=self.least_pixels), self.featmap_strides)

    def decode(self, outputs: tuple) -> tuple[Tensor, Tensor]:
        box_maps, class_maps = outputs
        boxes = self.coder.decode(
            flatten_levels(box_maps, self.coder.size), point_priors(box_maps, self.featmap_strides)
        )
        return self.coder.values(boxes), flatten_levels(class_maps, self.num_classes).sigmoid()

    def loss(self, outputs: tuple, targets: Tensor) -> dict[str, Tensor]:
        device, grids = outputs[0][0].device, [level.shape[2:] for level in outputs[0]]
        images, *columns, rectangles = self._read_labels(targets, grids)
        by_image = torch.from_numpy(rows_by_image(images, len(outputs[0][0])))
        objects = _Objects(*(upload(tensor, device) for tensor in (*columns, by_image)))
        return self._loss_of(outputs, objects, points_inside(rectangles, device))

    def pad_labels(self, targets: Tensor, shape: Sequence[int]) -> tuple[Tensor, ...] | None:
        """The fields of `_Objects`, the rectangles of their points, and a mask of the real ones.

        Boxes fit if together they hold no more points than the batch has.
        """
        batch, _, height, width = shape
        grids = [(height // stride, width // stride) for stride in self.featmap_strides]
        images, labels, boxes, grown, rectangles = self._read_labels(targets, grids)
        room = room_for(int(np.bincount(images, minlength=1).max()))
        points = batch * sum(map(math.prod, grids))
        contested = batch * room * self.assigner.topk // 2
        if rectangles[0].sum() > points or contested * room > MOST_PADDED_PAIRS:
            return None
        rows = batch * room + 1  # the last is always padding, and takes the points left over
        # 1, 2, 3, 4 and on is a real box in any coder's form, so masked losses are still finite.
        padding = torch.arange(1.0, boxes.shape[1] + 1).expand(rows - len(boxes), -1)
        return (
            F.pad(labels, (0, len(padding))),
            torch.cat([boxes, padding]),
            torch.cat([grown, padding]),
            torch.from_numpy(rows_by_image(images, batch, room)),
            torch.from_numpy(padded_rectangles(rectangles, rows, points)),
            torch.arange(rows) < len(boxes),
        )

    def padded_loss(self, outputs: tuple, labels: Sequence[Tensor]) -> dict[str, Tensor]:
        *columns, rectangles, is_real = labels
        points = sum(level[:, 0].numel() for level in outputs[0])
        candidates = [count_through(rectangles, points)]
        return self._loss_of(outputs, _Objects(*columns), candidates, is_real=is_real)

    def _read_labels(
        self, targets: Tensor, grids: Sequence[Sequence[int]]
    ) -> tuple[np.ndarray, Tensor, Tensor, Tensor, np.ndarray]:
        """Each object's image, class, box, grown box and rectangles of points, on the host."""
        targets, levels = targets.cpu(), None
        if self.level_sides:
            # A box that suits two levels is an object for each, so neither doubts it at its limit.
            sides = np.sqrt(Boxes.of(targets[:, 2:].numpy()).areas)[:, None]
            least, most = np.array(self.level_sides).T
            rows, levels = np.nonzero((least <= sides) & (sides < most))
            targets = targets[rows]
        images = targets[:, 0].long().numpy()
        boxes = self.coder.encode(targets[:, 2:].contiguous())
        grown = self.coder.grown(boxes, self.least_pixels)
        envelopes = self.coder.envelopes(grown).numpy()
        rectangles = rectangles_inside(envelopes, images, grids, self.featmap_strides, levels)
        return images, targets[:, 1].long(), boxes, grown, rectangles

    def _loss_of(
        self, outputs: tuple, labelled: _Objects, candidates: Iterable[Candidates], **mask: Tensor
    ) -> dict[str, Tensor]:
        """`mask` is the assigner's `is_real`, if the objects are padded."""
        box_maps, class_maps = outputs
        shape = box_maps[0].device, *(level.shape[2:] for level in box_maps)
        if shape not in self._priors:
            self._priors[shape] = point_priors(box_maps, self.featmap_strides)
        priors, box_logits = self._priors[shape], flatten_levels(box_maps, self.coder.size)
        boxes = self.coder.decode(box_logits.detach(), priors)
        logits = flatten_levels(class_maps, self.num_classes)

        labels, wanted, grown, by_image = labelled
        objects, points, quality = self.assigner.match(
            self.coder.grown(boxes, self.least_pixels),
            logits.detach().sigmoid(),
            grown,
            labels,
            by_image,
            candidates,
            **mask,
        )
        matched_logits = logits.flatten(0, 1)[points, labels[objects]]
        # Cross-entropy is softplus(logit) - target * logit, and only positives have a target.
        class_error = F.softplus(logits).sum() - (quality * matched_logits).sum()
        box_errors = self.coder.loss(
            box_logits.flatten(0, 1)[points],
            priors[points % len(priors)],
            wanted[objects],
            self.loss_bbox,
        )
        # YOLO sums over images, whereas DistributedDataParallel averages over ranks.
        scale = len(boxes) * get_world_size() / reduce_mean(quality.sum()).clamp(min=1)
        return {
            "loss_cls": class_error * scale,
            "loss_bbox": (box_errors * quality).sum() * (self.loss_bbox.weight * scale),
        }
