"""The papers' recipes against the schedules of the official YOLOv5 and YOLOv7 code."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmrs.cli import main
from mmrs.engine.loops import precise_bn
from mmrs.engine.optim import accumulation
from mmrs.engine.optim.accumulation import Accumulation
from mmrs.engine.optim.ema import ModelEma
from mmrs.engine.optim.schedule import ScheduleHook
from mmrs.models.checkpoints import read_checkpoint
from mmrs.settings import load_config

TRAINING_IMAGES = {"simd": 4000, "ucas_aod": 1057, "aitod": 14018}


def planned(name, images, options=None):
    """A config's wrapper and schedule, around a network of one weight."""
    cfg = load_config(name, options)
    batch, network = cfg.train_dataloader.batch_size, nn.Conv2d(1, 1, 1, bias=False)
    wrapper = build_optim_wrapper(network, {**cfg.optim_wrapper, "total_batch": batch})
    hook = ScheduleHook(
        **{k: v for k, v in cfg.default_hooks.param_scheduler.items() if k != "type"}
    )
    length = math.ceil(images / batch), cfg.train_cfg.max_epochs
    wrapper.plan(*length, hook.warmup_length(*length))
    return cfg, network, wrapper, hook


def test_mhldet_on_simd_has_the_official_codes_figures():
    cfg, clock, wrapper, hook = planned("mhldet_simd", 4000)
    due = wrapper.accumulation.is_due
    assert (due.sum(), due.ravel()[:3001].sum()) == (19133, 571)

    runner = SimpleNamespace(optim_wrapper=wrapper, max_epochs=300)
    hook.before_train(runner)
    (group,), decay = wrapper.optimizer.param_groups, 0
    average = ModelEma(clock, **cfg.train_cfg.ema)
    for runner.epoch, index in np.argwhere(due).tolist():
        hook.before_train_iter(runner, index)
        decay += group["lr"] * group["weight_decay"] / (1 - group["momentum"])
        clock.weight.data.fill_(runner.epoch + index / 1000)
        average.update()
    assert decay == pytest.approx(0.75, abs=0.005)
    with average.applied():
        assert 300 - clock.weight.item() == pytest.approx(46, abs=0.5)


@pytest.mark.parametrize(
    ("name", "warmup", "clip"),
    [
        ("mhldet_simd", 3000, None),
        ("mhldet_p5_simd", 3000, None),
        ("mhldet_ucas_aod", 1000, None),
        ("yolov7_tiny_ucas_aod", 1000, None),
        ("yolov6_n_ucas_aod", 1000, None),
        ("yolov5_n_ucas_aod", 795, 10),
        ("scm_yolo_aitod", 2631, 10),
        ("yolov8_s_aitod", 2631, 10),
        ("yolov10_s_simd", 3000, 10),
        ("spd_yolo_aitod", 2631, None),
    ],
)
def test_on_its_full_dataset_a_config_accumulates_to_64(name, warmup, clip):
    images = next(count for key, count in TRAINING_IMAGES.items() if name.endswith(key))
    _, _, wrapper, _ = planned(name, images)
    assert set(wrapper.summary) == {"steps", "images_per_step"}
    assert (wrapper.summary["images_per_step"], wrapper.accumulation.warmup) == (64, warmup)
    assert wrapper.optimizer.param_groups[0]["weight_decay"] == 5e-4
    assert (wrapper.clip_grad_kwargs or {}).get("max_norm") == clip


def test_the_two_ramps_on_a_run_worked_by_hand():
    # The batches wanted in a step are 1, 1, 2, 2, 3, 3 and then 4.
    for ramp, steps in (("yolov5", [0, 1, 3, 7, 11]), ("yolov7", [0, 1, 2, 8, 12])):
        plan = Accumulation(7, 2, target=4, ramp=ramp, warmup=6.5)
        assert np.flatnonzero(plan.is_due).tolist() == steps


@settings(max_examples=30)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from(["yolov5", "yolov7", None]))
def test_a_short_run_accumulates_as_much_as_leaves_it_enough_steps(batches, epochs, ramp):
    nominal = Accumulation(batches, epochs, 16, ramp, warmup=batches * min(3, epochs // 3))
    chosen = nominal.with_at_least(4000)
    assert chosen.steps >= min(4000, batches * epochs)
    if chosen != nominal:
        more = Accumulation(batches, epochs, chosen.batches_per_step + 1, ramp, nominal.warmup)
        assert more.steps < 4000


def test_an_image_brings_the_same_decay_to_a_short_run():
    _, _, wrapper, _ = planned("mhldet_simd", 449)
    assert (wrapper.summary["images_per_step"], wrapper.summary["reduced_from"]) == (32, 64)
    assert wrapper.optimizer.param_groups[0]["weight_decay"] == pytest.approx(5e-4 * 32 / 64)


def test_an_epochs_leftover_gradient_is_dropped():
    options = {"optim_wrapper.least_steps": 0, "default_hooks.param_scheduler.warmup_epochs": 0}
    _, network, wrapper, _ = planned("yolov5_s_simd", 4 * 20, options)
    for epoch, count in ((0, 20), (1, 2)):
        for index in range(count):
            wrapper.start_batch(epoch, index)
            wrapper.update_params(network.weight.sum())
    assert network.weight.grad.item() == 2


def test_a_short_run_says_that_it_accumulates_less(finished):
    plan = json.loads((finished / "metrics.json").read_text())["run"]["optimizer"]
    assert plan == {"steps": 9, "images_per_step": 4, "reduced_from": 64}
    log = next(finished.glob("*/*.log")).read_text()
    assert "9 steps of 4 images. With the recipe's 64 images, this run would have too few" in log


def test_a_long_run_saves_the_averaged_statistics(train_words, tmp_path, monkeypatch):
    monkeypatch.setattr(accumulation, "LONG_RUN_STEPS", 9)
    name, seen, update = "backbone.stem.bn.running_var", [], ModelEma.update

    def noting(average):
        seen.append(average._places[name][0].running_var.clone())
        update(average)

    monkeypatch.setattr(ModelEma, "update", noting)
    halves = ("train_cfg.ema.momentum=0.5", "train_cfg.ema.ramp_steps=0")
    assert main(train_words(tmp_path, "--cfg-options", *halves)) == 0
    expected = seen[0] / 2**8 + sum(seen[step] / 2 ** (9 - step) for step in range(1, 9))
    torch.testing.assert_close(read_checkpoint(tmp_path / "last.pth").state_dict[name], expected)


@pytest.mark.slow
def test_a_long_run_that_recomputes_them_ends_on_many_batches(train_words, tmp_path, monkeypatch):
    monkeypatch.setattr(accumulation, "LONG_RUN_STEPS", 9)
    monkeypatch.setattr(precise_bn, "_FINAL_SHARE_OF_RUN", 0.8)
    replayed, fresh = [], precise_bn.fresh_statistics

    def noting(detector, batches, casting):
        replayed.append(list(batches))
        return fresh(detector, replayed[-1], casting)

    monkeypatch.setattr(precise_bn, "fresh_statistics", noting)
    assert main(train_words(tmp_path, "--cfg-options", "train_cfg.batch_norm=recomputed")) == 0
    assert [len(batches) for batches in replayed] == [3, 3, 7]
    torch.testing.assert_close(replayed[2][3:], [*replayed[1], replayed[0][0]])
