"""The baselines' recipes, through the runner."""

import pytest
import torch

from mmrs.engine import Runner
from mmrs.models import OneStageDetector
from mmrs.models.checkpoints import load_model, read_checkpoint
from mmrs.settings import load_config, run_options

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]
SMALL_YOLO = {
    f"model.{part}.widen_factor": 0.125 for part in ("backbone", "neck", "bbox_head.head_module")
}


def train(cfg):
    runner = Runner.from_cfg(cfg)
    runner.train()
    return runner


def run(name, scenes, folder, epochs, options):
    settings = run_options(scenes, epochs=epochs, imgsz=96, batch=5, work_dir=folder, device="cpu")
    settings |= {"data.format": "auto", "train_cfg.val_interval": epochs, "log_level": "ERROR"}
    settings |= {f"{role}_dataloader.num_workers": 0 for role in ("train", "val")}
    return train(load_config(name, settings | options))


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("yolov6_n_simd", 0.02),
        ("picodet_m_simd", 0.24 * 5 / 192),
        ("fcos_r50_scratch_simd", 0.01 * 5 / 16),
        ("tood_r50_scratch_simd", 0.01 * 5 / 16),
    ],
)
def test_recipe_trains_every_tensor_at_its_batchs_rate(scenes, small_resnet, tmp_path, name, rate):
    options = small_resnet if "r50" in name else SMALL_YOLO if "yolo" in name else {}
    runner = run(name, scenes, tmp_path, 1, options)
    groups = runner.optim_wrapper.optimizer.param_groups
    grouped = sorted(id(tensor) for group in groups for tensor in group["params"])
    assert grouped == sorted(map(id, runner.detector.parameters()))
    assert groups[0]["lr"] == pytest.approx(rate)
    model, card = load_model(tmp_path / "last.pth")
    assert model.num_classes == len(card.classes) == len(runner.data.classes)


def test_yolox_resumed_after_its_switch_equals_an_unbroken_run(scenes, tmp_path, monkeypatch):
    options = {**SMALL_YOLO, "augmentation.mosaic_until": 0.3}
    unbroken = run("yolox_s_simd", scenes, tmp_path / "unbroken", 3, options)
    assert ["loss_bbox_aux" in row for row in unbroken.history] == [False, True, True]

    proceed = OneStageDetector.set_epoch

    def crash_in_the_last_epoch(model, epoch, max_epochs):
        if epoch == 2:
            raise ConnectionAbortedError
        proceed(model, epoch, max_epochs)

    with monkeypatch.context() as patch, pytest.raises(ConnectionAbortedError):
        patch.setattr(OneStageDetector, "set_epoch", crash_in_the_last_epoch)
        run("yolox_s_simd", scenes, tmp_path / "resumed", 3, options)
    run("yolox_s_simd", scenes, tmp_path / "resumed", 3, {**options, "resume": True})
    weights = (
        read_checkpoint(tmp_path / f / "last.pth").state_dict for f in ("unbroken", "resumed")
    )
    torch.testing.assert_close(*weights, rtol=0, atol=0)
