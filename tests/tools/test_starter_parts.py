"""What the starters' last stages add to data and training."""

import importlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import openvino as ov
import pytest
import timm
import torch
from mmyolo.registry import MODELS

from mmrs.datasets import read_dataset
from mmrs.datasets.generated import generate_scenes
from mmrs.geometry import Objects
from mmrs.inference.backends.onnx_file import OnnxFile
from mmrs.inference.backends.openvino_runtime import OpenVinoBackend, read_model
from mmrs.models import build_detector
from mmrs.models.zoo import SHIPPED
from mmrs.settings import load_config, model_settings

STARTER = Path(__file__).parents[2] / "tools" / "starter"


@pytest.fixture(scope="module")
def part():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(STARTER)
        importlib.import_module("starter_training")
        yield importlib.import_module
    for name in ("StarterDetector", "SensorPreprocessor"):
        del MODELS.module_dict[name]


def class_gradients(fixtures, rows, classes=19, **model):
    """Of the finest level's class map, for two images that label every class."""
    cfg = load_config(fixtures / "tiny_plus.py", {"model": model})
    torch.manual_seed(0)
    detector, inputs = build_detector(model_settings(cfg, classes)), torch.rand(2, 3, 64, 64)
    detector.init_weights()
    outputs = detector(inputs, mode="tensor")
    samples = {"bboxes_labels": torch.tensor(rows), "unlabelled": torch.zeros(2, classes).bool()}
    losses = detector.head_loss(outputs, inputs, samples)
    return torch.autograd.grad(sum(losses.values()), outputs[1])


def test_an_image_with_four_times_the_objects_weighs_half_as_much(part, fixtures):
    rows = [[0, 0, 8.0 * n, 0, 8 * n + 7, 7] for n in range(6)]
    rows += [[1, 0, 8.0 * x, 8 * y, 8 * x + 7, 8 * y + 7] for x in range(6) for y in range(4)]
    plain = class_gradients(fixtures, rows)[0]
    weighed = class_gradients(fixtures, rows, type="StarterDetector")[0]
    weights = torch.tensor([5 / 3, 5 / 6]).view(2, 1, 1, 1)
    torch.testing.assert_close(weighed[:, :3], plain[:, :3] * weights)


def test_a_kind_is_detected_as_its_family_and_classified_at_its_centre(part, fixtures):
    airliner = part("starter_training").CLASSES.index("airliner")
    rows = [[1, airliner, 16, 40, 24.0, 48]]
    fine, *_ = class_gradients(fixtures, rows, type="StarterDetector", kinds_weight=1)
    assert {(image, label) for image, label, *_ in (fine[:, :4] < 0).nonzero().tolist()} == {(1, 1)}
    assert (fine[:, 4:18] < 0).nonzero().tolist() == [[1, airliner - 4, 11, 5]]


def test_a_bus_is_a_vehicle_and_only_its_cells_raise_large_vehicle(part):
    cfg = load_config(STARTER / "overhead_open.py", {"model.distilling": None})
    detector = build_detector(model_settings(cfg, 5))
    logits = torch.full((2, 5, 16, 16), -3.0)
    logits[:, 0] = 0
    outputs = [torch.zeros(2, 4, 16, 16)], [logits.requires_grad_()]
    rows = torch.tensor([[0, 3, 8, 8, 24, 24.0], [0, 0, 40, 40, 56, 56]])
    unlabelled = torch.zeros(2, 5).bool()
    unlabelled[1, 3] = True
    losses = detector.head_loss(
        outputs, torch.zeros(2, 3, 64, 64), {"bboxes_labels": rows, "unlabelled": unlabelled}
    )
    (gradient,) = torch.autograd.grad(sum(losses.values()), logits)
    is_bus = torch.zeros(16, 16).bool()
    is_bus[2:6, 2:6] = True
    assert (gradient[0, 3] < 0).equal(is_bus) and (gradient[0, 3, ~is_bus] > 0).all()
    assert not gradient[1, 3].any()
    torch.testing.assert_close(gradient[0, 0, 2:6, 2:6].sum(), gradient[0, 0, 10:14, 10:14].sum())


@pytest.fixture
def student(part, fixtures, monkeypatch):
    monkeypatch.setattr(
        "distilling.create_timm_model",
        lambda name, weights, **options: timm.create_model(name, depth=1, **options),
    )
    torch.manual_seed(0)
    distilling = {"teacher": "vit_tiny_patch16_224", "channels": (16 + 32, 192), "side": 32}
    model = {"type": "StarterDetector", "distilling": distilling, "kinds_weight": 1}
    return build_detector(
        model_settings(load_config(fixtures / "tiny_plus.py", {"model": model}), 19)
    )


def one_box(label):
    return {
        "bboxes_labels": torch.tensor([[0, label, 10, 12, 30, 40.0]]),
        "unlabelled": torch.zeros(2, 19).bool(),
    }


def test_the_losses_keep_their_proportions_on_several_ranks(part, student, monkeypatch):
    inputs, labels = torch.rand(2, 3, 64, 64), one_box(part("starter_training").LARGE_KINDS[0])
    alone = student.loss(inputs, labels)
    for module in ("starter_training", "mmrs.models.heads.anchor_free"):
        monkeypatch.setattr(f"{module}.get_world_size", lambda: 3)
    assert len(alone) == 5 and all(loss > 0 for loss in alone.values())
    torch.testing.assert_close(
        student.loss(inputs, labels), {name: 3 * loss for name, loss in alone.items()}
    )


def test_the_backbone_learns_the_teachers_features_and_the_teacher_is_not_stored(student):
    labels = one_box(1)
    inputs, losses = torch.rand(2, 3, 64, 64), []
    optimizer = torch.optim.Adam(student.parameters(), 0.01)
    for _ in range(12):
        optimizer.zero_grad()
        losses.append(student.loss(inputs, labels)["loss_distilling"])
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.6 * losses[0]
    assert next(student.backbone.parameters()).grad.abs().sum() > 0
    assert not any("teacher" in name for name in student.state_dict())


@pytest.mark.parametrize("angle", [20, 70, 115, 160])
def test_a_bus_that_lies_aslant_is_cut_out_along_its_own_diagonal(part, angle):
    image = np.random.default_rng(0).integers(0, 120, (120, 120, 3), dtype=np.uint8)
    corners = cv2.boxPoints(((60, 60), (64, 14), angle))
    cv2.fillConvexPoly(image, np.int32(corners), (250, 250, 250))
    (cutout,) = part("pasting").buses_aslant(image, [[*corners.min(0), *corners.max(0)]], 14)
    assert abs(len(cutout) - 67) < 4 and cutout[cutout[..., 3] > 200, 0].mean() > 230


@pytest.mark.parametrize("seed", range(4))
def test_pasted_objects_fill_their_boxes_at_any_angle(part, seed):
    red = np.zeros((40, 16, 4), np.uint8)
    red[..., 0], red[1:-1, 1:-1, 3] = 255, 255
    ground, rng = np.zeros((8, 8, 3)), np.random.default_rng(seed)
    scene, boxes = part("pasting").packed_scene([red], ground, True, True, rng)
    is_red, is_boxed = scene[..., 0] > 120, np.zeros(scene.shape[:2], np.uint8)
    inner = boxes[(boxes > 0).all(1) & (boxes < len(scene)).all(1)]
    for x1, y1, x2, y2 in inner.round().astype(int):
        _, _, width, height = cv2.boundingRect(np.uint8(is_red[y1:y2, x1:x2]))
        assert width > x2 - x1 - 6 and height > y2 - y1 - 6
    for x1, y1, x2, y2 in boxes.round().astype(int):
        is_boxed[y1:y2, x1:x2] = 1
    assert len(boxes) and is_boxed[is_red].mean() > 0.9


def test_a_label_is_hit_once_and_by_the_best_detection(part):
    truth = Objects.of([[0, 0, 10, 10], [50, 50, 60, 60]], [0, 0])
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [57, 50, 67, 60]]
    found = Objects.of(boxes, [0] * 3, scores=[0.5, 0.9, 0.8])
    hits = part("reporting").Hits.of([(found, truth)])
    assert (hits.counts(), hits.counts(0.85), hits.f1()) == ((3, 1), (1, 1), 0.4)


def test_the_open_starter_names_only_open_sources(part):
    roots = set(load_config(STARTER / f"{SHIPPED['overhead-open'].configs[-1]}.py").data.root)
    assert roots == {
        *("estonia", "naip_urban_trees", "naip_turbines", "aerial_maritime"),
        *("ucmerced", "streets", "marinas", "pasted_open"),
        *("depots_open", "decoys_open", "clutter", "factories", "sen2ships", "neon_crowns"),
    }


def test_emulated_bfloat16_rounds_a_convolution_as_torch_does(part):
    torch.manual_seed(0)
    inputs, kernel, bias = torch.randn(1, 8, 9, 9), torch.randn(4, 8, 3, 3), torch.randn(4)
    constants = map(onnx.numpy_helper.from_array, (kernel.numpy(), bias.numpy()), "kb")
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, "nchw") for n in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Conv", "xkb", "y")], "g", [x], [y])
    graph.initializer.extend(constants)
    content = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])
    file = OnnxFile("conv", content.SerializeToString(), None)
    model = read_model(part("forms").emulating_bfloat16(file))
    model.reshape(list(inputs.shape))
    found = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs.numpy())[0]
    sums = torch.conv2d(inputs.bfloat16().float(), kernel.bfloat16().float(), bias)
    assert (found == sums.bfloat16().float().numpy()).mean() > 0.98  # sums' last bits may differ


@pytest.mark.slow
def test_a_form_fails_if_one_source_does_however_few_its_objects(part, tmp_path):
    file = OnnxFile.read(SHIPPED["overhead"].exported)
    records = read_dataset(generate_scenes(tmp_path, 3, 1, 1, size=128)).records("train")

    def backend(vehicles, boats):
        card = replace(file.card, thresholds=[vehicles, 0.5, boats])
        return OpenVinoBackend(replace(file, card=card), "fp32")

    sources = {("boat", "few"): records[:1], ("vehicle", "many"): records}
    counts = part("forms").SourceCounts(backend(0.002, 0.01), sources)
    assert counts.agree_with(backend(0.002, 0.01))
    assert not counts.agree_with(backend(0.002, 0.9))


@pytest.mark.parametrize("seed", range(6))
def test_a_generated_roof_has_no_black_rim_where_it_was_turned(part, seed):
    rng = np.random.default_rng(seed)
    pixels, is_roof = part("clutter").factory_roof(rng.uniform(0, 255, (32, 32, 3)), 192, rng)
    assert is_roof.mean() > 0.05 and (pixels[is_roof].max(1) == 0).mean() < 0.02
    assert pixels[is_roof].mean(1).std() > 8  # it has skylights


def test_a_decoy_is_cut_from_a_long_thing_and_never_from_a_labelled_one(part):
    rng = np.random.default_rng(0)
    image = rng.integers(90, 110, (600, 600, 3), dtype=np.uint8)
    is_free = np.ones((600, 600), bool)
    for x in range(10, 580, 28):
        image[:, x : x + 12] = (0, 250, 0) if x < 280 else (250, 250, 0)  # skylights, and buses
    is_free[:, 285:] = False
    strips = list(part("pasting").strips(image, is_free, rng))
    assert strips and all(each[..., 0].max() < 150 < 200 < each[..., 1].max() for each in strips)
    assert not list(part("pasting").strips(image[..., [2, 2, 2]] // 8, is_free, rng))


@pytest.mark.parametrize("seed", range(5))
def test_a_plain_roof_hides_a_buses_fittings_and_keeps_its_outline_and_ends(part, seed):
    rng = np.random.default_rng(seed)
    bus = rng.integers(0, 120, (100, 24, 4), dtype=np.uint8)
    plain = part("pasting").with_plain_roof(bus, np.array([240, 240, 240]), rng)
    roof = plain[20:90, 7:17, :3]
    assert roof.min() > 200 and roof.std() < 0.2 * bus.std()
    assert np.array_equal(plain[..., 3], bus[..., 3])
    for edge in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        assert np.array_equal(plain[edge], bus[edge])


def test_some_training_images_get_another_sensors_look_and_no_other_image_does(part):
    preprocessor = part("starter_training").SensorPreprocessor()
    torch.manual_seed(0)
    pixels = torch.randint(256, (400, 3, 16, 16), dtype=torch.uint8)
    plain, changed = (preprocessor({"inputs": pixels}, flag)["inputs"] for flag in (False, True))
    assert plain.equal(pixels / 255) and changed.min() >= 0 and changed.max() <= 1
    is_same = (changed == plain).flatten(1).all(1)
    is_grey = (changed == changed[:, :1]).flatten(1).all(1)
    assert is_same.float().mean() == pytest.approx(0.17, abs=0.06)
    assert is_grey.float().mean() == pytest.approx(0.1, abs=0.04)
