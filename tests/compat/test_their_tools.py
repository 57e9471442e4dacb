"""mmdet's functions and scripts, and SAHI, on a finished run."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from mmdet.apis import DetInferencer, inference_detector, init_detector
from sahi import AutoDetectionModel
from sahi.predict import get_prediction, get_sliced_prediction

import mmrs
from mmrs.cli import main
from mmrs.datasets import read_dataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(fixtures, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    words = ["train", fixtures / "tiny_plus.py", "--data", scenes, "--work-dir", folder]
    words += ["--cfg-options", "train_cfg.val_interval=15"]
    assert main([str(word) for word in (*words, "--epochs", 30, "--device", "cpu")]) == 0
    return folder


@pytest.fixture(scope="module")
def image(scenes, tmp_path_factory):
    """Neither square nor of the input's size."""
    path = tmp_path_factory.mktemp("image") / "wide.png"
    pixels = cv2.imread(str(read_dataset(scenes).records("train")[0].path))
    cv2.imwrite(str(path), cv2.resize(pixels, (120, 120))[:100])
    return str(path)


@pytest.fixture(scope="module")
def expected(run, image):
    found = mmrs.Detector(run / "last.pth")(image)
    assert len(found)
    return found


def assert_same(boxes, scores, labels, expected):
    np.testing.assert_allclose(np.array(boxes), expected.boxes, atol=1e-3)
    np.testing.assert_allclose(np.array(scores), expected.scores, atol=1e-6)
    assert list(labels) == list(expected.labels)


@pytest.mark.parametrize("config", ["config_as_run.py", "as written"])
def test_inference_detector(config, run, image, expected, fixtures):
    config = run / config if config.endswith(".py") else fixtures / "tiny_plus.py"
    model = init_detector(str(config), str(run / "last.pth"), device="cpu")
    assert model.dataset_meta["classes"] == expected.classes
    for source in (image, cv2.imread(image)):
        found = inference_detector(model, source).pred_instances.numpy()
        assert_same(found.bboxes, found.scores, found.labels, expected)
    model.test_cfg.score_thr = 0.999
    assert not len(inference_detector(model, image).pred_instances)


@pytest.mark.parametrize(
    "nms",
    [{"iou_threshold": 0.01}, {"type": "soft_nms", "method": "gaussian"}, {"class_agnostic": True}],
)
def test_init_detectors_options_take_effect(nms, run, image, fixtures):
    options = {"model.test_cfg.score_thr": 0.002, "model.test_cfg.nms": nms}
    model = init_detector(fixtures / "tiny_plus.py", str(run / "last.pth"), cfg_options=options)
    plain = mmrs.Detector(run / "last.pth", score_thr=0.002)(image)
    found = inference_detector(model, image).pred_instances
    assert found.scores.min() > 0.002
    assert found.scores.tolist() != plain.scores.tolist()


@pytest.mark.parametrize("with_config", [True, False])
def test_the_inferencer_predicts_and_draws(with_config, run, image, expected, tmp_path):
    config = str(run / "config_as_run.py") if with_config else None
    result = DetInferencer(config, str(run / "last.pth"))(image, out_dir=str(tmp_path))
    (found,) = result["predictions"]
    assert_same(found["bboxes"], found["scores"], found["labels"], expected)
    assert cv2.imread(str(tmp_path / "vis/wide.png")).shape == (100, 120, 3)


def test_sahi(run, image, expected):
    model = AutoDetectionModel.from_pretrained(
        "mmdet",
        model_path=str(run / "last.pth"),
        config_path=str(run / "config_as_run.py"),
        confidence_threshold=0,
        device="cpu",
    )
    found = get_prediction(image, model).object_prediction_list
    boxes, scores = [f.bbox.to_xyxy() for f in found], [f.score.value for f in found]
    assert_same(boxes, scores, [f.category.id for f in found], expected)
    assert [f.category.name for f in found] == expected.names.tolist()
    sliced = get_sliced_prediction(image, model, slice_height=96, slice_width=96)
    assert sliced.object_prediction_list


def test_analyze_logs_plots_loss_and_accuracy(run, tmp_path):
    log = next(run.glob("*/vis_data/scalars.json"))
    words = ["tool", "mmdet/analyze_logs", "plot_curve", log, "--keys", "loss", "bbox_mAP_50"]
    command = [
        sys.executable,
        "-m",
        "mmrs",
        *words,
        "--eval-interval",
        15,
        "--out",
        tmp_path / "curve.svg",
    ]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "bbox_mAP_50" in (tmp_path / "curve.svg").read_text()


def test_an_unknown_script_gets_the_list(capsys):
    assert main(["tool", "mmdet/analyse"]) == 1
    assert "analyze_logs" in capsys.readouterr().err
