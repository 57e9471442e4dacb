"""INT8 and bfloat16 give fp32's boxes, or are not kept."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import openvino as ov
import pytest

import mmrs
from mmrs.datasets.generated import draw_scene, generate_scenes
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend, read_model, runs_well
from mmrs.inference.export import fast_forms
from mmrs.inference.export.onnx_export import to_onnx
from mmrs.models.checkpoints import load_model, read_checkpoint
from mmrs.models.zoo import SHIPPED

pytestmark = pytest.mark.slow

IMAGE = np.hstack([draw_scene(192, np.random.default_rng(n))[0] for n in range(3)])
IN_FP32 = {"INFERENCE_PRECISION_HINT": "f32"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return generate_scenes(tmp_path_factory.mktemp("fast") / "data", 8, 12, 4, size=96)


@pytest.fixture
def tolerant(monkeypatch):
    """So few objects are counted that one would be over 2%."""
    monkeypatch.setattr(fast_forms, "AP_TOLERANCE", 0.05)
    monkeypatch.setattr(fast_forms, "COUNT_TOLERANCE", 0.15)


@pytest.fixture
def takes_int8(monkeypatch):
    """Without VNNI too, where it is emulated."""
    start = OpenVinoBackend.__init__

    def in_int8(backend, file, precision=None):
        start(backend, file, precision or ("int8" if file.int8 else None))

    monkeypatch.setattr(OpenVinoBackend, "__init__", in_int8)


def assert_same_objects(found, expected, iou):
    for one, other in ((found, expected), (expected, found)):
        sure = one.objects[one.scores > np.median(expected.scores)]
        assert len(sure) and sure.boxes.overlap(other.objects.boxes).max(1).min() > iou


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.parametrize("precision", ["fp32", "bfloat16", "int8"])
def test_each_form_of_a_shipped_model_gives_its_checkpoints_boxes(name, precision):
    if precision == "bfloat16" and not runs_well(precision):
        pytest.skip(f"this processor lacks {precision}")
    file, checkpoint = OnnxFile.read(SHIPPED[name].exported), SHIPPED[name].file
    assert file.checked == ["int8", "bfloat16"]
    assert json.dumps(file.card.to_dict()) == json.dumps(read_checkpoint(name).card.to_dict())
    expected = mmrs.Detector(checkpoint, device="cpu", score_thr=0.1)(IMAGE)
    found = mmrs.Detector(OpenVinoBackend(file, precision), score_thr=0.1)(IMAGE)
    assert_same_objects(found, expected, 0.999 if precision == "fp32" else 0.75)


@pytest.mark.parametrize("run", ["format1/plus", "format2/rotated"])
def test_an_int8_export_is_one_file_that_predicts_and_is_tested(
    fixtures, data, harbours, tolerant, takes_int8, tmp_path, run
):
    checkpoint, data = fixtures / run / "last.pth", harbours if "rotated" in run else data
    done = mmrs.export(checkpoint, tmp_path / "a.onnx", int8=True, data=data)
    image = mmrs.read_dataset(data).records("test")[0].path
    fast, exact = (mmrs.Detector(done.path, exact=exact)(image) for exact in (False, True))
    assert (done.precision, fast.origin.precision, exact.origin.precision) == (
        "int8",
        "int8",
        "fp32",
    )
    assert_same_objects(exact, mmrs.Detector(checkpoint)(image), 0.999)
    assert_same_objects(fast, exact, 0.7)
    assert onnxruntime.InferenceSession(done.path).get_outputs()[0].name == "boxes"

    def tested(model):
        metrics = mmrs.test(model, data=data, work_dir=tmp_path)
        found = json.loads((tmp_path / "test/predictions.json").read_text())
        return metrics, np.sort([each["score"] for each in found])[-5:]

    (metrics, scores), (usual, usual_scores) = tested(done.path), tested(checkpoint)
    assert abs(metrics["AP"] - usual["AP"]) < 0.08 and "ran in int8" in metrics["notes"][-1]
    # So few images can have the very same AP in both. In fp32, no score would differ by this.
    assert np.abs(scores - usual_scores).max() > 1e-4
    assert str(fixtures.parent).encode() not in done.path.read_bytes()


def test_a_form_that_gives_wrong_boxes_is_not_kept(fixtures, data, tolerant, tmp_path, monkeypatch):
    def flat(detector, records):
        return [np.zeros((detector.card.img_scale,) * 2 + (3,), np.uint8)]

    monkeypatch.setattr(fast_forms, "_busiest_inputs", flat)
    checkpoint = fixtures / "format1/plus/last.pth"
    done = mmrs.export(checkpoint, tmp_path / "a.onnx", int8=True, data=data)
    assert done.precision != "int8" and "int8: AP" in (text := "\n".join(done.describe()))
    assert "not kept" in text and OnnxFile.read(done.path).int8 is None
    assert mmrs.Detector(done.path).backend.precision == done.precision


@pytest.mark.filterwarnings("error::FutureWarning:nncf")
def test_other_ranges_are_tried_before_int8_is_given_up(
    fixtures, data, tolerant, tmp_path, monkeypatch
):
    def spoiled_at_first(file, inputs, clipped):
        return quantised(file, inputs if clipped else [0 * inputs[0]], clipped)

    quantised = fast_forms.quantised
    monkeypatch.setattr(fast_forms, "quantised", spoiled_at_first)
    checkpoint = fixtures / "format1/plus/last.pth"
    done = mmrs.export(checkpoint, tmp_path / "a.onnx", int8=True, data=data)
    assert done.precision == "int8"
    assert ("predicts in int8" in [*done.describe()][-1]) == runs_well("int8")


@pytest.fixture(scope="module")
def plus(fixtures):
    return to_onnx(*load_model(fixtures / "format1/plus/last.pth"), "plus")[0]


def in_int8(file, inputs, clipped):
    """The input's levels, and the first filters, as the stored network has them."""
    stored = replace(file, int8=fast_forms.quantised(file, inputs, clipped))
    return first_layer(read_model(stored, "int8"))


def first_layer(model):
    first = next(node for node in model.get_ordered_ops() if node.get_type_name() == "Convolution")
    filters = ov.Core().compile_model(ov.Model([first.input_value(1)], []), "CPU", IN_FP32)({})[0]
    return first.input_value(0).get_node(), filters.reshape(len(filters), -1)


def test_the_first_filters_answer_to_flat_ground_in_int8_as_they_did(plus):
    exact, rounded = first_layer(read_model(plus))[1], in_int8(plus, [IMAGE[:96, :96]], 0)[1]
    steps = np.abs(exact).max(1, keepdims=True) / 127
    exact, rounded = exact / steps, rounded / steps
    assert np.abs(rounded - rounded.round()).max() < 0.01 and np.abs(rounded - exact).max() < 1.01
    assert np.abs((rounded - exact).sum(1)).max() < 0.51
    assert np.abs((exact.round() - exact).sum(1)).max() > 2  # as the nearest levels would be


def test_one_glint_does_not_waste_the_levels(plus):
    dark = IMAGE[:96, :96] // 8
    glinting = dark.copy()
    glinting[50, 50, 0] = 255
    highest = [
        in_int8(plus, [pixels], clipped)[0].input_value(2).get_node().data.max()
        for pixels, clipped in ((dark, 0), (glinting, 1e-4), (glinting, 0))
    ]
    assert highest[1] == pytest.approx(highest[0], rel=0.1) and highest[2] > 7 * highest[0]


def test_a_processor_that_cannot_check_bfloat16_does_not_keep_it(
    fixtures, data, tolerant, tmp_path, monkeypatch
):
    monkeypatch.setattr(fast_forms, "runs_well", lambda _: False)
    done = mmrs.export(
        fixtures / "format1/plus/last.pth", tmp_path / "a.onnx", int8=True, data=data
    )
    assert OnnxFile.read(done.path).checked == ["int8"]
    assert "bfloat16: not kept, since this processor cannot check it" in done.describe()


def run_python(program, **settings):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="asks Linux")
def test_int8_is_taken_only_with_vnni():
    flags = Path("/proc/cpuinfo").read_text()
    assert runs_well("int8") == ("avx512_vnni" in flags or "avx_vnni" in flags)
    program = "import mmrs; print(mmrs.Detector('overhead', device='cpu').backend.precision)"
    assert run_python(program, ONEDNN_MAX_CPU_ISA="AVX2") == ["fp32"]


def test_emulated_int8_rounds_as_int8_does_and_its_sums_do_not_saturate():
    program = """
import numpy as np, openvino as ov
from mmrs.inference.backends.openvino_runtime import compile_for_cpu
ops = ov.opset13
pixels = ops.parameter([1, 64, 4, 4], np.float32)
as_bytes = ops.fake_quantize(pixels, *np.array([0, 255, 0, 255], np.float32), 256)
weights = ops.convert(ops.constant(np.full((16, 64, 1, 1), 127, np.int8)), np.float32)
weights = ops.multiply(weights, np.full((16, 1, 1, 1), 0.5, np.float32))
model = ov.Model([ops.convolution(as_bytes, weights, [1, 1], [0, 0], [0, 0], [1, 1])], [pixels])
print(compile_for_cpu(model, "int8", 1)(np.full([1, 64, 4, 4], 249.7, np.float32))[0].max())
"""
    (total,) = run_python(program, ONEDNN_MAX_CPU_ISA="AVX2")
    assert float(total) == pytest.approx(64 * 250 * 127 * 0.5, rel=1e-5)


def test_a_shipped_model_predicts_with_no_torch_and_nothing_reports_home(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), IMAGE)
    program = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith(("socket.con", "socket.get")) and sys.exit(9))
from mmrs.cli import main
main(["predict", "overhead", "{tmp_path}/a.png", "--out", "{tmp_path}/o.gpkg", "--device", "cpu"])
has_torch = "torch" in sys.modules
import nncf.telemetry.wrapper as reporting
print(has_torch, bool(sys.modules["openvino_telemetry"]), type(reporting.telemetry).__name__)
"""
    assert run_python(program, HOME=str(tmp_path))[-3:] == ["False", "False", "MagicMock"]
    assert not (tmp_path / "intel").exists()  # where they keep an identifier


def test_an_image_gets_one_answer_in_any_job(monkeypatch):
    monkeypatch.setattr("mmrs.inference.backends.openvino_runtime.usable_threads", lambda: 3)
    others = [IMAGE[:128, :128], IMAGE[:100, :300]]
    among = mmrs.Detector("overhead", device="cpu", score_thr=0.1)([*others, IMAGE, *others])
    monkeypatch.undo()
    for index, image in ((2, IMAGE), (3, others[0])):
        alone = mmrs.Detector("overhead", device="cpu", score_thr=0.1)(image)
        assert len(alone) and np.array_equal(alone.boxes, among[index].boxes)
        assert np.array_equal(alone.scores, among[index].scores)


@pytest.mark.parametrize("name", SHIPPED)
def test_an_image_whose_deepest_map_is_one_cell_gets_the_checkpoints_scores(name):
    exported, stored = (
        mmrs.Detector(each, device="cpu", exact=True, score_thr=0)(IMAGE[40:70, 40:70])
        for each in (name, SHIPPED[name].file)
    )
    assert exported.scores.max() == pytest.approx(stored.scores.max(), rel=1e-2)


def test_no_part_of_simam_is_quantised_whatever_its_name():
    file = OnnxFile.read(SHIPPED["overhead"].exported)
    nodes = read_model(file, "int8").get_ops()
    names = [node.get_friendly_name() for node in nodes if node.get_type_name() == "FakeQuantize"]
    # Only its last product, which the next convolution reads.
    plugin = [name for name in names if "/stage2.0.1/" in name]
    assert len(names) > 50 and len(plugin) <= 1
