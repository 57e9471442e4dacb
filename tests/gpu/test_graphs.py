"""The graphed training step on the stand-in device, against the eager step."""

import importlib
import json
import re

import numpy as np
import pytest
import torch

from mmrs.datasets.generated import generate_scenes
from mmrs.models.checkpoints import read_checkpoint

pytestmark = pytest.mark.slow

EAGER = "speed.graph=False"
# As in a full run, which sums batches for each optimiser step.
ACCUMULATING = ("optim_wrapper.least_steps=0", "optim_wrapper.ramp=None")
BLOCKS = """
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmyolo.registry import MODELS

@MODELS.register_module()
class Noise(torch.nn.Module):
    def __init__(self, in_channels):
        super().__init__()

    def forward(self, x):
        return torch.nn.functional.dropout(x, 0.2, self.training)

@MODELS.register_module()
class Waiting(Noise):
    def forward(self, x):
        return x * 2 if x.mean() > 0 else x

@HOOKS.register_module()
class Meddling(Hook):
    def __init__(self, change, at):
        self.change, self.at = change, at

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.at:
            exec(self.change, {"model": runner.model, "torch": torch})
"""


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Three batches of four."""
    return generate_scenes(tmp_path_factory.mktemp("graphs") / "few", 12, 1, 0, size=64)


@pytest.fixture(scope="module")
def train(on_standin, fixtures, few):
    def run(folder, *options, config="tiny.py", data=few, epochs=2, flags=(), **machine):
        where = ("--data", data, "--work-dir", folder, "--imgsz", 64, "--epochs", epochs)
        options = ("--cfg-options", "train_cfg.val_interval=9", *options)
        config = fixtures / config if str(config).endswith(".py") else config
        seen = on_standin("train", config, *where, *flags, *options, **machine)
        seen.weights = read_checkpoint(folder / "last.pth").training["weights"]
        history = json.loads((folder / "metrics.json").read_text())["history"]
        seen.losses = [row["loss"] for row in history]
        seen.lines = re.findall("Training without CUDA graphs, since (.*)", seen.printed)
        return seen

    return run


@pytest.fixture(scope="module")
def eager(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("eager"), EAGER)


@pytest.fixture(scope="module")
def own_config(fixtures, tmp_path_factory):
    """Writes a tiny config that has one of the user's blocks, or their hook."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "graph_blocks.py").write_text(BLOCKS)

    def write(block=None, change=None, at=0):
        lines = [f"_base_ = {str(fixtures / 'tiny.py')!r}"]
        lines.append("custom_imports = dict(imports=['graph_blocks'])")
        if block:
            plugin = {"cfg": {"type": block}, "stages": (False, False, True, False)}
            lines.append(f"model = dict(backbone=dict(plugins=[{plugin}]))")
        if change:
            lines.append(f"custom_hooks = [dict(type='Meddling', change={change!r}, at={at})]")
        (path := folder / f"config{len(list(folder.iterdir()))}.py").write_text("\n".join(lines))
        return path

    return write


def assert_same_run(one, other):
    assert one.losses == pytest.approx(other.losses, rel=1e-5)
    assert [
        name for name, t in one.weights.items() if not torch.equal(t, other.weights[name])
    ] == []


@pytest.mark.parametrize(
    "rule",
    [
        "a_capture_runs_nothing",
        "a_replay_keeps_the_hosts_numbers",
        "a_graph_keeps_no_input_alive",
        "graphs_of_one_pool_write_over_each_other",
        "what_is_forbidden_spoils_a_capture_even_if_it_is_caught",
        "only_a_thread_local_capture_lets_another_thread_pin",
        "the_default_stream_cannot_capture",
    ],
)
def test_the_stand_in_keeps_cudas_rules(standin_process, rule):
    standin_process.submit(getattr(importlib.import_module("capture_rules"), rule)).result(600)


def test_the_papers_job_takes_a_few_operators_a_batch_and_ends_with_the_eager_weights(
    train, tmp_path
):
    data = generate_scenes(tmp_path / "data", 28, 1, 0, size=64)
    options = (*ACCUMULATING, "optim_wrapper.nominal_batch=12")
    job = {"config": "mhldet_simd", "data": data, "epochs": 1}
    graphed = train(tmp_path / "graphed", *options, **job)
    eager = train(tmp_path / "eager", *options, EAGER, **job)
    assert {dtype for dtype, _ in graphed.trained_in} == {torch.bfloat16}
    assert "3 steps of 12 images" in graphed.printed and "7 of 7 batches" in graphed.printed
    # The first two are checked, the third makes SGD's momentum, and the last reads the losses.
    launches, syncs = np.transpose(graphed.spans[3:-1])
    assert launches.max() < 40 and not syncs.any()
    assert 1500 < eager.step[0] < 1800 and eager.step[1] == 1
    assert_same_run(graphed, eager)


def test_yolov5s_head_ends_with_the_eager_weights(train, eager, tmp_path):
    graphed = train(tmp_path)
    assert "6 of 6 batches" in graphed.printed and graphed.step[0] < 40
    assert_same_run(graphed, eager)


@pytest.mark.parametrize("boxes", ["upright", "rotated"])
def test_the_anchor_free_head_follows_the_eager_run(train, harbours, tmp_path, boxes):
    """Its padded loss sums in another order, so the two agree to rounding."""
    job = {"config": "tiny_plus.py", "data": harbours, "epochs": 1}
    job["flags"] = ("--boxes", boxes, "--no-amp")
    graphed, eager = train(tmp_path / "graphed", **job), train(tmp_path / "eager", EAGER, **job)
    assert graphed.replays > 4 and not graphed.lines
    assert graphed.losses == pytest.approx(eager.losses, rel=1e-3)


def test_float16_is_replayed_with_its_loss_scale(train, tmp_path):
    graphed = train(tmp_path / "graphed", has_bfloat16=False)
    assert "6 of 6 batches" in graphed.printed
    assert_same_run(graphed, train(tmp_path / "eager", EAGER, has_bfloat16=False))


def test_crowded_batches_take_other_graphs_or_none_and_lose_no_object(train, fixtures, tmp_path):
    data = generate_scenes(tmp_path / "data", 8, 1, 0, size=64)
    labels = json.loads((path := data / "annotations" / "train.json").read_text())
    rng, rows = np.random.default_rng(0), []
    for image, count in enumerate([3, 100, 1, 600, 20, 70, 2, 5], 1):
        boxes = np.hstack([rng.uniform(0, 50, (count, 2)), rng.uniform(6, 14, (count, 2))])
        rows += [{"image_id": image, "category_id": 1, "bbox": box} for box in boxes.tolist()]
    labels["annotations"] = [row | {"id": n} for n, row in enumerate(rows, 1)]
    path.write_text(json.dumps(labels))
    options = ["model.bbox_head.type=BatchedYOLOv7Head", "augmentation.mosaic=0"]
    options += [*ACCUMULATING, "optim_wrapper.nominal_batch=3"]
    job = {"data": data, "epochs": 1, "flags": ("--batch", 2)}
    graphed = train(tmp_path / "graphed", *options, **job)
    assert "3 of 4 batches" in graphed.printed
    assert_same_run(graphed, train(tmp_path / "eager", *options, EAGER, **job))


def test_a_resumed_run_repeats_an_unbroken_one_with_its_random_draws(train, own_config, tmp_path):
    stop = "import os; assert not os.path.exists(%r)" % str(tmp_path / "cut")  # noqa: UP031
    job = {"config": own_config("Noise", stop, at=4), "epochs": 2}
    unbroken = train(tmp_path / "unbroken", "speed.graph=True", **job)
    assert "6 of 6 batches" in unbroken.printed
    (tmp_path / "cut").touch()
    with pytest.raises(AssertionError):
        train(tmp_path / "resumed", "speed.graph=True", **job)
    (tmp_path / "cut").unlink()
    resumed = train(tmp_path / "resumed", "speed.graph=True", **job, flags=["--resume"])
    assert "3 of 3 batches" in resumed.printed
    assert_same_run(resumed, unbroken)
    by_default = train(tmp_path / "by_default", **job)
    assert by_default.lines[0].startswith("Noise runs code of your own") and not by_default.captured
    assert_same_run(by_default, unbroken)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("gradients_are_not_added", "a replay is wrong"),
        ("statistics_are_not_updated", "a replay is wrong: its statistics"),
        ("labels_are_not_refilled", "a replay is wrong: its losses"),
        ("capture_fails", "the capture failed"),
        ("memory_is_short", "a graph needs as much GPU memory again"),
    ],
)
def test_a_graph_that_goes_wrong_costs_one_line_and_nothing_else(
    train, eager, tmp_path, fault, reason
):
    seen = train(tmp_path, fault=fault)
    (line,) = seen.lines
    assert line.startswith(reason) and "were replayed" not in seen.printed
    assert_same_run(seen, eager)


def test_what_two_eager_passes_differ_by_is_allowed(train, tmp_path):
    seen = train(tmp_path, epochs=1, flags=["--no-amp"], fault="kernels_are_noisy")
    assert "3 of 3 batches" in seen.printed


def test_a_block_that_waits_is_found_before_a_capture_begins(train, own_config, tmp_path):
    seen = train(tmp_path, "speed.graph=True", config=own_config("Waiting"), epochs=1)
    assert "synchronizing" in seen.lines[0] and not seen.captured


@pytest.mark.parametrize(
    ("change", "at", "reason"),
    [
        ("model.backbone.requires_grad_(False); model.bbox_head.obj_weight = 9.0", 3, None),
        ("model.zero_grad()", 4, None),
        ("model.bbox_head.obj_weight = 9.0", 4, "the model was changed in the middle of an epoch"),
        ("model.neck.register_forward_pre_hook(lambda _, x: ([2 * y for y in x[0]],))", 3, "hook"),
    ],
)
def test_what_a_hook_does_to_the_model_takes_effect(
    train, own_config, tmp_path, change, at, reason
):
    config = own_config(change=change, at=at)
    options = (*ACCUMULATING, "optim_wrapper.nominal_batch=8")
    graphed = train(tmp_path / "graphed", *options, config=config)
    assert reason in graphed.lines[0] if reason else "6 of 6 batches" in graphed.printed
    assert_same_run(graphed, train(tmp_path / "eager", *options, EAGER, config=config))
