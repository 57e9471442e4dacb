"""The starter model, and the commands that take no config."""

import json
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import mmrs
from mmrs.cli import main
from mmrs.datasets import read_dataset
from mmrs.datasets.scale import CPU, GPU, plan_scale
from mmrs.engine.plan.budget import plan_length
from mmrs.engine.plan.run import plan_run
from mmrs.geometry import Boxes, Objects
from mmrs.models import zoo
from mmrs.models.card_text import describe_thresholds
from mmrs.models.checkpoints import read_checkpoint
from mmrs.settings import run_options

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "terms"), [("overhead", "research use"), ("overhead-open", "Estonian Land Board")]
)
def test_a_starter_is_small_and_states_its_terms_once(name, terms, scenes, tmp_path, capsys):
    assert zoo.located(name).stat().st_size < 10e6
    assert main(["info", name]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    parts = ("vehicle, aircraft, boat", terms, "Sources", "F1", "m a pixel for vehicle")
    assert all(part in printed for part in parts)
    images, out = scenes / "images" / "test", tmp_path / "found.csv"
    assert main(["predict", name, str(images), "--out", str(out), "--device", "cpu"]) == 0
    assert " ".join("".join(capsys.readouterr()).split()).count(terms) == 1


@pytest.mark.parametrize("name", zoo.SHIPPED)
def test_a_starter_counts_real_aircraft_that_it_has_never_seen(name, shared_data):
    folder = shared_data / "scenes" / "airbus"
    record = max(read_dataset(folder).records("train"), key=lambda each: len(each.boxes))
    labelled = record.counted.boxes[record.counted.boxes.suppress(0.8)]
    found = mmrs.Detector(name, image_gsd=0.5, classes=["aircraft"])(record.path)
    assert (labelled.overlap(found.objects.boxes) > 0.3).any(1).mean() > 0.75
    assert len(found) == pytest.approx(len(labelled), rel=0.25)


def test_train_resume_and_test_with_no_config(scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trained = mmrs.train(data=scenes, epochs=4, imgsz=96)
    printed = capsys.readouterr().out
    assert trained.best.resolve() == tmp_path / "work_dirs" / "scenes" / "best.pth"
    assert all(
        part in printed
        for part in ("research use", "overhead-open", "Mode: resize", "Length: 4", "Expected time")
    )

    assert trained.exported.path == trained.best.with_name("model.onnx")
    exported = mmrs.test(trained.exported.path, data=scenes)
    assert exported["AP50"] == pytest.approx(mmrs.test(trained.best)["AP50"], abs=0.05)

    assert main(["train", "--data", str(scenes), "--resume", "--no-export"]) == 0
    assert "descend from the starter" in capsys.readouterr().out
    assert main(["train", "--data", str(scenes), "--resume"]) == 0
    (threshold,) = re.findall(r"threshold (?:is|of) (.*)\.\n", capsys.readouterr().out)
    assert threshold in describe_thresholds(mmrs.Detector(trained.exported.path).card)
    assert main(["test", str(trained.last), "--data", str(scenes), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert "descend from the starter" in scores["notes"][-1]

    scratch = mmrs.train(
        data=scenes, epochs=4, imgsz=96, weights="none", work_dir="scratch", export=False
    )
    assert scratch.exported is None and not scratch.best.with_name("model.onnx").exists()
    assert trained.scores["AP50"] > scratch.scores["AP50"] + 0.2
    assert not any("starter" in note for note in scratch.scores["notes"])
    again = mmrs.train(data=scenes, epochs=1, weights=trained.best, work_dir="again", export=False)
    card = read_checkpoint(again.last).card
    assert (card.started_from, card.img_scale, card.about) == ("overhead", 96, {})


def test_a_test_with_no_config_equals_one_with_it_and_builds_only_network_parts(
    fixtures, scenes, tmp_path, capsys
):
    stored, scores = fixtures / "format1" / "last.pth", []
    common = ["--data", str(scenes), "--work-dir", str(tmp_path), "--json"]
    for config in ([], [str(fixtures / "tiny.py")]):
        assert main(["test", *config, str(stored), *common]) == 0
        scores.append(json.loads(capsys.readouterr().out))
    assert scores[0] == scores[1]
    content = torch.load(stored)
    content["card"]["model"]["neck"] = {"type": "os.mkdir", "path": str(tmp_path / "ran")}
    torch.save(content, tmp_path / "bad.pth")
    assert main(["test", str(tmp_path / "bad.pth"), *common]) == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("budget", [CPU, GPU])
@pytest.mark.parametrize(
    ("image", "side"), [(300, 8), (800, 30), (1000, 200), (4000, 10), (2560, 100), (6000, 150)]
)
def test_the_plan_shows_objects_at_a_size_that_can_be_learned(scenes, budget, image, side):
    data = read_dataset(scenes)
    sides = side * np.linspace(0.7, 1.4, 20)[:, None].repeat(2, 1)
    objects = Objects.of(Boxes.from_xywh(np.hstack([np.zeros((20, 2)), sides])))
    records = [replace(r, width=image, height=image, objects=objects) for r in data.splits["train"]]
    plan = plan_scale(replace(data, splits={"train": records}), budget, {})
    seen = side * plan.get("crop_zoom", plan["img_scale"] / image)
    assert plan["img_scale"] % 32 == 0 and plan["img_scale"] <= budget.largest_input
    assert 10 <= seen <= 64 and seen <= 2.1 * side  # an input is a multiple of 32
    plan = plan_scale(replace(data, splits={"train": records}), budget, {"img_scale": 256})
    assert side * plan.get("crop_zoom", 256 / image) >= 10


def samples_planned(scenes, budget, views, objects, **given):
    data = read_dataset(scenes)
    record = replace(data.splits["train"][0], objects=Objects.of([[0, 0, 9, 9]] * objects))
    plan = plan_length(replace(data, splits={"train": [record]}), range(views), budget, given)
    return views * plan.get("repeats", 1) * plan["train_cfg.max_epochs"], plan


@pytest.mark.parametrize("budget", [CPU, GPU])
def test_a_run_grows_with_its_data_up_to_what_the_device_affords(scenes, budget):
    samples = [samples_planned(scenes, budget, n, 500)[0] for n in (20, 200, 2000, 20_000)]
    assert budget.samples[0] <= samples[0] and samples == sorted(samples)
    assert samples[-1] <= budget.samples[1] + 20_000


def test_fifty_objects_get_a_few_long_epochs_and_one_validation(scenes):
    samples, plan = samples_planned(scenes, CPU, 6, 50)
    assert (
        400 < samples < 600 and plan["train_cfg.val_interval"] == plan["train_cfg.max_epochs"] < 8
    )
    assert samples_planned(scenes, CPU, 6, 50, weights="none")[0] >= 3000
    _, plan = samples_planned(scenes, CPU, 6, 50, **{"train_cfg.max_epochs": 9})
    assert not {"repeats", "train_cfg.patience", "train_cfg.val_interval"} & set(plan)


def test_a_run_stops_once_its_patience_has_brought_no_gain(
    fixtures, scenes, tmp_path, monkeypatch, brief_ending
):
    scores = iter([0, 0, 0, 0, 0.2, 0.1, 0.2, 0.1, 0.1, 0.9])
    monkeypatch.setattr("mmrs.engine.loops.training.headline", lambda _: {"AP": next(scores)})
    options = {"train_cfg.patience": 0.3, "repeats": 2, "train_dataloader.batch_size": 10}
    mmrs.train(fixtures / "tiny.py", data=scenes, epochs=10, work_dir=tmp_path, cfg_options=options)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert len(metrics["history"]) == 8 and metrics["run"]["stopped_early"]
    assert metrics["run"]["optimizer"]["steps"] == 20


def test_a_terminal_gets_a_bar_in_place_of_mmengines_lines(fixtures, scenes, tmp_path):
    ours, theirs = pty.openpty()
    words = ["train", fixtures / "tiny.py", "--data", scenes, "--work-dir", tmp_path, "--epochs", 5]
    command = [sys.executable, "-m", "mmrs", *map(str, words)]
    process, shown = (
        subprocess.Popen(command, stdout=theirs, env={**os.environ, "TERM": "xterm"}),
        b"",
    )
    os.close(theirs)
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:  # it ends with an error
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert b"Epoch 5/5" in shown and b"mmengine" not in shown and b"Epoch(train)" not in shown
    assert "Epoch(train)" in next(tmp_path.glob("*/*.log")).read_text()


@pytest.mark.parametrize(
    "config", ["mhldet_plus_rotated_ssdd", "mhldet_plus_rotated_ucas_aod", "overhead_distilled"]
)
def test_weights_do_not_bring_their_own_datasets_splits_and_mode(config, harbours, tmp_path):
    start = read_checkpoint(zoo.located("overhead"))
    start = replace(start, card=replace(start.card, about={}), run={**start.run, "config": config})
    start.save(tmp_path / "start.pth")
    options = run_options(harbours, work_dir=tmp_path) | {"weights": str(tmp_path / "start.pth")}
    plan = plan_run(None, options)
    cfg, data = plan.cfg, plan.data
    assert (len(data.records("train")), len(data.records("val"))) == (24, 6)
    assert (cfg.data.mode, cfg.model.type) == ("auto", "OneStageDetector")
