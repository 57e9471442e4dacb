"""What the release with format 3 stored still opens, resumes, predicts and counts."""

import json
import shutil

import numpy as np
import pytest

import mmrs
from mmrs.cli import main

pytestmark = pytest.mark.usefixtures("brief_ending")


@pytest.fixture
def stored(fixtures, tmp_path):
    return shutil.copytree(fixtures / "format3", tmp_path / "stored")


def run(*words):
    assert main([str(word) for word in words]) == 0


def read_json(path):
    return json.loads(path.read_text())


def assert_it_ends_as_it_would_have(config, data, folder):
    run("train", config, "--data", data, "--work-dir", folder, "--resume")
    now, then = (read_json(folder / name) for name in ("metrics.json", "unbroken_metrics.json"))
    assert now["run"]["changes"] == []
    assert now["run"]["config_fingerprint"] == then["run"]["config_fingerprint"]
    assert now["run"]["data"]["fingerprint"] == then["run"]["data"]["fingerprint"]
    assert len(now["history"]) == 3
    # Another processor rounds otherwise, which an epoch magnifies to some 4e-4.
    assert now["history"][-1]["loss"] == pytest.approx(then["history"][-1]["loss"], rel=4e-3)


def test_a_stopped_run_ends_as_it_would_have(stored, generated, fixtures):
    assert_it_ends_as_it_would_have(fixtures / "tiny.py", generated, stored / "stopped")


@pytest.mark.parametrize("kind", ["checked", "corrected"])
def test_a_run_that_began_on_a_layer_ends_as_it_would_have(stored, fixtures, kind):
    folder = stored / kind
    assert_it_ends_as_it_would_have(fixtures / "tiny.py", folder / "layer", folder / "run")


def test_an_exported_model_finds_what_it_found(stored, generated, tmp_path):
    model, images = stored / "exported" / "model.onnx", generated / "images" / "test"
    run("predict", model, images, "--exact", "--out", tmp_path / "now.json")
    now, then = (
        [[*row["bbox"], row["score"], row["category_id"]] for row in read_json(path)["annotations"]]
        for path in (tmp_path / "now.json", model.with_name("found.json"))
    )
    np.testing.assert_allclose(now, then, atol=1e-2)


def test_checked_plots_give_the_total_that_they_gave(stored):
    now = mmrs.count(stored / "checked" / "layer" / "cars.gpkg")
    then = read_json(stored / "checked" / "count.json")
    for counts in (now, then):  # a forecast, and no part of the total
        assert counts["classes"]["car"].pop("more_plots") > 0
    assert now["classes"] == then["classes"] and now["plots"].items() >= then["plots"].items()


@pytest.mark.parametrize("kind", ["checked", "corrected"])
def test_a_layer_gives_the_labels_that_it_gave(stored, kind):
    data, then = (
        mmrs.read_dataset(stored / kind / "layer"),
        read_json(stored / kind / "labels.json"),
    )
    assert list(data.classes) == then["classes"]
    for split, expected in then["splits"].items():
        assert [record.name for record in data.splits[split]] == [row["name"] for row in expected]
        for record, row in zip(data.splits[split], expected, strict=True):
            boxes = np.reshape(row["boxes"], (-1, 4))
            np.testing.assert_allclose(record.counted.boxes.values, boxes, atol=1e-3)


def test_a_layer_with_no_tick_lists_the_images_that_seem_corrected(stored):
    notes = mmrs.read_dataset(stored / "corrected" / "layer").notes
    assert any("seem corrected" in note and ".tif" in note for note in notes)
