"""timm's networks as backbones. Nothing here reaches the network."""

import huggingface_hub
import pytest
import timm
import torch
from mmengine.optim import build_optim_wrapper
from safetensors.torch import save_file

import mmrs
from mmrs.cli import main
from mmrs.errors import UserError
from mmrs.inference.backends.folding import fold
from mmrs.models.checkpoints import read_checkpoint
from mmrs.settings import load_config

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    "name", ["test_efficientnet", "test_convnext", "test_vit", "swin_tiny_patch4_window7_224"]
)
def test_widths_and_strides_are_read_from_timm(build, name):
    model = build("resnet18_plus_simd", {"model.backbone.name": name})
    boxes, _ = model(torch.rand(2, 3, 96, 64), mode="tensor")
    assert [level.shape[2:] for level in boxes] == [(24, 16), (12, 8), (6, 4), (3, 2)]


def test_a_backbone_with_parallel_branches_is_folded_by_timm(build):
    model = build("resnet18_plus_simd", {"model.backbone.name": "mobileone_s0"})
    images = torch.rand(2, 3, 64, 64)
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
    with torch.no_grad():
        model.train().backbone(images)  # so that the statistics fit, and are not 0 and 1
        plain, folded = model.eval().backbone, fold(model).backbone
        torch.testing.assert_close(folded(images)[0], plain(images)[0], atol=1e-3, rtol=1e-3)
    convolutions = [
        sum(isinstance(m, torch.nn.Conv2d) for m in each.modules()) for each in (plain, folded)
    ]
    assert convolutions == [191, 43]


def test_features_are_timms_own_and_learn_at_their_own_rate(build, tmp_path):
    whole = timm.create_model("test_resnet", zero_init_last=False)
    save_file(whole.state_dict(), weights := tmp_path / "weights.safetensors")
    model = build(
        "resnet18_plus_simd",
        {"model.backbone.name": "test_resnet", "model.backbone.weights": str(weights)},
    )
    model.init_weights()
    pixels = torch.randint(256, (1, 3, 64, 64))
    mean, std = (torch.tensor(whole.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    found = model.eval().backbone(model.data_preprocessor.normalise(pixels))[-1]
    torch.testing.assert_close(
        found, whole.eval().forward_features((pixels / 255 - mean) / std), atol=1e-4, rtol=1e-4
    )

    groups = build_optim_wrapper(
        model, load_config("resnet18_plus_simd").optim_wrapper
    ).optimizer.param_groups
    rates = {id(tensor): group["lr"] for group in groups for tensor in group["params"]}
    for name, tensor in model.named_parameters():
        assert rates[id(tensor)] == pytest.approx(0.001 if name.startswith("backbone") else 0.01)


def test_weights_are_read_only_when_a_fresh_run_starts(scenes, tmp_path, capsys):
    save_file(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "w.safetensors")
    options = ["model.backbone.name=test_resnet", f"model.backbone.weights={weights}"]
    words = [
        "train",
        "resnet18_plus_simd",
        "--data",
        str(scenes),
        "--imgsz",
        "64",
        "--cfg-options",
        *options,
    ]
    assert main([*words, "--epochs", "1", "--work-dir", str(tmp_path / "run")]) == 0
    weights.unlink()
    assert main([*words, "--epochs", "2", "--work-dir", str(tmp_path / "run"), "--resume"]) == 0
    last = tmp_path / "run" / "last.pth"
    assert main(["test", str(last)]) == main(["export", str(last), str(tmp_path / "a.onnx")]) == 0
    assert main([*words, "--work-dir", str(tmp_path / "again")]) == 1
    assert "did not load" in capsys.readouterr().err

    checkpoint = read_checkpoint(last)
    checkpoint.card.model["backbone"]["name"] = "hf-hub:someone/something"
    checkpoint.save(last)
    with pytest.raises(UserError, match="timm has no model"):
        mmrs.Detector(last)
