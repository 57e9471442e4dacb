"""Each model starts as its official code starts it."""

import pytest
from torch import nn

from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings


def filter_norms(name):
    """Each convolution's mean squared norm of a filter, where it has enough weights to tell."""
    model = build_detector(model_settings(load_config(name)))
    model.init_weights()
    return {
        layer: conv.weight.flatten(1).square().sum(1).mean().item()
        for layer, conv in model.named_modules()
        if isinstance(conv, nn.Conv2d) and conv.weight.numel() > 400
    }


@pytest.mark.parametrize(
    "name",
    [
        "mhldet_simd",
        "yolov7_tiny_simd",
        "scm_yolo_simd",
        "yolov5_n_simd",
        "yolov6_n_simd",
        "yolov8_n_simd",
        "yolov10_s_simd",
        "yolox_s_simd",
        "spd_yolo_simd",
    ],
)
def test_the_yolos_start_from_torchs_default(name):
    # A weight uniform within 1 / sqrt(fan-in) gives a third. YOLOv6 zeroes its last layers.
    norms = {
        k: v for k, v in filter_norms(name).items() if "yolov6" not in name or "_preds" not in k
    }
    assert norms == pytest.approx(dict.fromkeys(norms, 1 / 3), rel=0.15)


def test_picodet_starts_from_kaimings_rule_by_fan_in():
    norms = filter_norms("picodet_m_simd")
    body = {name: norm for name, norm in norms.items() if not name.startswith("bbox_head")}
    assert body == pytest.approx(dict.fromkeys(body, 2), rel=0.25)
    assert norms["bbox_head.head_module.levels.0.tower.0.1.conv"] == pytest.approx(128e-4, rel=0.1)
    assert norms["bbox_head.head_module.levels.3.gate"] == pytest.approx(128e-6, rel=0.1)


def test_yolov7s_other_settings_reach_the_loss():
    head = build_detector(model_settings(load_config("mhldet_p5_simd"))).bbox_head
    assert (head.cls_weight, head.obj_weight) == (0.3, 0.7)
