"""The memory-bounded assigners, against mmyolo's."""

import pytest
import torch
from mmdet.models.task_modules import MlvlPointGenerator
from mmyolo.models.task_modules.assigners import BatchATSSAssigner, BatchTaskAlignedAssigner
from mmyolo.models.utils import gt_instances_preprocess

from mmrs.models.assigners import (
    BoundedATSSAssigner,
    BoundedTaskAlignedAssigner,
    candidates,
    points,
)

STRIDES = [8, 16, 32]
SETTINGS = {
    "yolov8": dict(topk=10, alpha=0.5, beta=6, eps=1e-9, use_ciou=True),
    "yolov10": dict(topk=1, alpha=0.5, beta=6, eps=1e-9, use_ciou=True),
    "yolov6": dict(topk=13, alpha=1, beta=6),
}


def grid(size):
    shapes = [(size // stride, size // stride) for stride in STRIDES]
    levels = MlvlPointGenerator(STRIDES).grid_priors(shapes, device="cpu", with_stride=True)
    return torch.cat(levels), [len(level) for level in levels]


def arguments(kind, targets, batch, size):
    priors, level_sizes = grid(size)
    reach = (torch.rand(batch, len(priors), 4) * 2 + 0.3) * priors[:, 2:3]
    boxes = torch.cat([priors[:, :2] - reach[..., :2], priors[:, :2] + reach[..., 2:]], 2)
    labels, objects = gt_instances_preprocess(targets, batch).split([1, 4], 2)
    padded = labels, objects, objects.any(2, keepdim=True).float()
    if kind == "atss":
        return boxes, priors, level_sizes, *padded
    return boxes, torch.rand(batch, len(priors), 15), priors, *padded


def assigners(kind):
    if kind == "atss":
        return BoundedATSSAssigner(15), BatchATSSAssigner(15)
    return BoundedTaskAlignedAssigner(**SETTINGS[kind]), BatchTaskAlignedAssigner(
        15, **SETTINGS[kind]
    )


def assert_same_as_stock(kind, targets, batch, size):
    given = arguments(kind, targets, batch, size)
    ours, stock = (assigner(*given) for assigner in assigners(kind))
    torch.testing.assert_close(
        ours["assigned_scores"], stock["assigned_scores"], rtol=1e-3, atol=1e-6
    )
    # mmyolo fills an object's quota with arbitrary points of zero score, which train nothing.
    scored = stock["assigned_scores"].any(2)
    assert ours["assigned_scores"].any(2).equal(scored)
    assert ours["fg_mask_pre_prior"][scored].all()
    assert ours["assigned_bboxes"][scored].equal(stock["assigned_bboxes"][scored])
    assert ours["assigned_labels"][scored].equal(stock["assigned_labels"][scored].long())


@pytest.mark.parametrize("kind", [*SETTINGS, "atss"])
@pytest.mark.parametrize("counts", [[0, 0], [1], [7, 0, 40]])
@pytest.mark.parametrize("budget", [200, 2**18])
def test_random_batches_match_mmyolo(random_targets, monkeypatch, kind, counts, budget):
    monkeypatch.setattr(points, "pair_budget", lambda device: budget)
    assert_same_as_stock(kind, random_targets(counts, 128, 15, (6, 90)), len(counts), 128)


@pytest.mark.parametrize("kind", [*SETTINGS, "atss"])
def test_real_batches_match_mmyolo(simd_batches, kind):
    for targets in simd_batches[:2]:
        assert_same_as_stock(kind, targets, 4, 256)


@pytest.mark.parametrize("kind", ["yolov8", "atss"])
def test_a_crowded_batch_makes_no_large_tensor(random_targets, recorder, kind):
    given = arguments(kind, random_targets([1000, 1000], 512, 15, (6, 30)), 2, 512)
    with recorder:
        assigners(kind)[0](*given)
    # mmyolo's hold 2 x 1,000 x topk x 5,376 values: about 100 million.
    assert recorder.largest < 1_100_000


def test_missed_count_is_near_the_boxes_that_hold_no_point(random_targets):
    boxes = random_targets([2000], 512, 1, (2, 16))[:, 2:]
    centres = grid(512)[0][:, :2]
    holds = ((centres > boxes[:, None, :2]) & (centres < boxes[:, None, 2:])).all(2).any(1)
    estimate = points.count_missed_boxes(boxes[:, 2:] - boxes[:, :2], STRIDES)
    assert estimate == pytest.approx(int((~holds).sum()), rel=0.15)


@pytest.mark.parametrize("budget", [50, 2**18])
def test_listed_points_are_those_that_a_search_finds(random_targets, monkeypatch, budget):
    monkeypatch.setattr(candidates, "pair_budget", lambda device: budget)
    grids = [(96 // stride, 160 // stride) for stride in STRIDES]
    centres = torch.cat(MlvlPointGenerator(STRIDES).grid_priors(grids, device="cpu"))
    targets = random_targets([30, 0, 30], (96, 160), 1, (1, 150))
    # Edges that pass through points, and boxes that leave the image.
    boxes = torch.cat([targets[:30, 2:], (targets[30:, 2:] / 4).round() * 4 - 12])
    images = targets[:, 0].long()
    inside = ((centres > boxes[:, None, :2]) & (centres < boxes[:, None, 2:])).all(2).nonzero()
    inside[:, 1] += images[inside[:, 0]] * len(centres)
    rectangles = candidates.rectangles_inside(boxes.numpy(), images.numpy(), grids, STRIDES)
    chunks = candidates.points_inside(rectangles, boxes.device)
    listed = [torch.stack([chunk.objects[chunk.rows], chunk.points], 1) for chunk in chunks]
    assert torch.cat(listed).equal(inside)
    assert (len(listed) > 1) == (budget == 50)
