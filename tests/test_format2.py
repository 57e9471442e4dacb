"""What the release with format 2 stored still opens, resumes and predicts."""

import json
import shutil

import numpy as np
import pyogrio
import pytest

from mmrs.cli import main
from mmrs.datasets import read_dataset
from mmrs.datasets.generated import generate_geotiff
from mmrs.models.checkpoints import read_checkpoint

pytestmark = pytest.mark.usefixtures("brief_ending")


@pytest.fixture
def stored(fixtures, tmp_path):
    return shutil.copytree(fixtures / "format2", tmp_path / "stored")


def run(*words):
    assert main([str(word) for word in words]) == 0


def read_json(path):
    return json.loads(path.read_text())


def detections(path):
    return [
        [*each["bbox"], *np.ravel(each.get("segmentation", [])), each["score"], each["category_id"]]
        for each in read_json(path)["annotations"]
    ]


@pytest.mark.parametrize("model", ["tuned/last.pth", "tuned/model.onnx", "rotated/last.pth"])
def test_a_model_finds_what_it_found(stored, generated, harbours, model, tmp_path):
    images = harbours / "val" / "images" if "rotated" in model else generated / "images" / "test"
    run("predict", stored / model, images, "--out", tmp_path / "now.json")
    then = detections((stored / model).with_name("found.json"))
    np.testing.assert_allclose(detections(tmp_path / "now.json"), then, atol=1e-2)


def test_a_run_from_the_starter_resumes(stored, generated):
    folder = stored / "tuned"
    before = read_json(folder / "metrics.json")
    run("train", "--data", generated, "--work-dir", folder, "--resume", "--epochs", 5)
    after = read_json(folder / "metrics.json")
    assert after["history"][:4] == before["history"]
    assert after["run"]["changes"] == ["after epoch 4, train_cfg.max_epochs was 4 and is now 5"]
    assert after["run"]["hardware"]["precision"] == "float32"
    assert after["last"]["AP"] == pytest.approx(before["last"]["AP"], abs=0.1)
    assert read_checkpoint(folder / "last.pth").card.started_from == "overhead"


def test_a_rotated_run_resumes(stored, harbours, fixtures):
    folder = stored / "rotated"
    before = read_json(folder / "metrics.json")
    where = ("--data", harbours, "--work-dir", folder)
    run("train", fixtures / "tiny_plus.py", *where, "--resume", "--epochs", 41)
    after = read_json(folder / "metrics.json")
    assert after["history"][:40] == before["history"]
    assert after["last"]["boxes"] == "rotated"
    assert after["last"]["AP"] == pytest.approx(before["last"]["AP"], abs=0.1)


def test_a_stopped_yolo_run_ends_as_it_would_have(stored, generated, fixtures):
    folder = stored / "yolo"
    run("train", fixtures / "tiny.py", "--data", generated, "--work-dir", folder, "--resume")
    now, then = (read_json(folder / name) for name in ("metrics.json", "unbroken_metrics.json"))
    assert now["run"]["changes"] == []
    assert now["run"]["config_fingerprint"] == then["run"]["config_fingerprint"]
    # Another processor rounds otherwise, which an epoch magnifies to some 4e-4.
    assert now["history"][-1]["loss"] == pytest.approx(then["history"][-1]["loss"], rel=4e-3)


def test_a_layer_reads_as_labels(stored, tmp_path):
    (folder := tmp_path / "corrected").mkdir()
    generate_geotiff(folder / "scene.tif", 192)
    layer = shutil.copy(stored / "tuned" / "found.gpkg", folder)
    count = pyogrio.read_info(layer, layer="detections")["features"]
    labels = [
        label
        for records in read_dataset(folder).splits.values()
        for record in records
        for label in record.counted.labels
    ]
    assert len(labels) == count == 13


@pytest.mark.slow
def test_a_run_keeps_its_recipe_through_every_resume_and_a_table_says_so(
    stored, generated, fixtures, tmp_path, capsys
):
    folder = shutil.copytree(stored / "yolo", tmp_path / "tiny" / "seed0")
    (suite := tmp_path / "suite.yaml").write_text(f"{{rows: [{fixtures}/tiny.py], columns: [AP]}}")
    run("benchmark", suite, "--data", generated, "--work-dir", tmp_path, "--json")
    assert "an earlier release's recipe" in json.loads(capsys.readouterr().out)[0]["rows"][0]["run"]

    where = ("--data", generated, "--work-dir", folder)
    run("train", fixtures / "tiny.py", *where, "--resume", "--epochs", 4)
    record = read_json(folder / "metrics.json")["run"]
    assert record["changes"] == ["after epoch 3, train_cfg.max_epochs was 3 and is now 4"]
    assert record["settings"]["model.test_cfg.nms.iou_threshold"] == 0.65
    assert record["optimizer"] == {"steps": 160, "images_per_step": 4}
