"""Official checkpoints, with mmyolo's own converters as the oracle for layer names."""

import runpy
import sys
import types
from pathlib import Path

import mmyolo
import numpy as np
import pytest
import torch
from torch import nn

from mmrs.cli import main
from mmrs.errors import UserError
from mmrs.models import build_detector
from mmrs.models.checkpoints import read_checkpoint, read_weights
from mmrs.models.transfer import load_matching
from mmrs.settings import load_config, model_settings

CONVERTERS = Path(mmyolo.__file__).parent / ".mim" / "tools" / "model_converters"
TABLES = {
    "yolov7_tiny_simd": ("yolov7", "convert_dict_tiny"),
    "yolov5_n_simd": ("yolov5", "convert_dict_p5"),
    "yolov5_n6_simd": ("yolov5", "convert_dict_p6"),
}
IN_C3 = {"main_conv": "cv1", "short_conv": "cv2", "final_conv": "cv3", "blocks": "m"}


def random_weights(config):
    state = build_detector(model_settings(load_config(config))).state_dict()
    return {
        name: torch.rand(tensor.shape).half().float()
        for name, tensor in state.items()
        if tensor.is_floating_point() and "anchors" not in name
    }


def in_official_layout(weights, family, table):
    prefixes = runpy.run_path(str(CONVERTERS / f"{family}_to_mmyolo.py"))[table]
    if family == "yolov7":
        prefixes |= {
            f"model.77.{kind}.{level}": f"bbox_head.head_module.convs_pred.{level}.{place}"
            for kind, place in (("ia", 0), ("im", 2))
            for level in range(3)
        }
    official = {}
    for name, tensor in weights.items():
        (theirs,) = [key for key, ours in prefixes.items() if name.startswith(f"{ours}.")]
        rest = name.removeprefix(f"{prefixes[theirs]}.").split(".")
        rest = [{**IN_C3, "conv1": "cv1", "conv2": "cv2"}.get(part, part) for part in rest]
        official[".".join([theirs, *rest])] = tensor
    return official


def save_whole(state, path, **beside):
    """As the official code does: a pickled network in half precision, whose class is not here."""
    source = types.ModuleType("models.yolo")
    source.Model = type("Model", (nn.Module,), {"__module__": source.__name__})
    network = source.Model()
    for name, tensor in state.items():
        *parts, last = name.split(".")
        holder = network
        for part in parts:
            if part not in holder._modules:
                holder.add_module(part, nn.Sequential())
            holder = holder._modules[part]
        if "running" in last:
            holder.register_buffer(last, tensor.half())
        else:
            holder.register_parameter(last, nn.Parameter(tensor.half()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "models", types.ModuleType("models"))
        patch.setitem(sys.modules, "models.yolo", source)
        content = {"epoch": -1, "best_fitness": np.ones(1), "model": network, "ema": None}
        torch.save(content | beside, path)
    return path


@pytest.mark.parametrize("config", TABLES)
def test_every_layer_finds_its_place(config, tmp_path):
    ours = random_weights(config)
    state = in_official_layout(ours, *TABLES[config])
    torch.save(state, tmp_path / "bare.pt")
    for path in (save_whole(state, tmp_path / "whole.pt"), tmp_path / "bare.pt"):
        torch.testing.assert_close(read_weights(path)[0], ours, rtol=0, atol=0)


def test_mhldet_takes_a_deployed_yolov7s_shared_layers(tmp_path):
    ours = random_weights("yolov7_tiny_simd")
    state = in_official_layout(ours, *TABLES["yolov7_tiny_simd"])
    path = save_whole({k: v for k, v in state.items() if "implicit" not in k}, tmp_path / "w.pt")
    model = build_detector(model_settings(load_config("mhldet_simd")))
    skipped = load_matching(model, read_weights(path)[0], path)
    assert "backbone.stage3.1.main_conv.conv.weight" in skipped
    for name in ("backbone.stage2.1.final_conv.conv.weight", "neck.out_layers.2.bn.running_var"):
        assert torch.equal(model.state_dict()[name], ours[name])
    add, _, multiply = model.bbox_head.head_module.convs_pred[1]
    assert (add.implicit.abs().max(), multiply.implicit.unique().tolist()) == (0, [1])


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.slow
def test_training_starts_from_one_and_runs_none_of_its_code(scenes, tmp_path):
    ours = random_weights("yolov5_n_simd")
    state = in_official_layout(ours, *TABLES["yolov5_n_simd"])
    path = save_whole(state, tmp_path / "yolov5n.pt", opt=Touching(tmp_path / "ran"))
    words = ["train", "yolov5_n_simd", "--data", scenes, "--weights", path, "--imgsz", 64]
    words += ["--epochs", 1, "--work-dir", tmp_path / "run"]
    assert main([*map(str, words), "--cfg-options", "optim_wrapper.optimizer.lr=0"]) == 0
    name = "neck.top_down_layers.0.0.blocks.0.conv2.conv.weight"
    trained = read_checkpoint(tmp_path / "run" / "last.pth").state_dict
    torch.testing.assert_close(trained[name], ours[name])
    assert not (tmp_path / "ran").exists()


def test_another_official_network_is_named_as_such(tmp_path):
    path = save_whole({"model.105.m.0.weight": torch.ones(1)}, tmp_path / "yolov7.pt")
    with pytest.raises(UserError, match=r"yolov7\.pt: .*not those of YOLOv7-tiny"):
        read_weights(path)
