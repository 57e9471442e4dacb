"""The anchor-free head, against mmyolo's assigner and loss and YOLOX's box coder."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.models.task_modules import MlvlPointGenerator
from mmyolo.models.losses import IoULoss
from mmyolo.models.task_modules import BatchTaskAlignedAssigner, YOLOXBBoxCoder

from mmrs.models.coders import STARTING_SIDE
from mmrs.models.heads import AnchorFreeHead

STRIDES, SIZE, CLASSES = [4, 8, 16], 64, 3
GRIDS = [(SIZE // stride,) * 2 for stride in STRIDES]


def make_head(**options):
    module = dict(num_classes=CLASSES, in_channels=[8] * 3, featmap_strides=STRIDES)
    return AnchorFreeHead(dict(type="AnchorFreeHeadModule", **module), **options)


def make_outputs(batch, spread=0.5):
    return [
        [(torch.randn(batch, channels, *grid) * spread).requires_grad_() for grid in GRIDS]
        for channels in (4, CLASSES)
    ]


def test_boxes_and_losses_are_those_of_upstreams_parts(random_targets):
    head, outputs = make_head(least_side=0), make_outputs(2)
    targets = random_targets([5, 5], SIZE, CLASSES, (8, 50))
    offsets, logits = (torch.cat([m.flatten(2) for m in maps], 2).mT for maps in outputs)
    levels = MlvlPointGenerator(STRIDES).grid_priors(GRIDS, device="cpu", with_stride=True)
    priors = torch.cat(levels)
    shift = torch.tensor([1, 1, STARTING_SIDE, STARTING_SIDE]).log()
    boxes = YOLOXBBoxCoder().decode(priors[:, :2], offsets + shift, priors[:, 2])
    torch.testing.assert_close(head.decode(outputs), (boxes, logits.sigmoid()))

    objects = targets.view(2, 5, 6)
    assigned = BatchTaskAlignedAssigner(CLASSES, topk=10, alpha=0.5, beta=6, eps=1e-30)(
        boxes, logits.sigmoid(), priors, objects[..., 1:2], objects[..., 2:], torch.ones(2, 5, 1)
    )
    quality, positive = assigned["assigned_scores"], assigned["fg_mask_pre_prior"]
    box_loss = IoULoss("ciou", "xyxy", reduction="sum", return_iou=False)(
        boxes[positive], assigned["assigned_bboxes"][positive], quality.sum(2, True)[positive]
    )
    class_loss = F.binary_cross_entropy_with_logits(logits, quality, reduction="sum")
    expected = {"loss_cls": class_loss, "loss_bbox": box_loss * head.loss_bbox.weight}
    expected = {name: 2 * loss / quality.sum() for name, loss in expected.items()}
    found = head.loss(outputs, targets)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    leaves = [*outputs[0], *outputs[1]]
    gradients = (torch.autograd.grad(sum(each.values()), leaves) for each in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@settings(max_examples=60)
@given(*[st.floats(0, 0.99, width=64)] * 2, *[st.floats(0.5, SIZE / 2)] * 2)
def test_an_untrained_head_learns_from_an_object_of_any_size_anywhere(x, y, width, height):
    head, outputs = make_head(), make_outputs(1, spread=0)
    x, y = x * (SIZE - width), y * (SIZE - height)
    losses = head.loss(outputs, torch.tensor([[0, 1, x, y, x + width, y + height]]))
    assert losses["loss_bbox"] > 0 or (width, height) == (12, 12)
    gradients = torch.autograd.grad(losses["loss_cls"], outputs[1])
    # Against another class, whose logits are the same and have no target.
    pull = max((level[0, 0] - level[0, 1]).max() / level[0, 0].max() for level in gradients)
    assert pull > 0.4
    assert head.count_unmatched(torch.tensor([[width, height]] * 100)) == 0


def test_a_speck_between_points_is_learned_at_its_true_size():
    head, outputs = make_head(), make_outputs(1, spread=0)
    target = torch.tensor([[0, 2, 31, 30.5, 33, 33.5]])
    assert make_head(least_side=0).loss(outputs, target)["loss_bbox"] == 0
    optimizer = torch.optim.Adam([*outputs[0], *outputs[1]], 0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 150)
    for _ in range(150):
        optimizer.zero_grad()
        sum(head.loss(outputs, target).values()).backward()
        optimizer.step()
        schedule.step()
    boxes, scores = head.decode(outputs)
    torch.testing.assert_close(boxes[0, scores[0, :, 2].argmax()], target[0, 2:], atol=0.2, rtol=0)


@pytest.mark.parametrize("counts", [[0, 0], [0, 3]])
def test_images_without_objects_still_give_every_output_a_gradient(random_targets, counts):
    outputs = make_outputs(2)
    sum(make_head().loss(outputs, random_targets(counts, SIZE, CLASSES)).values()).backward()
    assert all(level.grad.isfinite().all() for maps in outputs for level in maps)
    assert all((level.grad[0] > 0).all() for level in outputs[1])


def test_the_padding_that_evens_a_batch_is_no_object():
    head, outputs = make_head(), make_outputs(2, spread=0)
    # Two objects contest the corner point, whose box fits the first image's padding best.
    corner = [[0, 1, 0, 0, 30, 8], [0, 2, 0, 0, 8, 30]]
    other = [[1, 1, 20, 20, 30, 30], [1, 1, 40, 40, 50, 50], [1, 1, 20, 40, 30, 50]]
    outputs[1][0].data[0, :, 0, 0] = 9
    outputs[1][0].data[0, :, 1:] = outputs[1][0].data[0, :, :, 1:] = -99
    loss = head.loss(outputs, torch.tensor(corner + other).float())["loss_cls"]
    gradient = torch.autograd.grad(loss, outputs[1][0])[0][0, :, 0, 0]
    assert gradient[0] == gradient.max() > gradient.min()


def test_no_logit_gives_an_infinite_box():
    assert make_head().decode(make_outputs(1, spread=1e3))[0].isfinite().all()


@pytest.mark.parametrize(("side", "levels"), [(12, [0]), (22, [0, 1]), (30, [1]), (50, [2])])
def test_a_box_trains_each_level_whose_sides_it_suits_and_no_other(side, levels):
    head, outputs = make_head(level_sides=[(0, 24), (20, 40), (40, 99)]), make_outputs(1)
    head.loss(outputs, torch.tensor([[0, 1, 5, 5, 5 + side, 5.0 + side]]))["loss_bbox"].backward()
    assert [level for level, each in enumerate(outputs[0]) if each.grad.any()] == levels
