"""A suite's life, on generated scenes: a row fails, resumes, is reused, and goes stale."""

import contextlib
import io
import json
import shutil
from types import SimpleNamespace

import pytest

from mmrs.cli import main
from mmrs.datasets.generated import generate_scenes

pytestmark = pytest.mark.slow

HOOK = """
from pathlib import Path
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class PowerCutHook(Hook):
    def before_train_epoch(self, runner):
        if runner.epoch == 1 and Path(__file__).with_name("power_cut").exists():
            raise RuntimeError("power cut")
"""
FRAGILE = """
_base_ = "mmrs::baselines/yolov5_n_simd.py"
custom_imports = dict(imports=["mmrs", "power_cut_hook"])
custom_hooks = [dict(type="PowerCutHook")]
"""
SUITE = """
full_data: {name: SIMD, format: simd, train: 4000, test: 1000}
columns: [AP50, params]
rows:
  - {name: fragile, config: fragile.py, baseline: steady}
  - {name: steady, config: yolov5_n_simd, published: {AP50: 75.7}}
  - {name: quoted, published: {AP50: 83.0}}
"""


def benchmark(root, *flags):
    printed = io.StringIO()
    arguments = ["--data", root / "scenes", "--work-dir", root / "work", "--device", "cpu"]
    arguments += ["--imgsz", 64, "--epochs", 2, "--json", *flags]
    with contextlib.redirect_stdout(printed):
        status = main(["benchmark", str(root / "suite.yaml"), *map(str, arguments)])
    return status, json.loads(printed.getvalue())


def actions(root, *flags):
    return [step["action"] for step in benchmark(root, "--dry-run", "--no-speed", *flags)[1]]


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    root = tmp_path_factory.mktemp("benchmark")
    generate_scenes(root / "scenes", train=4, val=1, test=2, size=64)
    texts = {"power_cut_hook.py": HOOK, "fragile.py": FRAGILE, "suite.yaml": SUITE, "power_cut": ""}
    for name, text in texts.items():
        (root / name).write_text(text)
    story = SimpleNamespace(root=root, steady=root / "work/yolov5_n_simd/seed0")
    story.first_plan, story.dry_run_wrote = actions(root), (root / "work").exists()
    story.interrupted = benchmark(root)
    story.second_plan, story.steady_files = actions(root), files(story.steady)
    (root / "power_cut").unlink()
    story.finished = benchmark(root)
    return story


def test_a_dry_run_plans_and_writes_nothing(story):
    assert (story.first_plan, story.dry_run_wrote) == (["train", "train"], False)


def test_a_failed_row_stays_empty_and_the_others_go_on(story):
    status, [report] = story.interrupted
    fragile, steady, quoted = report["rows"]
    assert status == 1
    assert "RuntimeError: power cut" in fragile["problems"][0]
    assert (list(fragile["measured"]), fragile["run"], fragile["gain"]) == (
        ["params"],
        "not measured",
        {},
    )
    assert set(steady["measured"]) == {"AP50", "params"}
    assert (quoted["measured"], quoted["published"]) == ({}, {"AP50": "83.0"})


def test_the_same_command_resumes_one_row_and_reuses_the_other(story):
    status, [report] = story.finished
    assert (story.second_plan, status) == (["resume", "reuse"], 0)
    assert "Resuming after epoch 1" in (story.root / "work/fragile/seed0.log").read_text()
    assert files(story.steady) == story.steady_files
    fragile, steady, _ = report["rows"]
    # Each run names a layer in its own folder, if it happens to doubt the labels.
    ours, theirs = (
        row["runs"][0]["scores"] | {"unlabelled_layer": ""} for row in (fragile, steady)
    )
    assert ours == theirs
    assert fragile["gain"]["AP50"] == {"mean": 0, "low": 0, "high": 0}


def test_a_result_says_how_it_was_made(story):
    steady = story.finished[1][0]["rows"][1]
    assert steady["run"] == (
        "scenes, 4/2 images (not SIMD); 3 classes; 64 px (not 1024); 2 of 300 epochs (shortened); "
        "4 images a step (not 64); seed 0"
    )
    run = steady["runs"][0]["run"]
    assert (run["config"], run["seed"], run["epoch"]) == ("yolov5_n_simd", 0, 2)
    assert all([run["data"]["fingerprint"], run["versions"]["torch"], run["hardware"]["device"]])


def test_changed_settings_or_data_make_a_run_stale(story, tmp_path):
    assert actions(story.root, "--seeds", "0,1") == ["reuse", "train"] * 2
    assert actions(story.root, "--cfg-options", "train_dataloader.num_workers=1") == ["reuse"] * 2
    assert actions(story.root, "--cfg-options", "augmentation.flip=0") == ["skip"] * 2
    moved = shutil.copytree(story.root / "scenes", tmp_path / "moved")
    assert actions(story.root, "--data", f"simd={moved}") == ["reuse"] * 2
    other = generate_scenes(tmp_path / "other", train=4, val=1, test=2, size=64, seed=1)
    assert actions(story.root, "--data", f"simd={other}") == ["skip"] * 2


def test_figures_are_drawn_and_a_stale_run_is_neither_scored_nor_replaced(story, tmp_path):
    work = shutil.copytree(story.root / "work", tmp_path / "work")
    figures = {"tradeoff", "training", "pr", "detections", "heat_maps", "confusion-fragile"}
    assert figures <= {path.stem for path in work.glob("tables/suite/*.png")}
    before = files(work / "fragile")
    status, [report] = benchmark(story.root, "--work-dir", work, "--epochs", 3)
    assert status == 1
    assert "train_cfg.max_epochs was 2, not 3" in report["rows"][0]["problems"][0]
    assert not any("AP50" in row["measured"] for row in report["rows"])
    assert files(work / "fragile") == before
    assert not list(work.glob("tables/suite/*.png"))


def test_a_row_with_no_result_has_the_costs_of_the_network_for_its_data(story, tmp_path):
    work = shutil.copytree(story.root / "work", tmp_path / "work")
    trained, stale = (
        benchmark(story.root, "--work-dir", work, *flags)[1][0]["rows"]
        for flags in ([], ["--epochs", 3])
    )
    for before, after in zip(trained[:2], stale[:2], strict=True):
        assert before["runs"] and not after["runs"]
        assert after["measured"]["params"] == before["measured"]["params"]


def test_a_result_goes_with_its_weights(story, tmp_path):
    work = shutil.copytree(story.root / "work", tmp_path / "work")
    (work / "fragile/seed0/last.pth").unlink()
    shutil.copy(story.steady / "best.pth", work / "yolov5_n_simd/seed0/last.pth")
    assert actions(story.root, "--work-dir", work) == ["reuse", "test"]


def test_no_train_needs_no_data_and_gives_mhldets_first_table(tmp_path, capsys):
    (tmp_path / "speed.yaml").write_text("rows: [yolov5_n_simd]")
    suites = ["mhldet-table1", str(tmp_path / "speed.yaml")]
    flags = ["--no-train", "--imgsz", "64", "--work-dir", str(tmp_path), "--json"]
    assert main(["benchmark", *suites, *flags]) == 0
    layers, speed = json.loads(capsys.readouterr().out)
    for row in layers["rows"]:
        assert row["measured"]["parameters"] == int(row["published"]["parameters"])
        if "output" in row["published"] and not row["notes"]:
            assert row["measured"]["output"] == row["published"]["output"]
    assert set(speed["rows"][0]["measured"]) == {"params", "gflops", "fps"}
    assert "fp32; batch 1; 64 px" in (tmp_path / "tables/speed-no-train/table.md").read_text()


def test_an_edit_to_the_users_own_code_makes_its_run_stale(story, monkeypatch, capsys):
    code = story.root / "power_cut_hook.py"
    try:
        code.write_text(HOOK + "# A remark.\nclass Unused: pass\n")
        assert actions(story.root) == ["reuse", "reuse"]
        code.write_text(HOOK.replace("runner.epoch == 1", "runner.epoch == 2"))
        fragile, steady = benchmark(story.root, "--dry-run", "--no-speed")[1]
        assert (fragile["action"], steady["action"]) == ("skip", "reuse")
        assert "the code of power_cut_hook.PowerCutHook has changed" in fragile["problem"]
        where = ("--data", story.root / "scenes", "--work-dir", story.root / "work/fragile/seed0")
        words = ("train", story.root / "fragile.py", *where, "--resume", "--epochs", 3)
        assert main([str(word) for word in words]) == 1
        assert "PowerCutHook has changed" in capsys.readouterr().err
    finally:
        code.write_text(HOOK)
    monkeypatch.setattr("mmrs.__version__", "99.0")
    assert actions(story.root) == ["reuse", "reuse"]
