"""What the release with format 1 stored still opens, resumes and predicts."""

import json
import shutil

import numpy as np
import pytest

from mmrs.cli import main


@pytest.fixture
def stored(fixtures, tmp_path):
    return shutil.copytree(fixtures / "format1" / "plus", tmp_path / "run")


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("model", ["last.pth", "model.onnx"])
def test_a_model_finds_what_it_found(stored, generated, model, tmp_path):
    words = ["predict", stored / model, generated / "images" / "test", "--out", tmp_path / "a.json"]
    assert main([str(word) for word in words]) == 0
    now, then = (
        [
            [*each["bbox"], each["score"], each["category_id"]]
            for each in read_json(path)["annotations"]
        ]
        for path in (tmp_path / "a.json", stored / "found.json")
    )
    np.testing.assert_allclose(now, then, atol=2e-3)


def test_a_finished_run_is_not_extended(stored, generated, fixtures):
    before = read_json(stored / "metrics.json")
    words = ["train", fixtures / "tiny_plus.py", "--data", generated, "--work-dir", stored]
    assert main([str(word) for word in (*words, "--resume")]) == 0
    assert read_json(stored / "metrics.json")["history"] == before["history"]


@pytest.mark.slow
def test_a_run_resumes(stored, generated, fixtures):
    before = read_json(stored / "metrics.json")
    words = ["train", fixtures / "tiny_plus.py", "--data", generated, "--work-dir", stored]
    assert main([str(word) for word in (*words, "--resume", "--epochs", 15)]) == 0
    after = read_json(stored / "metrics.json")
    assert after["history"][:14] == before["history"]
    assert after["run"]["changes"] == ["after epoch 14, train_cfg.max_epochs was 14 and is now 15"]
    assert after["last"]["AP"] == pytest.approx(before["last"]["AP"], abs=0.1)


def test_a_benchmark_takes_the_run_for_its_own(stored, generated, fixtures, tmp_path, capsys):
    shutil.copytree(stored, tmp_path / "tiny_plus" / "seed0")
    row = {"name": "Tiny", "config": str(fixtures / "tiny_plus.py")}
    suite = tmp_path / "suite.yaml"
    suite.write_text(json.dumps({"title": "One row", "columns": ["AP50"], "rows": [row]}))
    words = ["benchmark", suite, "--data", generated, "--work-dir", tmp_path, "--epochs", 14]
    assert main([str(word) for word in (*words, "--dry-run", "--json")]) == 0
    assert [step["action"] for step in json.loads(capsys.readouterr().out)] == ["test"]
