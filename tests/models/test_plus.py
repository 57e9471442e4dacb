"""MHLDet+ and SCM-YOLO+, against their originals and through the runner."""

import pytest
import torch

from mmrs.engine import Runner
from mmrs.models import OneStageDetector
from mmrs.models.checkpoints import read_checkpoint
from mmrs.models.necks import MHLDetPlusNeck, TopDownNeck
from mmrs.settings import load_config, model_settings, run_options
from mmrs.suites.complexity import count

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]
NARROW = {
    "model.backbone.widen_factor": 0.25,
    "model.neck.widen_factor": 0.25,
    "model.bbox_head.head_module.in_channels": [16, 16, 32, 64],
}


def train(cfg):
    runner = Runner.from_cfg(cfg)
    runner.train()
    return runner


@pytest.mark.parametrize("classes", [1, 15, 80])
@pytest.mark.parametrize("model", ["mhldet", "scm_yolo"])
def test_it_costs_no_more_than_its_original(model, classes):
    original, plus = (
        count(model_settings(load_config(name, {"num_classes": classes})), 640)
        for name in (f"{model}_simd", f"{model}_plus_simd")
    )
    assert plus.params <= original.params
    assert plus.gflops <= original.gflops


@pytest.mark.parametrize(
    ("model", "replaced"),
    [("mhldet", ("neck.out_layers", "bbox_head")), ("scm_yolo", ("bbox_head",))],
)
def test_it_keeps_the_papers_backbone_and_neck(build, model, replaced):
    original, plus = (build(f"{model}{kind}_simd").state_dict() for kind in ("", "_plus"))
    kept = {name: t.shape for name, t in original.items() if not name.startswith(replaced)}
    assert kept == {name: plus[name].shape for name in kept}


def test_a_resumed_run_equals_an_unbroken_one(scenes, tmp_path, monkeypatch):
    def run(folder):
        options = run_options(scenes, epochs=2, imgsz=96, work_dir=tmp_path / folder, device="cpu")
        train(load_config("mhldet_plus_simd", options | NARROW | {"resume": True}))
        return read_checkpoint(tmp_path / folder / "last.pth").state_dict

    def crash_in_the_last_epoch(model, epoch, max_epochs):
        if epoch == 1:
            raise ConnectionAbortedError

    unbroken = run("unbroken")
    with monkeypatch.context() as patch, pytest.raises(ConnectionAbortedError):
        patch.setattr(OneStageDetector, "set_epoch", crash_in_the_last_epoch)
        run("resumed")
    torch.testing.assert_close(run("resumed"), unbroken, rtol=0, atol=0)


def test_the_top_down_neck_takes_the_starters_weights_and_computes_the_same_levels():
    weights, seen = read_checkpoint("overhead").state_dict, []
    inputs = [torch.rand(1, 64 * 2**level, 16 >> level, 16 >> level) for level in range(4)]
    for neck in (MHLDetPlusNeck(), TopDownNeck()):
        own = {name: t for name, t in weights.items() if not name.startswith("neck.fine")}
        neck.load_state_dict({n.removeprefix("neck."): t for n, t in own.items()}, strict=False)
        neck.top_down_layers[1].register_forward_hook(lambda _, __, output: seen.append(output))
        neck.eval()
        outputs = neck(inputs)
    assert seen[0].equal(seen[1]) and [each.shape for each in outputs] == [(1, 48, 16, 16)]
