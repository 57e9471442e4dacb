"""What the starters' last stages add to data and training."""

import importlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmyolo.registry import MODELS

from mmrs.geometry import Objects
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


def class_gradients(fixtures, rows, classes=18, **model):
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
    torch.testing.assert_close(weighed, plain * torch.tensor([5 / 3, 5 / 6]).view(2, 1, 1, 1))


def test_a_kind_is_detected_as_its_family_and_classified_at_its_centre(part, fixtures):
    airliner = 3 + list(part("starter_training").KINDS).index("airliner")
    rows = [[1, airliner, 16, 40, 24.0, 48]]
    fine, next_level, *_ = class_gradients(fixtures, rows, type="StarterDetector", kinds_weight=1)
    assert {(image, label) for image, label, *_ in (fine < 0).nonzero().tolist()} == {(1, 1)}
    assert (next_level[:, 3:17] < 0).nonzero().tolist() == [[1, airliner - 3, 5, 2]]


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
    roots = {
        root
        for config in SHIPPED["overhead-open"].configs
        for root in load_config(STARTER / f"{config}.py").data.root
    }
    assert roots == {
        *("estonia", "naip_urban_trees", "naip_turbines", "aerial_maritime"),
        *("ucmerced", "streets", "marinas", "pasted_open"),
    }
