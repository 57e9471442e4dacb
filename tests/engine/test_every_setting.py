"""Each setting of a shipped config is altered in turn, and must change the run or be refused."""

import hashlib
from functools import partial
from pathlib import Path

import pytest
import torch

from mmrs.engine import Runner
from mmrs.engine.stopping import naming_bad_settings
from mmrs.errors import UserError
from mmrs.settings import flatten, load_config, run_options

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]
BASE = "tiny_plus.py"
# Few enough steps to be quick, with every kind of sample among them.
QUICK = {"img_scale": 64, "augmentation.mixup": 0.5, "augmentation.mosaic9": 0.5}
QUICK |= {"data.format": "auto", "train_cfg.max_epochs": 2, "speed.amp": False}
SETTINGS = flatten(load_config(Path(__file__).parents[1] / "fixtures" / BASE, QUICK).to_dict())
# These choose the classes that read all the others, or where the run is.
FRAME = (
    "runner_type",
    "default_scope",
    "custom_imports.imports",
    "work_dir",
    "device",
    "data.root",
)
OTHER_VALUES = {
    "img_scale": 96,
    "data.format": "yolo",
    "data.mode": "crop",
    "detections.score_thr": 0.9,
    "detections.max_per_img": 101,
    "model.backbone.out_indices": (0, 2, 3, 4),
    "model.backbone.widen_factor": 0.25,
    "model.bbox_head.head_module.featmap_strides": [2, 4, 8, 16],
    "model.data_preprocessor.mean": [9, 9, 9],
    "model.init_cfg": {"_delete_": True, "type": "Constant", "layer": "BatchNorm2d", "val": 0.5},
    "model.test_cfg.nms.iou_threshold": 0.1,
    "model.test_cfg.nms_pre": 10,
    "optim_wrapper.nominal_batch": 8,
    "optim_wrapper.clip_grad.max_norm": 0.01,
    "default_hooks.param_scheduler.shape": "steps",
    "default_hooks.param_scheduler.warmup_epochs": 0,
    "default_hooks.param_scheduler.warmup_momentum": 0.5,
    "default_hooks.param_scheduler.warmup_bias_lr": 0.1,
    "default_hooks.sampler_seed": {"type": "DistSamplerSeedHook"},
    "speed.amp": "bfloat16",
    "speed.fused_optimizer": False,
    "speed.cache_gb": 0,
    "speed.graph": True,
    "speed.renderer": "torch",
    "train_cfg.val_interval": 2,
    "augmentation.mixup_beta": 1.0,
    "augmentation.mosaic9": 1.0,
    "augmentation.mixup": 1.0,
}
# Any other setting must take effect, unless it names a type that does not exist.
REFUSALS = {
    "data.format": "There is no usable box",
    "default_hooks.sampler_seed": "cannot inherit from base",
    "model.backbone.widen_factor": "parts may not fit",
    "model.bbox_head.head_module.in_channels": "parts may not fit",
    "model.neck.widen_factor": "parts may not fit",
    "model.test_cfg.nms.type": "is nms or soft_nms",
    "model.test_cfg.nms_pre": "no effect below detections.max_per_img",
    "num_classes": "the data has 3 classes",
    "optim_wrapper.type": "must be a SummingOptimWrapper",
}


def altered(key, value):
    if key in OTHER_VALUES:
        return OTHER_VALUES[key]
    if isinstance(value, bool):
        return not value
    if isinstance(value, list | tuple):
        return type(value)(altered("", item) for item in value)
    if isinstance(value, str):
        return "MadeUp"
    return value + 1 if isinstance(value, int) else value / 4


def observe(config, options, scenes, folder, monkeypatch):
    """All that a run shows of its settings."""
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda call, **_: compiled.append(1) or call)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    # Thresholds are not observed here, and choosing them takes a quarter of the time.
    monkeypatch.setattr("mmrs.engine.records.run_files.calibrated", lambda saved, _: saved)
    where = run_options(work_dir=folder, device="cpu") | {"data.root": str(scenes)}
    runner = Runner.from_cfg(load_config(config, options | where))
    runner.train()
    weights = torch.load(folder / "last.pth")["state_dict"].values()
    loaders = runner.train_dataloader, runner.val_dataloader, runner.test_dataloader
    logger = next(hook for hook in runner.hooks if type(hook).__name__ == "LoggerHook")
    return {
        "weights": hashlib.sha256(b"".join(t.numpy().tobytes() for t in weights)).hexdigest(),
        "found": [(p["bbox"], p["score"]) for p in runner.val_loop.metric.predictions],
        "validated": ["AP" in row for row in runner.history],
        "loaders": [(loader.batch_size, loader.num_workers) for loader in loaders],
        "caches": (runner.loaders.cache.size, runner.train_dataloader.gpu_cache_gb),
        "hooks": [type(hook) for hook in runner.hooks],
        "log": (logger.interval, logger.ignore_last, runner.log_processor.window_size),
        "speed": (compiled, runner.optim_wrapper.optimizer.defaults["fused"]),
        "graphs": "CUDA graphs" in next(folder.glob("*/*.log")).read_text(),
        "cudnn": torch.backends.cudnn.benchmark,
        "test": type(runner.test_loop.metric),
    }


@pytest.fixture(scope="module")
def usual(fixtures, scenes, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmrs.engine.loops.loaders.usable_workers", lambda asked, _: asked)
        runs = [
            observe(fixtures / BASE, QUICK, scenes, tmp_path_factory.mktemp("usual"), patch)
            for _ in range(2)
        ]
        assert runs[0] == runs[1], "or any change would be seen"
        yield runs[0]


@pytest.mark.parametrize("key", [key for key in SETTINGS if key not in FRAME])
def test_it_takes_effect_or_is_refused(
    key, usual, child_config, fixtures, scenes, tmp_path, monkeypatch
):
    change = QUICK | {key: altered(key, SETTINGS[key])}
    outcomes = []
    for config, options in (
        (fixtures / BASE, change),
        (child_config(base=BASE, settings=change), {}),
    ):
        try:
            outcomes.append(load_config(config, options | {"work_dir": "same"}).to_dict())
        except UserError:
            outcomes.append("refused")
    assert outcomes[0] == outcomes[1], "a file and an option are one"
    run = partial(observe, config, {}, scenes, tmp_path / "run", monkeypatch)
    if cause := REFUSALS.get(key, "MadeUp is not in .* registry" * (change[key] == "MadeUp")):
        with pytest.raises(UserError, match=cause), naming_bad_settings():
            run()
    else:
        assert run() != usual
