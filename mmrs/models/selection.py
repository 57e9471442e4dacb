"""From one image's dense predictions to its detections."""

from collections.abc import Mapping

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision.ops import batched_nms


def select_detections(boxes: Tensor, scores: Tensor, test_cfg: Mapping) -> InstanceData:
    """Threshold, suppress within each class, and keep the best, in falling order of score.

    Args:
        boxes: (N, 4) xyxy.
        scores: (N, classes).
        test_cfg: `score_thr`, `max_per_img`, `nms_pre` (candidates considered), `multi_label`
            (whether a box may be reported under several classes) and `nms` (its
            `iou_threshold`, or None for a head that needs no suppression).
    """
    limit, nms = test_cfg["max_per_img"], test_cfg["nms"]
    if not test_cfg["multi_label"]:
        best, best_class = scores.max(1, keepdim=True)
        scores = torch.full_like(scores, -1).scatter_(1, best_class, best)
    num_classes = scores.shape[1]
    scores = scores.flatten()
    passed = (scores > test_cfg["score_thr"]).nonzero()[:, 0]
    considered = limit if nms is None else max(test_cfg["nms_pre"], limit)
    scores, order = scores[passed].topk(min(considered, len(passed)))
    passed = passed[order]
    boxes, labels = boxes[passed // num_classes], passed % num_classes
    if nms is not None and len(boxes):
        kept = _best_survivors(boxes, scores, labels, nms["iou_threshold"], limit)
        boxes, scores, labels = boxes[kept], scores[kept], labels[kept]
    return InstanceData(bboxes=boxes, scores=scores, labels=labels)


def _best_survivors(
    boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float, limit: int
) -> Tensor:
    """Indices of the first `limit` boxes that NMS keeps, of boxes sorted by falling score.

    Only a better box can suppress another, so NMS on a prefix gives a prefix of its result.
    A young model passes tens of thousands of boxes, of which the first few hundred decide.
    """
    # batched_nms separates classes by shifting them, which assumes no negative coordinate.
    boxes = boxes - boxes.min()
    prefix = 3 * limit
    while True:
        kept = batched_nms(boxes[:prefix], scores[:prefix], labels[:prefix], iou_threshold)
        if len(kept) >= limit or prefix >= len(boxes):
            return kept[:limit]
        prefix *= 4
