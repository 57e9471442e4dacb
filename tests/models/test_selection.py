"""Selection of detections, against a plain greedy NMS."""

import pytest
import torch
from torchvision.ops import box_iou

from mmrs.models.selection import select_detections


def greedy(boxes, scores, cfg):
    overlaps = box_iou(boxes, boxes).tolist()
    candidates = [
        (score, box, label)
        for box, row in enumerate(scores.tolist())
        for label, score in enumerate(row)
        if score > cfg["score_thr"] and (cfg["multi_label"] or score == max(row))
    ]
    limit, kept = cfg["nms"]["iou_threshold"] if cfg["nms"] else 1, []
    for score, box, label in sorted(candidates, reverse=True):
        if all(label != other or overlaps[box][rival] <= limit for _, rival, other in kept):
            kept.append((score, box, label))
    return kept[: cfg["max_per_img"]]


@pytest.mark.parametrize("multi_label", [True, False])
@pytest.mark.parametrize("nms", [None, {"iou_threshold": 0.05}, {"iou_threshold": 0.65}])
@pytest.mark.parametrize(("score_thr", "limit"), [(0.001, 12), (0.5, 300), (1.0, 5)])
def test_selection_equals_greedy_nms(random_targets, multi_label, nms, score_thr, limit):
    boxes, scores = random_targets([120], 64, 1, (20, 60))[:, 2:] - 40, torch.rand(120, 3)
    cfg = dict(
        multi_label=multi_label, nms=nms, nms_pre=999, score_thr=score_thr, max_per_img=limit
    )
    found, expected = select_detections(boxes, scores, cfg), greedy(boxes, scores, cfg)
    assert found.scores.tolist() == [score for score, _, _ in expected]
    assert found.bboxes.equal(boxes[[box for _, box, _ in expected]])
    assert found.labels.tolist() == [label for _, _, label in expected]
