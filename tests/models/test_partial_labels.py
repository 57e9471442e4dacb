"""A class that an image does not label is not learned as background, by any head."""

import pytest
import torch

from mmrs.models import build_detector
from mmrs.models.precision import map_tensors
from mmrs.settings import load_config, model_settings

SIDE = 128
BOX = torch.tensor([[0.0, 0, 4, 4, 28, 28], [1, 0, 4, 4, 28, 28]])
# Each model's maps of class logits, or None for one that scores by objectness.
CLASS_MAPS = {
    "mhldet_plus_simd": lambda outputs: outputs[1],
    "yolov8_n_simd": lambda outputs: outputs[0],
    "yolov6_n_simd": lambda outputs: outputs[0],
    "yolov10_s_simd": lambda outputs: [*outputs[0][0], *outputs[1][0]],
    "picodet_m_simd": lambda outputs: outputs[0],
    "rtmdet_tiny_simd": lambda outputs: outputs[0],
    "retinanet_r50_scratch_simd": lambda outputs: outputs[0],
    "tood_r50_scratch_simd": lambda outputs: outputs[0],
}


def detector(name, options=None):
    torch.manual_seed(0)
    model = build_detector(model_settings(load_config(name, options), classes=2)).train()
    model.init_weights()
    model.set_epoch(0, 100)
    return model


def gradients(model, outputs, unlabelled=None):
    leaves = map_tensors(lambda x: x.detach().clone().requires_grad_(), outputs)
    samples = {"bboxes_labels": BOX} | ({} if unlabelled is None else {"unlabelled": unlabelled})
    model.parse_losses(model.head_loss(leaves, torch.zeros(2, 3, SIDE, SIDE), samples))[
        0
    ].backward()
    return map_tensors(lambda x: x.grad, leaves)


@pytest.mark.parametrize("name", CLASS_MAPS)
def test_only_that_class_outside_the_boxes_of_that_image_is_spared(name, small_resnet):
    model = detector(name, small_resnet if "r50" in name else None)
    with torch.no_grad():
        outputs = model(torch.rand(2, 3, SIDE, SIDE), mode="tensor")
    mask = torch.tensor([[False, True], [False, False]])
    whole, spared = (CLASS_MAPS[name](gradients(model, outputs, m)) for m in (None, mask))
    assert whole[0][0, 1, -1, -1] > 0
    for expected, found in zip(whole, spared, strict=True):
        cells = torch.arange(expected.shape[-1]) * SIDE / expected.shape[-1]
        is_boxed = (cells < 28) & (cells + SIDE / len(cells) > 4)
        expected[0, 1::2] *= is_boxed[:, None] & is_boxed
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["yolov5_n_simd", "mhldet_simd", "yolox_s_simd"])
@pytest.mark.parametrize(("looks_like", "share"), [(0, 1), (1, 0)])
def test_objectness_is_spared_where_a_point_looks_like_an_unlabelled_class(name, looks_like, share):
    model = detector(name)
    with torch.no_grad():
        outputs = model(torch.rand(2, 3, SIDE, SIDE), mode="tensor")
    is_yolox = "yolox" in name
    classes = outputs[0][0] if is_yolox else outputs[0][:, 5:7]
    classes[:, looks_like, -1, -1], classes[:, 1 - looks_like, -1, -1] = 9, -9
    whole, spared = (
        found[2][0][:, 0, -1, -1] if is_yolox else found[0][:, 4, -1, -1]
        for mask in (None, torch.tensor([[False, True], [False, False]]))
        for found in [gradients(model, outputs, mask)]
    )
    assert (spared / whole).tolist() == pytest.approx([share, 1], abs=1e-3)
