"""The YOLOv5 and YOLOv7 heads, with mmyolo's losses computed for a whole batch at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dist import get_world_size
from mmyolo.registry import MODELS
from numpy.typing import ArrayLike
from torch import Tensor

from mmrs.devices import upload
from mmrs.errors import UserError

from ..assigners.anchor_matching import PROPOSALS_PER_ANCHOR, Matches, fits_anchor, match_anchors
from ..assigners.chunks import MOST_PADDED_PAIRS, room_for
from ..assigners.simota import assign_simota, assign_simota_padded
from ..boxes import decode_anchor_boxes
from ..losses import BoxLoss
from .base import DenseHead, cell_corners, flatten_levels

# Widths and heights in strides, for a model whose anchors have not been fitted yet.
_UNFITTED_ANCHORS = ((1.5, 2.0), (2.5, 4.5), (5.0, 3.5))
# A row of padding has a real box, so that the losses that are masked out are still finite.
_PADDING_BOX = (0.0, 0.0, 8.0, 8.0)


@MODELS.register_module()
class BatchedYOLOv5Head(DenseHead):
    """YOLOv5's head: an object trains every anchor of its shape in the cells nearest its centre.

    Args:
        anchors: 'fit' to have training fit them to its labels, or (levels, 3, 2) widths and
            heights in input pixels. Either way they are stored with the weights.
        obj_level_weights: The weight of each level's objectness loss.
        box_weight, cls_weight, obj_weight: As YOLOv5 states them, for 3 levels, 80 classes and
            640 x 640 pixels. The head scales them to its own levels, classes and input.
        loss_bbox: By default CIoU. Objectness learns its kind of IoU, or CIoU if it has none.
    """

    anchors: Tensor

    def __init__(
        self,
        head_module: Mapping,
        anchors: str | Sequence = "fit",
        obj_level_weights: Sequence[float] = (4.0, 1.0, 0.4),
        box_weight: float = 0.05,
        cls_weight: float = 0.5,
        obj_weight: float = 1.0,
        loss_bbox: Mapping | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(head_module, **kwargs)
        if len(obj_level_weights) != len(self.featmap_strides):
            raise UserError(
                f"obj_level_weights has {len(obj_level_weights)} values, "
                f"but the head has {len(self.featmap_strides)} levels."
            )
        self.obj_level_weights = tuple(obj_level_weights)
        self.loss_bbox = BoxLoss(loss_bbox, box_weight)
        self.cls_weight, self.obj_weight = cls_weight, obj_weight
        strides = torch.tensor(self.featmap_strides)[:, None, None]
        self.register_buffer("anchors", torch.tensor(_UNFITTED_ANCHORS) * strides)
        self.fits_anchors = isinstance(anchors, str) and anchors == "fit"
        if not self.fits_anchors:
            self.set_anchors(anchors)

    def set_anchors(self, anchors: ArrayLike | Tensor) -> None:
        """Replace the anchors with (levels, 3, 2) widths and heights in input pixels."""
        expected = (
            f"anchors must be 'fit', or {len(self.anchors)} levels of 3 positive (width, height) "
            f"pairs, not {anchors!r}."
        )
        try:
            sizes = torch.as_tensor(anchors, dtype=torch.float32)
        except (TypeError, ValueError) as error:
            raise UserError(expected) from error
        if sizes.shape != self.anchors.shape or not (sizes.isfinite() & (sizes > 0)).all():
            raise UserError(expected)
        self.anchors.copy_(sizes)

    def count_unmatched(self, sizes: Tensor) -> int:
        """How many of these (N, 2) box sizes fit no anchor."""
        return int((~fits_anchor(sizes, self.anchors.to(sizes)).flatten(1).any(1)).sum())

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """A (B, 3 * (5 + classes), H, W) map per level: box, objectness and classes by anchor."""
        return [conv(x) for conv, x in zip(self.head_module.convs_pred, features, strict=True)]

    def decode(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = [], []
        for level, stride, anchors in zip(outputs, self.featmap_strides, self.anchors, strict=True):
            logits = level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, 3, 5 + self.num_classes)
            cells = cell_corners(level)[:, None]
            boxes.append(decode_anchor_boxes(logits[..., :4], cells, stride, anchors).flatten(1, 2))
            chances = logits[..., 4:].sigmoid().flatten(1, 2)
            # A lone class gets no loss, so its output means nothing.
            classes = chances[..., 1:] if self.num_classes > 1 else 1
            scores.append(chances[..., :1] * classes)
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    def assign(self, outputs: list[Tensor], logits: Tensor, targets: Tensor) -> Matches:
        """Pair objects with the rows of `logits`, the (B * N, 5 + classes) flattened outputs."""
        proposals = self._propose(outputs, targets)
        return proposals.take(proposals.positive.nonzero()[:, 0])

    def _assign_padded(
        self, outputs: list[Tensor], logits: Tensor, targets: Tensor, is_real: Tensor
    ) -> Matches:
        proposals = self._propose(outputs, targets)
        return proposals._replace(positive=proposals.positive & is_real.flatten()[proposals.target])

    def _propose(self, outputs: list[Tensor], targets: Tensor) -> Matches:
        grids = [level.shape[2:] for level in outputs]
        return match_anchors(targets, self.anchors.to(targets), self.featmap_strides, grids)

    def loss(self, outputs: list[Tensor], targets: Tensor) -> dict[str, Tensor]:
        targets = upload(targets, outputs[0].device)
        logits = flatten_levels(outputs, 5 + self.num_classes).flatten(0, 1)
        matches = self.assign(outputs, logits.detach(), targets)
        return self._loss_of(matches, outputs, logits, targets)

    def pad_labels(self, targets: Tensor, shape: Sequence[int]) -> tuple[Tensor, ...] | None:
        """(B * T, 6) rows, T for each image, and a (B, T) mask of those that are objects."""
        counts = torch.bincount(targets[:, 0].long(), minlength=shape[0])
        is_real = torch.arange(room_for(int(counts.max()))) < counts[:, None]
        padded = torch.zeros(*is_real.shape, 6)
        padded[..., 0] = torch.arange(len(counts))[:, None]
        padded[..., 2:] = torch.tensor(_PADDING_BOX)
        padded[is_real] = targets[targets[:, 0].argsort(stable=True)].float()
        return padded.flatten(0, 1), is_real

    def padded_loss(self, outputs: list[Tensor], labels: Sequence[Tensor]) -> dict[str, Tensor]:
        targets, is_real = labels
        logits = flatten_levels(outputs, 5 + self.num_classes).flatten(0, 1)
        matches = self._assign_padded(outputs, logits.detach(), targets, is_real)
        return self._loss_of(matches, outputs, logits, targets)

    def _loss_of(
        self, matches: Matches, outputs: list[Tensor], logits: Tensor, targets: Tensor
    ) -> dict[str, Tensor]:
        batch, _, rows, columns = outputs[0].shape
        matched, objects = logits.index_select(0, matches.prediction), targets[matches.target]

        # In cells and from the cell's corner, as in YOLOv5: CIoU's eps then means the same.
        stride = matches.stride[:, None]
        boxes = decode_anchor_boxes(matched[:, :4], 0, 1, matches.anchor / stride)
        wanted = objects[:, 2:] / stride - matches.cell.repeat(1, 2)
        ciou = self.loss_bbox.overlap(boxes, wanted)
        is_iou = self.loss_bbox.other is None
        box_errors = 1 - ciou if is_iou else self.loss_bbox(boxes * stride, wanted * stride)

        # Each level's loss is a mean over its own positives.
        positive = matches.positive.to(logits.dtype)
        per_level = positive.new_zeros(len(outputs)).index_add_(0, matches.level, positive)
        share = positive / per_level.clamp(min=1)[matches.level]
        one_hot = torch.zeros_like(matched[:, 5:]).scatter_(1, objects[:, 1:2].long(), 1)
        class_errors = F.binary_cross_entropy_with_logits(matched[:, 5:], one_hot, reduction="none")
        class_scale = self.num_classes / 80 if self.num_classes > 1 else 0

        objectness = self._objectness_loss(outputs, logits[:, 4], matches, ciou.detach())
        area_scale = rows * columns * self.featmap_strides[0] ** 2 / 640**2
        # YOLO sums over images, whereas DistributedDataParallel averages over ranks.
        scale = batch * get_world_size() * 3 / len(outputs)
        return {
            "loss_cls": (class_errors.mean(1) * share).sum()
            * (self.cls_weight * class_scale * scale),
            "loss_obj": objectness * (self.obj_weight * area_scale * scale),
            "loss_bbox": (box_errors * share).sum() * (self.loss_bbox.weight * scale),
        }

    def _objectness_loss(
        self, outputs: list[Tensor], logits: Tensor, matches: Matches, ciou: Tensor
    ) -> Tensor:
        # A prediction with several matches takes the last one's CIoU. Indexed assignment would
        # leave the winner to chance on a GPU.
        rank = torch.arange(1, len(ciou) + 1, device=ciou.device) * matches.positive
        last = rank.new_zeros(len(logits)).scatter_reduce_(0, matches.prediction, rank, "amax")
        wanted = F.pad(ciou.clamp(min=0), (1, 0))[last]
        errors = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        sizes = [3 * level.shape[2] * level.shape[3] for level in outputs]
        levels = errors.view(len(outputs[0]), -1).split(sizes, 1)
        means = [level.mean() * w for level, w in zip(levels, self.obj_level_weights, strict=True)]
        return torch.stack(means).sum()


@MODELS.register_module()
class BatchedYOLOv7Head(BatchedYOLOv5Head):
    """YOLOv7's head: YOLOv5's matches are only candidates, from which SimOTA picks."""

    def assign(self, outputs: list[Tensor], logits: Tensor, targets: Tensor) -> Matches:
        proposals = self._propose(outputs, targets)
        if not len(targets):
            return proposals
        return assign_simota(proposals, logits, targets, self._batch_area(outputs))

    def pad_labels(self, targets: Tensor, shape: Sequence[int]) -> tuple[Tensor, ...] | None:
        labels = super().pad_labels(targets, shape)
        assert labels
        batch, room = labels[1].shape
        proposals = room * self.anchors.shape[:2].numel() * PROPOSALS_PER_ANCHOR
        return labels if batch * room * proposals <= MOST_PADDED_PAIRS else None

    def _assign_padded(
        self, outputs: list[Tensor], logits: Tensor, targets: Tensor, is_real: Tensor
    ) -> Matches:
        proposals = super()._assign_padded(outputs, logits, targets, is_real)
        return assign_simota_padded(proposals, logits, targets, is_real, self._batch_area(outputs))

    def _batch_area(self, outputs: list[Tensor]) -> int:
        batch, _, rows, columns = outputs[0].shape
        return batch * rows * columns * self.featmap_strides[0] ** 2
