import json
import shutil
from collections import OrderedDict
from pathlib import Path

import mmengine.runner
import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmyolo.registry import MODELS

from mmrs.cli import main
from mmrs.datasets.generated import CLASSES
from mmrs.errors import UserError
from mmrs.models import build_detector, transfer
from mmrs.models.checkpoints import load_model, read_checkpoint, read_weights
from mmrs.settings import load_config, model_settings


def load_matching(model, path):
    return transfer.load_matching(model, read_weights(path)[0], path)


class Touching:
    """Creates a file if it is ever unpickled in earnest."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


ONE_PIXEL = {"in_channels": 1, "out_channels": 1, "kernel_size": 1}


def hiding_its_values(**settings):
    neck = OrderedDict(type="ConvModule", **ONE_PIXEL, **settings)
    neck.values = set
    return neck


@pytest.fixture
def stored(fixtures):
    return fixtures / "format1" / "last.pth"


def edited(stored, path, change):
    content = torch.load(stored, weights_only=True)
    change(content)
    torch.save(content, path)
    return path


def test_a_run_stored_in_format_1_opens_whole_and_scores_as_it_did(
    stored, fixtures, scenes, tmp_path, capsys
):
    folder = shutil.copytree(stored.parent, tmp_path / "run")
    recorded = json.loads((folder / "metrics.json").read_text())
    checkpoint = read_checkpoint(stored)
    assert load_model(stored)[1].classes == CLASSES
    assert checkpoint.training["history"] == recorded["history"]
    assert checkpoint.run == {**recorded["run"], "epoch": recorded["last"]["epoch"]}

    words = ["test", fixtures / "tiny.py", stored, "--data", scenes, "--work-dir", folder, "--json"]
    assert main([str(word) for word in words]) == 0
    expected = json.loads((stored.parent / "test" / "metrics.json").read_text())
    assert json.loads(capsys.readouterr().out)["AP"] == pytest.approx(expected["AP"], abs=0.01)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path, whole: path.write_bytes(whole[: len(whole) // 2]), "truncated"),
        (lambda path, whole: path.write_bytes(b""), "truncated"),
        (lambda path, whole: path.write_text("<html>404</html>"), "not a PyTorch file"),
        (lambda path, whole: torch.save([1, 2], path), "holds a list"),
        (lambda path, whole: torch.save({"w": torch.ones(1)}, path), "not written by mmrs"),
        (lambda path, whole: torch.save({"format_version": 5, "card": {}}, path), "Upgrade mmrs"),
        (lambda path, whole: torch.save({"format_version": 1, "card": {}}, path), "damaged"),
    ],
)
def test_a_truncated_or_foreign_file_is_refused(write, message, stored, tmp_path):
    write(tmp_path / "model.pth", stored.read_bytes())
    with pytest.raises(UserError, match=message):
        load_model(tmp_path / "model.pth")


def test_a_pickled_call_is_not_made(stored, tmp_path):
    path = edited(stored, tmp_path / "m.pth", lambda c: c.update(run=Touching(tmp_path / "ran")))
    for open_it in (load_model, lambda path: load_matching(torch.nn.Linear(1, 1), path)):
        with pytest.raises(UserError, match="could run their code"):
            open_it(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "neck",
    [
        {"type": "os.mkdir", "path": "ran"},
        {"type": "mmdet.CameraMotionCompensation", "warp_mode": "open('ran', 'w')"},
        {"type": "mmdet.KnowledgeDistillationSingleStageDetector", "teacher_config": "evil.py"},
        {"type": "SimAM", "_scope_": "evil"},
        {"type": "ConvModule", **ONE_PIXEL, "padding": "ran", "padding_mode": "os.mkdir"},
        hiding_its_values(act_cfg={"type": "os.mkdir", "path": "ran"}),
        [{"type": "ConvModule", "act_cfg": {"type": "os.mkdir", "path": "ran"}}],
    ],
)
def test_a_card_builds_only_network_parts(neck, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = edited(stored, tmp_path / "m.pth", lambda c: c["card"]["model"].update(neck=neck))
    with pytest.raises(UserError, match="with `config`"):
        load_model(path)
    assert not (tmp_path / "ran").exists()


def test_a_trusted_config_builds_its_own_modules_but_only_the_checkpoints_network(
    stored, fixtures, tmp_path
):
    MODELS.register_module(
        "Mine", True, type("Mine", (MODELS.get("YOLOv5PAFPN"),), {"__module__": "mine"})
    )
    path = edited(
        stored, tmp_path / "m.pth", lambda c: c["card"]["model"]["neck"].update(type="Mine")
    )
    config, base = tmp_path / "mine.py", f"_base_ = {str(fixtures / 'tiny.py')!r}\n"
    config.write_text(base + "model = dict(neck=dict(type='Mine'))")
    model, _ = load_model(path, config)
    torch.testing.assert_close(model.state_dict(), load_model(stored)[0].state_dict())

    config.write_text(base + "model = dict(neck=dict(type='Mine', act_cfg=dict(type='ReLU')))")
    with pytest.raises(UserError, match=r"model\.neck\.act_cfg\.type"):
        load_model(path, config)
    assert main(["export", str(path), str(tmp_path / "a.onnx"), "--config", str(config)]) == 1


def test_a_trusted_config_does_not_extend_trust_to_the_cards_nms(stored, fixtures, tmp_path):
    nms = {"type": "print('mmcv evaluates this')"}
    path = edited(
        stored, tmp_path / "m.pth", lambda c: c["card"]["model"]["test_cfg"].update(nms=nms)
    )
    with pytest.raises(UserError, match="does not build"):
        load_model(path, fixtures / "tiny.py")


@pytest.mark.parametrize("zipped", [True, False])
def test_openmmlabs_checkpoints_load_and_their_config_is_not_run(
    zipped, stored, fixtures, tmp_path
):
    weights = {k: v for k, v in read_checkpoint(stored).state_dict.items() if "anchors" not in k}
    upstream = {
        "state_dict": weights,
        "meta": {"cfg": f"open({str(tmp_path / 'ran')!r}, 'w')", "seed": np.int64(3)},
        "message_hub": {"log_scalars": {"train/loss": HistoryBuffer([0.5, 0.4], [1, 1])}},
        "optimizer": {"param_groups": [{"lr": np.float64(0.01)}]},
    }
    torch.save(upstream, tmp_path / "m.pth", _use_new_zipfile_serialization=zipped)
    model = build_detector(model_settings(load_config(fixtures / "tiny.py", {"num_classes": 3})))
    assert load_matching(model, tmp_path / "m.pth") == []
    torch.testing.assert_close({name: model.state_dict()[name] for name in weights}, weights)
    assert "meta" in mmengine.runner.load_checkpoint(model, str(tmp_path / "m.pth"))
    assert not (tmp_path / "ran").exists()


def test_fine_tuning_from_another_architecture_is_refused(stored):
    with pytest.raises(UserError, match="another architecture"):
        load_matching(build_detector(model_settings(load_config("mhldet_simd"))), stored)
