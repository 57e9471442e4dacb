"""The optimiser, the schedule and the weight average."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.optim import build_optim_wrapper
from mmyolo.models.layers import ExpMomentumEMA
from torch import nn

from mmrs.engine.optim.accumulation import Accumulation
from mmrs.engine.optim.ema import ModelEma
from mmrs.engine.optim.schedule import ScheduleHook
from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings


def wrapper_for(model, fused=False, **options):
    cfg = load_config("mhldet_simd").optim_wrapper
    cfg.optimizer.fused = fused
    return build_optim_wrapper(model, {**cfg, **options})


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Conv2d(3, 2, 1))


@pytest.mark.parametrize("name", ["mhldet_simd", "scm_yolo_aitod"])
def test_every_tensor_is_in_one_group_and_only_kernels_decay(name):
    model = build_detector(model_settings(load_config(name)))
    groups = wrapper_for(model).optimizer.param_groups
    assert sorted(id(p) for g in groups for p in g["params"]) == sorted(map(id, model.parameters()))
    kernels = {id(m.weight) for m in model.modules() if isinstance(m, nn.Conv1d | nn.Conv2d)}
    assert {id(p) for g in groups if g["weight_decay"] for p in g["params"]} == kernels
    assert groups[0]["weight_decay"] == 5e-4


def test_accumulated_batches_equal_one_large_batch_and_an_epoch_flushes_its_rest():
    accumulating, plain = small_network().eval(), small_network().eval()
    images = torch.randn(6, 2, 4, 4)
    wrapper = wrapper_for(accumulating, nominal_batch=4, total_batch=2, ramp=None, least_steps=0)
    wrapper.plan(batches=3, epochs=1)
    for index, batch in enumerate(images.split(2)):
        wrapper.start_batch(0, index)
        wrapper.update_params(accumulating(batch).square().sum())
    wrapper = wrapper_for(plain, total_batch=4)
    for batch in images.split(4):
        wrapper.update_params(plain(batch).square().sum())
    torch.testing.assert_close(accumulating.state_dict(), plain.state_dict())


def test_the_fused_step_in_channels_last_equals_the_plain_one():
    fast, plain = small_network().to(memory_format=torch.channels_last), small_network()
    images = torch.randn(2, 2, 5, 5)
    for model, fused in ((fast, True), (plain, False)):
        wrapper = wrapper_for(model, fused)
        for _ in range(3):
            wrapper.update_params(model(images).square().mean())
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())


def test_momentum_is_restored_into_another_memory_format():
    images, first = torch.randn(2, 2, 5, 5), small_network()
    wrapper = wrapper_for(first, fused=True)
    wrapper.update_params(first(images).square().mean())
    second = copy.deepcopy(first).to(memory_format=torch.channels_last)
    restored = wrapper_for(second, fused=True)
    restored.load_state_dict(copy.deepcopy(wrapper.state_dict()))
    for model, stepper in ((first, wrapper), (second, restored)):
        stepper.update_params(model(images).square().mean())
    torch.testing.assert_close(second.state_dict(), first.state_dict())


def test_a_first_step_that_overflows_leaves_no_trace():
    scaled, plain = small_network().eval(), small_network().eval()
    images = torch.randn(2, 2, 5, 5)
    wrapper = wrapper_for(scaled, fused=True, amp_dtype="float16")
    wrapper.update_params(scaled(images).sum() * 1e38)
    wrapper.update_params(scaled(images).square().mean())
    wrapper_for(plain).update_params(plain(images).square().mean())
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict())


def rates(hook, epochs, batches, batches_per_step=1):
    """(epochs, batches, [kernel rate, bias rate, momentum])"""
    groups = [
        {"lr": 0.01, "momentum": 0.937},
        {"lr": 0.01, "momentum": 0.937, "holds_biases": True},
    ]
    wrapper = SimpleNamespace(
        optimizer=SimpleNamespace(param_groups=groups),
        accumulation=Accumulation(batches, epochs, batches_per_step),
    )
    runner = SimpleNamespace(
        optim_wrapper=wrapper, train_dataloader=range(batches), max_epochs=epochs
    )
    hook.before_train(runner)
    rows = []
    for runner.epoch in range(epochs):
        for index in range(batches):
            hook.before_train_iter(runner, index)
            rows.append([groups[0]["lr"], groups[1]["lr"], groups[0]["momentum"]])
    return torch.tensor(rows, dtype=torch.float64).view(epochs, batches, 3)


def test_the_papers_schedule_warms_up_for_three_epochs():
    table = rates(ScheduleHook("cosine", warmup_momentum=0.8, warmup_bias_lr=0.1), 30, 50)

    def cosine(epoch):
        return 0.01 * (0.01 + 0.99 * (1 + math.cos(math.pi * epoch / 30)) / 2)

    assert table[0, 0].tolist() == [0, 0.1, 0.8]
    assert table[1, 25].tolist() == pytest.approx([cosine(1) / 2, (0.1 + cosine(1)) / 2, 0.8685])
    for epoch in (3, 15, 29):
        assert table[epoch, 0].tolist() == pytest.approx([cosine(epoch), cosine(epoch), 0.937])


@settings(max_examples=40)
@given(st.sampled_from(["linear", "cosine"]), st.integers(1, 400), st.integers(1, 9))
def test_the_schedule_fits_a_run_of_any_length(shape, epochs, batches):
    table = rates(ScheduleHook(shape, warmup_momentum=0.8), epochs, batches)
    assert table[..., 0].min() >= 0
    assert 1e-4 <= table[-1, -1, 0] <= 1e-4 + 0.0099 * 1.01 / epochs
    assert table[-1, -1, 2] == pytest.approx(0.937)


def test_warm_up_counts_optimiser_steps():
    accumulated = rates(ScheduleHook(warmup_steps=200), 30, 100, batches_per_step=4)
    assert torch.equal(accumulated[:, ::4], rates(ScheduleHook(warmup_steps=200), 30, 25))


def test_steps_fall_at_their_share_of_the_run():
    table = rates(ScheduleHook("steps", milestones=(24 / 36, 33 / 36), warmup_epochs=0), 12, 1)
    assert table[:, 0, 0].tolist() == pytest.approx([1e-2] * 8 + [1e-3] * 3 + [1e-4])


def test_the_average_equals_mmyolos():
    model = small_network()
    ours = ModelEma(model, momentum=0.01, ramp_steps=3)
    theirs = ExpMomentumEMA(model, momentum=0.01, gamma=3, update_buffers=True)
    wrapper = wrapper_for(model)
    for _ in range(8):
        wrapper.update_params(model(torch.randn(2, 2, 5, 5)).square().sum())
        ours.update()
        theirs.update_parameters(model)
    own = copy.deepcopy(model.state_dict())
    expected = {**theirs.module.state_dict(), "1.num_batches_tracked": torch.tensor(8)}
    with ours.applied():
        torch.testing.assert_close(dict(model.state_dict()), expected)
    torch.testing.assert_close(model.state_dict(), own, rtol=0, atol=0)


@pytest.mark.parametrize("steps", [200, 4000])
def test_a_windowed_average_trails_by_its_share_of_any_run(steps):
    clock = nn.Linear(1, 1, bias=False)
    average = ModelEma(clock, window=0.05)
    for step in range(steps + 1):
        clock.weight.data.fill_(step)
        average.update()
    with average.applied():
        assert 1 - clock.weight.item() / steps == pytest.approx(0.05, abs=0.003)


def test_the_average_follows_tensors_that_are_replaced():
    model = small_network()
    average = ModelEma(model)
    model[0].weight.data = torch.full_like(model[0].weight, 7)
    model[1].running_mean = torch.full((3,), 5.0)
    average.update()
    model[0].weight.data.zero_()
    with average.applied():
        assert model[0].weight.eq(7).all()
        assert model[1].running_mean.eq(5).all()


def test_a_rate_that_falls_at_every_step_decays_within_one_epoch():
    table = rates(ScheduleHook(warmup_epochs=0, final_factor=0, every_step=True), 1, 10)
    first = table.flatten(0, 1).flatten(1)[:, 0]
    assert (first / first[0]).tolist() == pytest.approx([1 - step / 10 for step in range(10)])
