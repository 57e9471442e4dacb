"""ResNet's ImageNet weights. Nothing here reaches the network."""

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file

from mmrs.errors import UserError
from mmrs.models.backbones import PretrainedResNet
from mmrs.models.preprocessor import BatchPreprocessor
from mmrs.settings import load_config, model_settings


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def timm_resnet(name, pixel_scale=1.0):
    """Random weights, with the statistics of inputs that have this standard deviation."""
    network = timm.create_model(name, features_only=True, zero_init_last=False)
    network.bn1.momentum = 1.0
    with torch.no_grad():
        network(torch.randn(2, 3, 64, 64) * pixel_scale)
    return network.eval()


def test_hub_weights_and_the_configs_normalisation_give_timms_features(tmp_path, monkeypatch):
    model = model_settings(load_config("fcos_r50_simd"))
    reference = timm_resnet(model.backbone.weights.removeprefix("timm/"))
    classifier = {"fc.weight": torch.zeros(1000, 2048), "fc.bias": torch.zeros(1000)}
    save_file(reference.state_dict() | classifier, tmp_path / "model.safetensors")
    monkeypatch.setattr(
        timm.models._hub, "hf_hub_download", lambda *_, filename, **__: tmp_path / filename
    )
    backbone = PretrainedResNet(model.backbone.weights)
    backbone.train()
    backbone.init_weights()

    pixels = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8)
    mean, std = (
        torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
    )
    preprocessor = BatchPreprocessor(model.data_preprocessor.mean, model.data_preprocessor.std)
    with torch.no_grad():
        features = backbone(preprocessor.normalise(pixels))
        expected = reference((pixels / 255 - mean) / std)[1:]
    torch.testing.assert_close(list(features), expected, rtol=1e-3, atol=1e-3)


def test_weights_load_from_a_path(tmp_path):
    state = timm_resnet("resnet18").state_dict()
    torch.save(state, tmp_path / "a.pth")
    torch.save({"state_dict": state}, tmp_path / "b.pth")
    save_file(state, tmp_path / "c.safetensors")
    for path in tmp_path.iterdir():
        backbone = PretrainedResNet(str(path), depth=18)
        backbone.init_weights()
        assert backbone.layer4[1].conv2.weight.equal(state["layer4.1.conv2.weight"])


@pytest.mark.parametrize(
    "weights", ["timm/resnet18.gluon_in1k", "missing.pth", "damaged.safetensors"]
)
def test_absent_weights_stop_the_run_and_name_the_option(tmp_path, monkeypatch, weights):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "damaged.safetensors").write_text("<html>")
    backbone = PretrainedResNet(weights, depth=18)
    with pytest.raises(UserError, match=r"did not load.*from scratch.*None"):
        backbone.init_weights()


@pytest.mark.parametrize(
    ("fault", "message"), [("pixels", "Caffe"), ("folded", "Caffe"), ("cut", "no layer3")]
)
def test_weights_of_another_kind_are_refused(tmp_path, fault, message):
    state = timm_resnet("resnet18", pixel_scale=58 if fault == "pixels" else 1).state_dict()
    if fault == "folded":
        state["bn1.weight"] /= state["bn1.running_var"].sqrt()
        state["bn1.running_var"].fill_(1)
    if fault == "cut":
        del state["layer3.0.conv1.weight"]
    torch.save(state, tmp_path / "weights.pth")
    with pytest.raises(UserError, match=message):
        PretrainedResNet(str(tmp_path / "weights.pth"), depth=18).init_weights()


def test_a_whole_detector_with_caffe_style_weights_is_refused():
    state = timm_resnet("resnet18", pixel_scale=58).state_dict()
    detector = torch.nn.ModuleDict({"backbone": PretrainedResNet("unread", depth=18)})
    detector.load_state_dict(detector.state_dict())
    with pytest.raises(UserError, match="Caffe"):
        detector.load_state_dict({f"backbone.{key}": value for key, value in state.items()})


def test_from_scratch_nothing_is_frozen():
    backbone = PretrainedResNet(None, depth=18, train_norms=False)
    backbone.init_weights()
    backbone.train()
    assert all(parameter.requires_grad for parameter in backbone.parameters())
    assert all(module.training for module in backbone.modules())
