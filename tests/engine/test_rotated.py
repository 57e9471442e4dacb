"""From labels with corners to a model that finds them, with no flag."""

import json
import shutil

import pytest

import mmrs
from mmrs.cli import main
from mmrs.datasets import read_dataset
from mmrs.datasets.rotation import rotated
from mmrs.models.checkpoints import read_checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("brief_ending")]


def test_every_command_follows_rotated_labels(harbours, tmp_path, monkeypatch, capsys):
    def run(*words):
        capsys.readouterr()
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    trained = mmrs.train(data=harbours, epochs=14, imgsz=96)
    assert read_checkpoint(trained.last).card.boxes == "rotated"
    scores = run(
        "test", trained.last, "--data", harbours, "--out", "found.json", "--show-dir", "shown"
    )
    assert scores["boxes"] == "rotated" and scores["AP50"] > 0.6  # an envelope's IoU is about 0.35
    assert run("eval", harbours, "found.json")["AP"] == scores["AP"]
    dota = run("test", trained.last, "--data", harbours, "--protocol", "dota")
    assert dota["protocol"] == "dota" and dota["AP50"] > 0.6

    image = harbours / "val/images/val0.png"
    ours, exported = (
        mmrs.Detector(model, exact=True)(image) for model in (trained.best, trained.exported.path)
    )
    assert len(ours) and ours.objects.boxes.paired_overlap(exported.objects.boxes).min() > 0.99

    upright = mmrs.train(
        data=harbours, epochs=1, weights=trained.last, boxes="upright", work_dir="up", export=False
    )
    assert upright.scores["boxes"] == read_checkpoint(upright.last).card.boxes == "upright"


def test_what_cannot_rotate_is_refused(harbours, scenes, tmp_path, capsys):
    for config, data, cause in (
        ("mhldet_simd", harbours, "has only upright boxes"),
        ("mhldet_plus_simd", scenes, "are all upright"),
    ):
        words = ["train", config, "--data", data, "--boxes", "rotated", "--work-dir", tmp_path]
        assert main(list(map(str, words))) == 1
        assert cause in capsys.readouterr().err


def test_a_suite_scores_rotated_boxes_under_its_configs_protocol(fixtures, harbours, tmp_path):
    settings = 'boxes = "rotated"\nval_evaluator = test_evaluator = dict(protocol="dota")'
    (tmp_path / "turned.py").write_text(f"_base_ = {str(fixtures / 'tiny_plus.py')!r}\n{settings}")
    suite = {"columns": ["AP50"], "rows": ["turned.py"], "compare": ["turned"]}
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    words = ["benchmark", tmp_path / "suite.yaml", "--data", harbours, "--work-dir", tmp_path]
    assert main([*map(str, words), "--epochs", "1"]) == 0
    scores = json.loads(next(tmp_path.rglob("test/metrics.json")).read_text())
    assert (scores["boxes"], scores["protocol"]) == ("rotated", "dota")


def test_a_corner_outside_the_image_keeps_its_object(harbours, tmp_path):
    root = shutil.copytree(harbours, tmp_path / "data")
    (root / "train/labelTxt/train0.txt").write_text("-9 10 20 -19 27 -12 -2 17 ship 0")
    record = read_dataset(root).mapped(rotated).records("train")[0]
    assert record.objects.boxes.values.tolist() == [[-9, 10, 20, -19, 27, -12, -2, 17]]
