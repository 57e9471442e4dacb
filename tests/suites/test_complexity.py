import json

import pytest
import torch
from mmyolo.registry import MODELS
from torch.utils.flop_counter import FlopCounterMode

from mmrs.cli import main
from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings
from mmrs.suites.complexity import count


@pytest.mark.parametrize(
    ("name", "size", "params", "gflops"),
    [
        ("scm_yolo_aitod", 640, 7_895_192, "64.6"),
        ("yolov6_n_simd", 640, 4_634_457, "11.27"),
        ("yolov10_s_simd", 640, 8_077_946, "24.5"),
        ("tood_r50_simd", 1024, 31_825_325, "369"),
    ],
)
def test_counts_are_those_of_the_specification(name, size, params, gflops):
    counts = count(model_settings(load_config(name)), size, as_papers=True)
    assert counts.params == sum(layer.params for layer in counts.layers) == params
    assert f"{counts.gflops:.{len(gflops.partition('.')[2])}f}" == gflops
    assert sum(layer.gflops for layer in counts.layers) == pytest.approx(counts.gflops)


def test_info_agrees_with_torchs_own_counter(capsys):
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        build_detector(model_settings(load_config("mhldet_simd")))(
            torch.rand(1, 3, 64, 64), mode="tensor"
        )
    assert main(["info", "mhldet_simd", "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert (info["params"], info["imgsz"]) == (5_283_848, 640)
    assert info["gflops"] == pytest.approx(counter.get_total_flops() * 100 / 1e9)


def test_info_prints_a_row_for_each_layer(capsys):
    assert main(["info", "mhldet_simd", "--imgsz", "1024"]) == 0
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "neck.reduce_layers.2 SPPE 256 x 32 x 32 936,448 1.913" in rows
    assert main(["info", "mhldet_simd", "--imgsz", "100"]) == 1
    assert "multiple of 32" in capsys.readouterr().err


@MODELS.register_module(force=True)
class CountedAttention(torch.nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(in_channels, 2)

    def forward(self, x):
        tokens = x.flatten(2).permute(2, 0, 1)
        return self.attention(tokens, tokens, tokens)[0].permute(1, 2, 0).reshape(x.shape)


def test_attention_is_counted(fixtures):
    plugin = {"cfg": {"type": "CountedAttention"}, "stages": (False, True, False, False)}
    plain, attending = (
        model_settings(load_config(fixtures / "tiny.py", options))
        for options in ({}, {"model.backbone.plugins": [plugin]})
    )
    tokens, width = (256 // 8) ** 2, 8
    added = 2 * (4 * tokens * width**2 + 2 * tokens**2 * width) / 1e9
    assert count(attending, 256).gflops - count(plain, 256).gflops == pytest.approx(added)
    assert count(attending, 256, as_papers=True).gflops == pytest.approx(count(plain, 256).gflops)


def test_a_prediction_is_counted_and_frozen_layers_too(fixtures):
    settings = model_settings(load_config("yolov10_s_simd"))
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        build_detector(settings).eval()(torch.rand(1, 3, 64, 64), mode="tensor")
    assert count(settings, 64).gflops == pytest.approx(counter.get_total_flops() / 1e9)
    whole, frozen = (
        count(model_settings(load_config(fixtures / "tiny.py", options)), 64)
        for options in ({}, {"model.backbone.frozen_stages": 2})
    )
    assert (frozen.params, frozen.frozen_params > 0) == (whole.params, True)
