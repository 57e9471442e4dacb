"""The CUDA branches of every command, on the stand-in device."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from mmrs.cli import main
from mmrs.datasets.generated import generate_scenes
from mmrs.models.checkpoints import read_checkpoint

pytestmark = pytest.mark.slow

TOOLS = Path(__file__).resolve().parents[2] / "tools"
EXACT = {(torch.float32, False)}


def dtypes(convolutions):
    return {dtype for dtype, _ in convolutions}


def read_json(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def train(on_standin, fixtures, scenes):
    def run(folder, *extra, config="tiny_plus.py", epochs=1, **card):
        places = ("--data", scenes, "--work-dir", folder, "--epochs", epochs)
        return on_standin("train", fixtures / config, *places, *extra, **card)

    return run


@pytest.mark.parametrize(
    ("config", "fused_step"), [("tiny.py", "_fused_sgd_"), ("tiny_plus.py", "_fused_adamw_")]
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_gpu_trains_and_resumes_in_mixed_precision_by_default(
    train, tmp_path, config, fused_step, dtype
):
    card = {"config": config, "has_bfloat16": dtype == torch.bfloat16}
    train(tmp_path, **card)
    state = read_checkpoint(tmp_path / "last.pth").training["optimizer"]
    if state["scaler"]:  # as it would settle over a longer run
        content = torch.load(tmp_path / "last.pth")
        content["training"]["optimizer"]["scaler"]["scale"] = 1.0
        torch.save(content, tmp_path / "last.pth")
    seen = train(tmp_path, "--resume", epochs=2, **card)
    assert "Resuming after epoch 1" in seen.printed
    assert bool(state["scaler"]) == (dtype == torch.float16)
    assert dtypes(seen.trained_in) == {dtype}
    assert seen.scored_in == EXACT
    assert seen.operations[fused_step]
    hardware = read_json(tmp_path / "metrics.json")["run"]["hardware"]
    assert f"torch.{hardware['precision']}" == str(dtype)
    assert "cuda" not in (tmp_path / "config_as_run.py").read_text()


@pytest.mark.parametrize("config", ["tiny.py", "tiny_plus.py"])
def test_with_the_speed_ups_off_it_trains_as_the_cpu_does(train, tmp_path, config):
    off = ("--no-amp", "--cfg-options", "speed.fused_optimizer=False")
    seen = train(tmp_path / "cuda", *off, config=config)
    assert dtypes(seen.trained_in) == {torch.float32}
    assert not any(name.startswith("_fused") for name in seen.operations)
    train(tmp_path / "cpu", "--device", "cpu", "--no-amp", config=config)
    ours, theirs = (read_checkpoint(tmp_path / each / "last.pth") for each in ("cuda", "cpu"))
    losses = [each.training["history"][0]["loss"] for each in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    gaps = [(ours.state_dict[n] - t).abs().flatten() for n, t in theirs.state_dict.items()]
    assert torch.cat(gaps).mean() < 1e-4


def test_the_gpu_cache_renders_on_the_device(train, tmp_path):
    seen = train(tmp_path / "cached", "--cfg-options", "speed.gpu_cache_gb=0.0001")
    assert seen.operations["grid_sampler_2d"] == 3
    train(tmp_path / "plain")
    cached, plain = (read_json(tmp_path / n / "metrics.json") for n in ("cached", "plain"))
    assert cached["history"][0]["loss"] == pytest.approx(plain["history"][0]["loss"], rel=0.05)


def test_a_format_1_run_goes_on_in_the_precision_that_it_began_in(
    on_standin, fixtures, generated, tmp_path
):
    folder = shutil.copytree(fixtures / "format1" / "plus", tmp_path / "run")
    words = ("--data", generated, "--work-dir", folder, "--resume", "--epochs", 15, "--batch", 40)
    seen = on_standin("train", fixtures / "tiny_plus.py", *words)
    assert dtypes(seen.trained_in) == {torch.float32}
    assert read_json(folder / "metrics.json")["last"]["AP50"] > 0.8


@pytest.mark.parametrize(
    ("config", "batch", "most_launches"),
    [("mhldet_plus_simd", 4, 1400), ("mhldet_plus_simd", 16, 1400), ("mhldet_simd", 4, 1365)],
)
def test_an_eager_step_is_lean(on_standin, tmp_path, config, batch, most_launches):
    data = generate_scenes(tmp_path / "data", 5 * batch, 1, 0, size=64)
    words = ("--data", data, "--work-dir", tmp_path / "run", "--imgsz", 64, "--epochs", 1)
    eagerly = ("--no-amp", "--cfg-options", "speed.graph=False")
    launches, syncs = on_standin("train", config, *words, "--batch", batch, *eagerly).step
    assert 800 < launches <= most_launches
    assert syncs <= 1


def test_rotated_boxes_train_in_mixed_precision_with_one_sync(
    on_standin, fixtures, harbours, tmp_path
):
    words = ("--data", harbours, "--work-dir", tmp_path, "--epochs", 1, "--boxes", "rotated")
    words += ("--cfg-options", "speed.graph=False")
    seen = on_standin("train", fixtures / "tiny_plus.py", *words)
    assert dtypes(seen.trained_in) == {torch.bfloat16} and seen.step[1] <= 1
    assert 0 < read_json(tmp_path / "metrics.json")["history"][0]["loss"] < np.inf


@pytest.mark.parametrize(
    "config", ["yolox_s", "yolov8_n", "picodet_m", "tood_r50_scratch", "rtmdet_tiny"]
)
def test_the_other_heads_train_in_mixed_precision(on_standin, tmp_path, config):
    data = generate_scenes(tmp_path / "data", 2, 1, 0, size=64)
    words = ("--data", data, "--work-dir", tmp_path / "run", "--imgsz", 64, "--epochs", 1)
    seen = on_standin("train", f"{config}_simd", *words, "--batch", 2)
    assert torch.bfloat16 in dtypes(seen.trained_in)
    assert 0 < read_json(tmp_path / "run" / "metrics.json")["history"][0]["loss"] < np.inf


def test_a_test_scores_as_the_cpu_does(on_standin, fixtures, scenes, tmp_path):
    model = fixtures / "tiny_plus.py", fixtures / "format1" / "plus" / "last.pth"
    seen = on_standin("test", *model, "--data", scenes, "--work-dir", tmp_path / "cuda")
    assert seen.scored_in == EXACT
    assert main([*map(str, ("test", *model, "--data", scenes, "--work-dir", tmp_path))]) == 0
    ours, theirs = (read_json(f / "test" / "metrics.json") for f in (tmp_path / "cuda", tmp_path))
    assert ours["test"]["hardware"]["device"] == "Stand-in"
    assert ours["AP"] == pytest.approx(theirs["AP"], abs=1e-4)
    assert ours["AP"] > 0.3


@pytest.mark.parametrize("options", [[], ["--cuda-graphs"], ["--half", "--cuda-graphs"]])
def test_prediction_finds_what_the_cpu_does(on_standin, fixtures, tmp_path, options):
    scene = generate_scenes(tmp_path / "data", 1, 0, 0, size=240) / "images"
    words = ("predict", fixtures / "format1" / "plus" / "last.pth", scene, "--mode", "crop")
    seen = on_standin(*words, "--out", tmp_path / "cuda.json", "--batch", 4, *options)
    assert seen.scored_in == ({(torch.float16, False)} if "--half" in options else EXACT)
    assert bool(seen.captured) == ("--cuda-graphs" in options)
    assert main([*map(str, words), "--out", str(tmp_path / "cpu.json")]) == 0
    ours, theirs = (
        np.array([each["bbox"] for each in read_json(tmp_path / name)["annotations"]])
        for name in ("cuda.json", "cpu.json")
    )
    assert len(theirs) > 10
    # Half precision may lift a box over the threshold.
    assert 0 <= len(ours) - len(theirs) <= ("--half" in options)
    assert np.abs(ours[:, None] - theirs).max(2).min(0).mean() < 0.1


def script(environment, *words):
    result = subprocess.run(
        [str(word) for word in words],
        env={**environment, "PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_scripts_take_the_gpu_path(standin_environment, fixtures, scenes, tmp_path):
    words = ("--data", scenes, "--work-dir", tmp_path, "--epochs", 1)
    config = fixtures / "tiny_plus.py"
    printed = script(standin_environment, TOOLS / "dist_train.sh", config, 1, *words)
    assert "3 of 3 batches were replayed" in printed
    hardware = read_json(tmp_path / "metrics.json")["run"]["hardware"]
    assert (hardware["device"], hardware["precision"]) == ("Stand-in", "bfloat16")


def test_a_suites_runs_share_an_idle_gpu_and_score_as_they_do_alone(
    standin_environment, on_standin, fixtures, tmp_path
):
    data = generate_scenes(tmp_path / "data", 15, 1, 2, size=64)
    row = {"name": "Tiny", "config": str(fixtures / "tiny.py")}
    suite = {"title": "One row", "columns": ["AP50", "fps"], "rows": [row]}
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    length = ("--data", data, "--epochs", 1, "--batch", 1, "--imgsz", 64)
    on_a_large_host = (
        "import sys, mmrs.cli, mmrs.suites.sharing as sharing; sharing.usable_cores = lambda: 16; "
        "sharing.ram_budget = lambda _: 2**40; sys.stderr = sys.stdout; sys.exit(mmrs.cli.main())"
    )
    words = ("benchmark", tmp_path / "suite.yaml", "--work-dir", tmp_path, "--seeds", 0, 1)
    printed = script(standin_environment, sys.executable, "-c", on_a_large_host, *words, *length)
    assert "Stand-in" in printed and "4 at a time" in printed
    assert printed.index("[2/2]") < printed.index(": done")
    on_standin(
        "train", fixtures / "tiny.py", *length, "--seed", 1, "--work-dir", tmp_path / "alone"
    )
    shared, alone = (read_checkpoint(tmp_path / f / "last.pth") for f in ("tiny/seed1", "alone"))
    assert shared.run["hardware"]["precision"] == "bfloat16"
    assert all(torch.equal(t, alone.state_dict[name]) for name, t in shared.state_dict.items())


def test_epochs_share_one_stream(train, tmp_path):
    assert train(tmp_path, epochs=3).streams_made <= 1


def test_with_no_config_the_batch_fits_the_card(on_standin, tmp_path):
    data = generate_scenes(tmp_path / "generated", 24, 1, 0, size=96)
    narrow = [f"model.{part}.widen_factor=0.125" for part in ("backbone", "neck")]
    narrow.append("model.bbox_head.head_module.in_channels=[8,8,16,32]")
    words = ["--data", data, "--weights", "none", "--epochs", 1, "--imgsz", 256, "--cfg-options"]
    for memory_gb, batch in ((80, 6), (1.51, 2)):
        folder = tmp_path / str(batch)
        on_standin(
            "train", "--no-export", "--work-dir", folder, *words, *narrow, memory_gb=memory_gb
        )
        assert read_json(folder / "metrics.json")["run"]["batch_size"] == batch
