"""Runs the heads of mmyolo and mmdet behind the detector's interface."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import ATSSHead, FCOSHead
from mmengine import ConfigDict, MessageHub
from mmengine.structures import InstanceData
from mmyolo.models import YOLOv5Head, YOLOv6Head, YOLOv8Head
from torch import Tensor

from mmrs.geometry import Objects
from mmrs.geometry.selection import capped, suppressed

from ..assigners.points import count_missed_boxes
from ..precision import map_tensors
from .base import flatten_levels

_LARGEST_OUTPUT = 1e15  # its square is still finite


def is_yolo_head(head: Any) -> bool:
    """Whether this is one of mmyolo's heads, all of which derive from YOLOv5's."""
    return isinstance(head, YOLOv5Head)


def loss(head: Any, outputs: tuple, targets: Tensor, input_shape: Sequence[int]) -> dict:
    """The head's own loss, given (N, 6) rows of image, class, x1, y1, x2, y2.

    A diverged network's outputs would fail the head's assertions, which on a GPU ends the process.
    So the head gets zeros in their place, and the loss is NaN.
    """
    soundness = []

    def sound(values: Tensor) -> Tensor:
        is_sound = values.detach().abs() < _LARGEST_OUTPUT
        soundness.append(is_sound.all())
        return values.where(is_sound, 0)

    losses = _own_loss(head, map_tensors(sound, outputs), targets, input_shape)
    is_sound = torch.stack(soundness).all()
    return {k: map_tensors(lambda x: x.where(is_sound, torch.nan), v) for k, v in losses.items()}


def _own_loss(head: Any, outputs: tuple, targets: Tensor, input_shape: Sequence[int]) -> dict:
    metas, hub = _metas(input_shape), MessageHub.get_current_instance()
    hub.update_info("epoch", hub.get_info("epoch", 0))  # Some heads read it, even outside a run.
    if is_yolo_head(head):
        # These heads rewrite the boxes in place.
        return head.loss_by_feat(*outputs, targets.clone(), metas)
    per_image = (targets[targets[:, 0] == image] for image in range(len(metas)))
    instances = [InstanceData(bboxes=rows[:, 2:], labels=rows[:, 1].long()) for rows in per_image]
    return head.loss_by_feat(*outputs, instances, metas)


def decode(head: Any, outputs: tuple) -> tuple[Tensor, Tensor]:
    """Boxes (B, N, 4) and scores (B, N, classes) of an mmyolo head in eval mode."""
    class_maps, box_maps, *objectness_maps = outputs
    priors = head.prior_generator.grid_priors(
        [level.shape[2:] for level in class_maps], device=class_maps[0].device
    )
    strides = [
        torch.full_like(level[:, 0], stride)
        for level, stride in zip(priors, head.featmap_strides, strict=True)
    ]
    boxes = head.bbox_coder.decode(
        torch.cat(priors)[None], flatten_levels(box_maps, 4), torch.cat(strides)
    )
    scores = flatten_levels(class_maps, head.num_classes).sigmoid()
    if objectness_maps:
        scores = scores * flatten_levels(objectness_maps[0], 1).sigmoid()
    return boxes, scores


def detect(
    head: Any, outputs: tuple, input_shape: Sequence[int], test_cfg: Mapping
) -> list[Objects]:
    """Detections of an mmdet head."""
    cap, nms = test_cfg["max_per_img"], test_cfg.get("nms") or {}
    cfg = copy.copy(test_cfg) if isinstance(test_cfg, ConfigDict) else ConfigDict(test_cfg)
    cfg.update(nms_pre=max(test_cfg["nms_pre"], cap), max_per_img=2**31 - 1)
    # Only a compiled mmcv has soft NMS, and none has voting.
    is_ours = nms.get("type") == "soft_nms" or "vote_iou" in nms
    options = {"with_nms": False} if is_ours else {}
    results = head.predict_by_feat(
        *outputs, batch_img_metas=_metas(input_shape), cfg=cfg, **options
    )
    # FCOS applies the threshold before it multiplies by centre-ness.
    results = [result[result.scores > cfg.score_thr].numpy() for result in results]
    found = [Objects.of(each.bboxes, each.labels, each.scores) for each in results]
    if is_ours:
        ranked = (each.best_first() for each in found)
        found = [suppressed(f, nms, len(capped(f, cap)), cfg.score_thr) if f else f for f in ranked]
    return [capped(each, cap) for each in found]


def count_unmatched(head: Any, sizes: Tensor) -> int:
    """About how many boxes of these (N, 2) sizes a head that trains only points in a box misses."""
    if isinstance(head, YOLOv6Head | YOLOv8Head):
        return count_missed_boxes(sizes, head.featmap_strides)
    if isinstance(head, FCOSHead | ATSSHead):
        return count_missed_boxes(sizes, head.prior_generator.strides[0][:1])
    return 0


def _metas(input_shape: Sequence[int]) -> list[dict]:
    batch, _, *size = input_shape
    keys = ("img_shape", "pad_shape", "batch_input_shape")
    return [dict.fromkeys(keys, tuple(size)) for _ in range(batch)]
