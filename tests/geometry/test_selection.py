"""Selection of detections, against a plain greedy NMS."""

import cv2
import numpy as np
import pytest
import torch
import torchvision
from torchvision.ops import box_iou

from mmrs.geometry import Boxes
from mmrs.geometry.selection import select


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
    return [each for rank, each in enumerate(kept) if rank < cfg["max_per_img"] or each[0] >= 0.25]


@pytest.mark.parametrize("multi_label", [True, False])
@pytest.mark.parametrize("nms", [None, {"iou_threshold": 0.05}, {"iou_threshold": 0.65}])
@pytest.mark.parametrize(
    ("score_thr", "limit", "highest"),
    [(0.001, 12, 0.2), (0.001, 12, 0.3), (0.5, 300, 1), (1, 5, 1)],
)
def test_selection_equals_greedy_nms(multi_label, nms, score_thr, limit, highest):
    torch.manual_seed(0)
    corners, scores = torch.rand(120, 2) * 64 - 40, torch.rand(120, 3) * highest
    boxes = torch.cat([corners, corners + torch.rand(120, 2) * 40 + 20], 1)
    cfg = dict(
        multi_label=multi_label, nms=nms, nms_pre=999, score_thr=score_thr, max_per_img=limit
    )
    found, expected = select(Boxes(boxes.numpy()), scores.numpy(), cfg), greedy(boxes, scores, cfg)
    assert found.scores.tolist() == [score for score, _, _ in expected]
    assert found.boxes.values.tolist() == boxes[[box for _, box, _ in expected]].tolist()
    assert found.labels.tolist() == [label for _, _, label in expected]


def test_only_the_best_candidates_are_considered():
    boxes = Boxes([[0, 0, 9, 9]] * 3 + [[20, 20, 29, 29]])
    scores = torch.tensor([[0.2], [0.2], [0.2], [0.1]]).numpy()
    cfg = dict(multi_label=True, nms={"iou_threshold": 0.5}, score_thr=0, max_per_img=2)
    assert [len(select(boxes, scores, {**cfg, "nms_pre": n})) for n in (3, 4)] == [1, 2]


def test_a_box_that_is_inside_out_is_no_detection():
    cfg = dict(multi_label=True, nms=None, score_thr=0, max_per_img=9)
    found = select(Boxes([[9, 0, 0, 9], [0, 0, 5, 5]]), torch.ones(2, 1).numpy(), cfg)
    assert found.boxes.values.tolist() == [[0, 0, 5, 5]]


def crowd(seed, count=60):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 40, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(10, 30, (count, 2))]).astype(np.float32)
    return boxes, rng.uniform(0.01, 1, (count, 3)).astype(np.float32)


def selected(boxes, scores, **nms):
    settings = dict(score_thr=0.05, max_per_img=1000, nms_pre=1000, multi_label=False, nms=nms)
    return select(Boxes(boxes), scores, settings)


@pytest.mark.parametrize("seed", range(3))
def test_class_agnostic_nms_is_torchvisions_over_all_classes(seed):
    boxes, scores = crowd(seed)
    kept = torchvision.ops.nms(torch.from_numpy(boxes), torch.from_numpy(scores.max(1)), 0.4)
    found = selected(boxes, scores, iou_threshold=0.4, class_agnostic=True)
    np.testing.assert_array_equal(found.boxes.values, boxes[kept])
    assert len(found) < len(selected(boxes, scores, iou_threshold=0.4))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("method", "code"), [("linear", 1), ("gaussian", 2)])
def test_soft_nms_is_opencvs(method, code, seed):
    boxes, scores = crowd(seed)
    boxes, scores = boxes.round(), scores[:, :1]  # OpenCV's takes whole pixels
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(int).tolist()
    lowered, kept = cv2.dnn.softNMSBoxes(xywh, scores[:, 0], 0.05, 0.41, 0, 0.7, code)
    found = selected(boxes, scores, type="soft_nms", iou_threshold=0.41, method=method, sigma=0.7)
    np.testing.assert_array_equal(found.boxes.values, boxes[kept])
    np.testing.assert_allclose(found.scores, lowered, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_voted_box_is_the_mean_by_score_of_its_classs_close_candidates(seed):
    torch.manual_seed(seed)
    places = torch.rand(8, 2).repeat(12, 1) * 100
    boxes = torch.cat([places, places + 30], 1).double() + torch.randn(96, 4) * 3
    scores, nms = torch.rand(96, 2), {"iou_threshold": 0.5}
    cfg = dict(multi_label=True, nms=nms, nms_pre=999, score_thr=0.3, max_per_img=300)
    voting = {**cfg, "nms": {**nms, "vote_iou": 0.7}}
    found = select(Boxes(boxes.numpy()), scores.numpy(), voting)
    overlaps, expected = box_iou(boxes, boxes), []
    for _, box, label in (kept := greedy(boxes, scores, cfg)):
        weights = scores[:, label].double() * (scores[:, label] > 0.3) * (overlaps[box] > 0.7)
        expected.append((weights @ boxes / weights.sum()).tolist())
    np.testing.assert_allclose(found.boxes.values, expected)
    np.testing.assert_allclose(found.scores, [score for score, *_ in kept])


def test_rotated_boxes_vote_whatever_corner_they_start_from():
    diamond = np.array([[0, 20], [20, 0], [30, 10], [10, 30]], float)
    views = np.stack([diamond, np.roll(diamond + 1, 1, axis=0)]).reshape(2, 8)
    cfg = dict(nms={"vote_iou": 0.65}, nms_pre=9, score_thr=0.1, max_per_img=9)
    found = select(Boxes.of(views), np.array([[0.75], [0.25]]), cfg)
    np.testing.assert_allclose(found.boxes.corners, [diamond + 0.25])
