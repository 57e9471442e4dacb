import math

import pytest
import shapely
import torch

from mmrs.geometry import Boxes
from mmrs.models.coders import RotatedBoxCoder, UprightBoxCoder
from mmrs.models.heads import AnchorFreeHead

CODER = RotatedBoxCoder()
PRIOR = torch.tensor([[32.0, 32, 8, 8]])


def random_boxes(count):
    return torch.rand(count, 5) * torch.tensor([30, 30, 40, 20, 7]) + torch.tensor(
        [17, 17, 4, 1, -3.5]
    )


def test_overlap_equals_shapelys():
    first, second = random_boxes(500), random_boxes(500)
    second[:50] = first[:50]
    a, b = (
        shapely.polygons(CODER.values(each.double()).view(-1, 4, 2)) for each in (first, second)
    )
    expected = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
    torch.testing.assert_close(
        CODER.overlap(first, second), torch.tensor(expected).float(), atol=2e-4, rtol=0
    )


def test_with_no_angle_it_decodes_as_the_upright_coder():
    logits = torch.randn(50, 4)
    rotated = CODER.values(CODER.decode(torch.nn.functional.pad(logits, (0, 3)), PRIOR))
    upright = Boxes(UprightBoxCoder().decode(logits, PRIOR))
    torch.testing.assert_close(
        rotated.double(), torch.from_numpy(upright.corners).flatten(1), atol=1e-3, rtol=1e-4
    )


def test_equal_rectangles_give_equal_losses_however_their_corners_are_listed():
    logits, corners = torch.randn(200, 7) * 0.5, CODER.values(random_boxes(200)).view(-1, 4, 2)
    expected = CODER.loss(logits, PRIOR, CODER.encode(corners.flatten(1)))
    for listed in (corners.roll(1, 1), corners.roll(2, 1), corners.flip(1)):
        torch.testing.assert_close(
            CODER.loss(logits, PRIOR, CODER.encode(listed.flatten(1))), expected, atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("sides", [(20, 20), (60, 10), (22, 20)])
def test_each_angle_is_learned_with_no_jump_at_any_wrap_even_for_a_square(sides):
    angles = torch.linspace(-math.pi / 2, math.pi / 2, 73)
    wanted = torch.cat([torch.tensor([34.0, 30, *sides]).expand(73, 4), angles[:, None]], 1)
    logits = torch.zeros(73, 7, requires_grad=True)
    optimizer = torch.optim.Adam([logits], 0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 200)
    for _ in range(200):
        optimizer.zero_grad()
        CODER.loss(logits, PRIOR, wanted).sum().backward()
        optimizer.step()
        schedule.step()
    assert CODER.overlap(CODER.decode(logits, PRIOR), wanted).min() > 0.97
    assert (logits - logits.roll(1, 0)).abs().max() < 0.35


@pytest.mark.parametrize("spread", [0, 1, 1e3])
def test_the_loss_and_its_gradient_are_finite_and_need_one_sync(spread, recorder):
    module = dict(type="AnchorFreeHeadModule", num_classes=2, in_channels=[8], featmap_strides=[8])
    head = AnchorFreeHead(module, box_coder=dict(type="RotatedBoxCoder"))
    outputs = [[(torch.randn(2, n, 8, 8) * spread).half().float().requires_grad_()] for n in (7, 2)]
    boxes = torch.cat([random_boxes(5), torch.tensor([[28, 28, 24, 24, 0], [9, 9, 30, 0, 1.0]])])
    rows = torch.cat([torch.ones(7, 2), CODER.values(boxes)], 1)
    with recorder:
        loss = sum(head.loss(outputs, rows).values())
    loss.backward()
    assert loss.isfinite() and all(maps[0].grad.isfinite().all() for maps in outputs)
    assert recorder.syncs <= 1
