import pytest
import torch
from mmyolo.models.losses import IoULoss

from mmrs.models import build_detector
from mmrs.models.losses import BoxLoss
from mmrs.settings import load_config, model_settings


def boxes(seed):
    corner, sides = torch.rand(2, 50, 2, generator=torch.Generator().manual_seed(seed)) * 20 + 1
    return torch.cat([corner, corner + sides], 1)


def test_nwd_follows_its_equation():
    a, b = boxes(0), boxes(1)
    gaussians = [torch.cat([x[:, :2] + x[:, 2:], x[:, 2:] - x[:, :2]], 1) / 2 for x in (a, b)]
    expected = 1 - torch.exp(-(gaussians[0] - gaussians[1]).norm(dim=1) / 5)
    torch.testing.assert_close(BoxLoss({"type": "NWDLoss", "constant": 5}, 1)(a, b), expected)
    blend = BoxLoss({"type": "NWDLoss", "constant": 5, "iou_share": 0.25}, 1)(a, b)
    torch.testing.assert_close(blend, 0.75 * expected + 0.25 * BoxLoss(None, 1)(a, b))


def test_nwd_has_a_finite_gradient_at_a_perfect_box():
    predicted = boxes(0).requires_grad_()
    BoxLoss({"type": "NWDLoss"}, 1)(predicted, boxes(0)).sum().backward()
    assert predicted.grad.isfinite().all()


@pytest.mark.parametrize("mode", ["ciou", "giou", "siou"])
def test_the_iou_family_is_mmyolos(mode):
    theirs = IoULoss(mode, "xyxy", reduction="none", return_iou=False)(boxes(0), boxes(1))
    torch.testing.assert_close(BoxLoss({"iou_mode": mode}, 1)(boxes(0), boxes(1)), theirs)


def box_loss(config, loss_bbox, rows=((0, 1, 10, 12, 30, 40), (1, 0, 30, 5, 44, 20))):
    torch.manual_seed(0)
    options = {"model.bbox_head.loss_bbox": loss_bbox} if loss_bbox else {}
    model = build_detector(model_settings(load_config(config, options)))
    labels = {"bboxes_labels": torch.tensor(rows).float().reshape(-1, 6)}
    return model(torch.rand(2, 3, 64, 64), labels, mode="loss")["loss_bbox"].item()


@pytest.mark.parametrize("name", ["tiny.py", "tiny_plus.py", "mhldet_simd"])
def test_each_head_takes_each_loss(name, fixtures):
    config = fixtures / name if name.endswith(".py") else name
    kinds = [None, {"iou_mode": "siou"}, {"type": "NWDLoss"}, {"type": "mmdet.DIoULoss"}]
    assert len({box_loss(config, kind) for kind in kinds}) == len(kinds)
    assert box_loss(config, {"type": "mmdet.DIoULoss"}, rows=()) == 0
    doubled = box_loss(config, {"loss_weight": 2.0}) / box_loss(config, {"loss_weight": 1.0})
    assert doubled == pytest.approx(2)


def test_an_anchor_based_head_measures_nwd_in_pixels(fixtures):
    seen = []
    model = build_detector(
        model_settings(
            load_config(fixtures / "tiny.py", {"model.bbox_head.loss_bbox.type": "NWDLoss"})
        )
    )
    model.bbox_head.loss_bbox.register_forward_hook(lambda _, given, __: seen.append(given[1]))
    model(
        torch.rand(2, 3, 64, 64),
        {"bboxes_labels": torch.tensor([[0, 1, 10, 12, 40, 52.0]])},
        mode="loss",
    )
    assert (seen[0][:, 2:] - seen[0][:, :2]).unique(dim=0).tolist() == [[30, 40]]
