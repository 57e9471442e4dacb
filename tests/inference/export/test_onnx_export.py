import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from mmrs import export
from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.inference import Detector
from mmrs.inference.backends.folding import fold
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.inference.backends.onnx_runtime import OnnxBackend
from mmrs.inference.backends.pytorch import PixelsToBoxes, TorchBackend
from mmrs.inference.export import onnx_export

pytestmark = pytest.mark.slow

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), dtype=np.uint8)
# One config for each kind of block and head.
EXPORTABLE = [
    *("mhldet_simd", "scm_yolo_lite_aitod", "yolov5_n_simd", "yolov6_n_simd", "yolov8_n_simd"),
    *("yolov10_s_simd", "yolox_s_simd", "picodet_m_simd", "mhldet_plus_simd"),
]


@torch.no_grad()
def plain_outputs(model):
    pixels = torch.from_numpy(IMAGES).permute(0, 3, 1, 2).contiguous()
    return [each.numpy() for each in model.decode(model.data_preprocessor.normalise(pixels))]


@pytest.mark.parametrize("config", EXPORTABLE)
def test_folded_and_exported_models_equal_the_plain_one(make_model, tmp_path, config):
    model, card = make_model(config)
    boxes, scores = plain_outputs(model)
    assert np.abs(scores[0] - scores[1]).max() > 1e-4  # the outputs do depend on the image

    folded = fold(model)
    left = {type(module).__name__ for module in folded.modules()}
    assert not left & {"BatchNorm2d", "ImplicitA", "ImplicitM", "CBCC"}
    file = onnx_export.to_onnx(model, replace(card, mode="crop"), "a")[0]
    assert file.takes_any_size
    (tmp_path / "a.onnx").write_bytes(file.to_bytes())
    backend = OnnxBackend(OnnxFile.read(tmp_path / "a.onnx"))
    for found in (plain_outputs(folded), backend.session.run(None, {"images": IMAGES})):
        np.testing.assert_allclose(found[0], boxes, rtol=1e-4, atol=0.01)
        np.testing.assert_allclose(found[1], scores, atol=5e-5)
    assert (backend.card.classes, backend.card.img_scale) == (("car", "bus"), 64)
    assert np.array_equal(plain_outputs(model)[1], scores)  # the original is left alone


@pytest.fixture(scope="module")
def small(make_model):
    return make_model("yolov5_n_simd")


@pytest.fixture(scope="module")
def exported(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    path.write_bytes(onnx_export.to_onnx(*small, "a")[0].to_bytes())
    return path


def test_an_export_that_disagrees_is_not_kept(fixtures, tmp_path, monkeypatch):
    def fold_wrongly(model):
        folded = fold(model)
        folded.bbox_head.anchors *= 1.01
        return folded

    monkeypatch.setattr(onnx_export, "fold", fold_wrongly)
    with pytest.raises(UserError, match="disagrees with PyTorch"):
        export(fixtures / "format1/last.pth", tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_foreign_and_truncated_files_are_refused(exported, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:5000])
    bare = onnx.load(exported)
    del bare.metadata_props[:]
    onnx.save(bare, tmp_path / "bare.onnx")
    for name, message in (("cut.onnx", "truncated"), ("bare.onnx", "mmrs export")):
        with pytest.raises(UserError, match=message):
            Detector(tmp_path / name)


def docs_example():
    page = (Path(__file__).parents[3] / "docs/export.md").read_text()
    return re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]


def test_the_documented_script_gives_the_detectors_boxes(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(exported.parent)
    Image.fromarray(IMAGES[0, :48]).save("photo.jpg")
    exec(docs_example(), names := {})
    expected = Detector(exported)("photo.jpg")
    assert len(expected) > 0
    found = np.array([box for _, _, box in names["detections"]])
    assert np.abs(expected.boxes[:, None] - found).max(axis=2).min(axis=1).max() < 0.01


def test_half_precision_keeps_decoding_in_full(small):
    half, full = (TorchBackend(*small, "cpu", half)(IMAGES[:1], 0)[0] for half in (True, False))
    assert 0 < abs(half.scores[0] - full.scores[0]) < 0.01
    assert np.abs(half.boxes.values - full.boxes.values[0]).max(axis=1).min() < 0.5


def test_an_mmdet_head_predicts_but_does_not_export(make_model):
    model, card = make_model("fcos_r50_scratch_simd")
    model.test_cfg["score_thr"] = 0.001
    expected = model.detect(PixelsToBoxes(model).normalise(torch.from_numpy(IMAGES[:1])))[0]
    (found,) = TorchBackend(model, card, "cpu")(IMAGES[:1], 0.001)
    boxes, scores = found.boxes.values, found.scores
    assert len(scores) > 0
    np.testing.assert_allclose(scores[:20], expected.scores[:20], atol=1e-4)
    np.testing.assert_allclose(boxes[0], expected.bboxes[0], atol=0.01)
    with pytest.raises(UserError, match="cannot be exported"):
        onnx_export.to_onnx(model, card, "a")


def test_the_docs_example_reads_rotated_boxes(fixtures, harbours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export(fixtures / "format2/rotated/last.pth", "model.onnx")
    Image.open(harbours / "val/images/val0.png").save("photo.jpg")
    exec(docs_example(), names := {})
    expected = Detector("model.onnx", mode="resize")("photo.jpg").objects.boxes
    found = Boxes.of(np.array([box for _, _, box in names["detections"]]))
    assert len(expected) and expected.overlap(found).max(1).min() > 0.7  # it votes on its boxes
