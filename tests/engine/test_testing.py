import json
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrs.cli import main
from mmrs.datasets.generated import generate_scenes

KEYS = ("AP", "AP50", "AP75", "APs", "precision", "recall")


@pytest.fixture(scope="module")
def words(fixtures, scenes):
    def build(folder, *extra):
        model = (fixtures / "tiny.py", fixtures / "format1" / "last.pth")
        data = () if "--data" in extra else ("--data", scenes)
        common = (*data, "--work-dir", folder, "--device", "cpu")
        return [str(word) for word in ("test", *model, *common, *extra)]

    return build


def read_result(folder, name="metrics"):
    return json.loads((folder / "test" / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def tested(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tested")
    assert main(words(folder, "--out", folder / "out.json", "--show-dir", folder / "shown")) == 0
    assert read_result(folder)["AP50"] > 0.1
    return folder


def test_the_scores_are_those_of_pycocotools_on_the_datasets_own_file(tested, scenes):
    labels = COCO(scenes / "annotations" / "test.json")
    labels.dataset["info"] = {}
    oracle = COCOeval(labels, labels.loadRes(str(tested / "out.json")), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert [read_result(tested)[key] for key in KEYS[:4]] == pytest.approx(
        oracle.stats[:4], abs=1e-6
    )
    assert len(list((tested / "shown").glob("*.jpg"))) == 7


@pytest.mark.parametrize(("ranks", "batch"), [(1, 1), (2, 3), (3, 2)])
def test_ranks_and_batch_size_do_not_change_the_score(ranks, batch, tested, words, spawn, tmp_path):
    assert spawn(words(tmp_path, "--batch", batch), ranks)[0] == [0] * ranks
    for key in KEYS:
        assert read_result(tmp_path)[key] == pytest.approx(read_result(tested)[key], abs=1e-4)


def test_a_rank_may_have_no_image_to_score(words, spawn, tmp_path):
    data = generate_scenes(tmp_path / "data", 1, 1, 1, size=96)
    assert spawn(words(tmp_path, "--data", data), ranks=2)[0] == [0, 0]
    assert read_result(tmp_path)["images"] == 1


@pytest.mark.parametrize("tta", [[], ["--tta"]])
@pytest.mark.parametrize("mode", ["resize", "crop"])
@pytest.mark.slow
def test_a_test_equals_prediction_and_evaluation(mode, tta, fixtures, tmp_path, capsys):
    def printed(*words):
        assert main([str(word) for word in (*words, "--json")]) == 0
        return json.loads(capsys.readouterr().out)

    # The model learned from 120 px images at an input of 96, and these are larger still.
    content = torch.load(fixtures / "format1" / "plus" / "last.pth")
    content["card"]["image_side"] = 120
    torch.save(content, weights := tmp_path / "last.pth")
    data, out = generate_scenes(tmp_path / "data", 1, 1, 2, size=170), tmp_path / "found.json"
    options = ("--mode", mode, *tta)
    tested = printed("test", fixtures / "tiny_plus.py", weights, "--data", data, *options)
    printed("predict", weights, data / "images/test", "--out", out, "--score-thr", 0.001, *options)
    evaluated = printed("eval", data, out)
    assert tested["detections"] == evaluated["detections"]
    assert [tested[key] for key in KEYS] == pytest.approx([evaluated[k] for k in KEYS], abs=1e-4)
    assert tested["AP50"] > 0.1

    folder = tmp_path / ("test_tta" if tta else "test")
    assert list(tmp_path.glob("test*")) == [folder]
    assert json.loads((folder / "metrics.json").read_text())["test"]["tta"] == bool(tta)
    boxes = [each["bbox"] for each in json.loads(out.read_text())["annotations"]]
    scored = [each["bbox"] for each in json.loads((folder / "predictions.json").read_text())]
    assert np.abs(np.array(boxes)[:, None] - scored).max(2).min(1).max() < 0.01


def test_classes_are_matched_by_name(tested, words, scenes, tmp_path, capsys):
    data = shutil.copytree(scenes, tmp_path / "data")

    def edit(change):
        for path in (data / "annotations").iterdir():
            coco = json.loads(path.read_text())
            change(coco)
            path.write_text(json.dumps(coco))

    def reverse_ids(coco):
        for category in coco["categories"]:
            category["id"] = 3 - category["id"]
        for annotation in coco["annotations"]:
            annotation["category_id"] = 3 - annotation["category_id"]
        coco["categories"].reverse()

    edit(reverse_ids)
    assert main(words(tmp_path, "--data", data, "--json")) == 0
    assert json.loads(capsys.readouterr().out)["per_class"] == read_result(tested)["per_class"]
    edit(lambda coco: coco["categories"][0].update(name="submarine"))
    assert main(words(tmp_path, "--data", data)) == 1
    assert "submarine" in capsys.readouterr().err


def test_the_input_size_is_the_checkpoints_unless_given(words, tmp_path):
    config = tmp_path / "larger.py"
    config.write_text(f"_base_ = {words(tmp_path)[1]!r}\nimg_scale = 256\n")
    assert main(["test", str(config), *words(tmp_path)[2:]]) == 0
    assert read_result(tmp_path)["test"]["img_scale"] == 96
    assert main(words(tmp_path, "--imgsz", 64)) == 0
    assert read_result(tmp_path)["test"]["img_scale"] == 64


def test_weights_of_another_model_are_an_error(words, tmp_path, capsys):
    assert main(["test", "yolov5_n_simd", *words(tmp_path)[2:]]) == 1
    assert "do not fit this model" in capsys.readouterr().err


def test_weights_that_fit_another_network_are_an_error_too(words, tmp_path, capsys):
    assert main(words(tmp_path, "--cfg-options", "model.backbone.act_cfg.type=ReLU")) == 1
    assert "model.backbone.act_cfg.type" in capsys.readouterr().err


def test_results_go_beside_the_checkpoint(fixtures, finished, scenes, tmp_path):
    weights = shutil.copy(finished / "best.pth", tmp_path)
    assert main(["test", str(fixtures / "tiny.py"), weights, "--data", str(scenes)]) == 0
    assert read_result(tmp_path)["images"] == 7


def test_testing_leaves_trainings_files_and_the_data_alone(words, finished, scenes, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    labels = scenes / "annotations" / "test.json"
    before = {path: path.read_bytes() for path in (*folder.iterdir(), labels) if path.is_file()}
    assert main(words(folder)) == 0
    assert main(words(scenes)) == 1
    assert not (scenes / "test").exists()
    for target in (folder / "metrics.json", folder / "last.pth", labels):
        assert main(words(folder, "--out", target)) == 1
    assert {path: path.read_bytes() for path in before} == before
