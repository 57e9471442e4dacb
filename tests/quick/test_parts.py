"""The quick learner's parts, each against another way to the same answer."""

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

from mmrs.geometry import Boxes, Objects
from mmrs.imagery import Imagery, open_scene
from mmrs.models.heatmap import USUAL_THRESHOLD
from mmrs.quick import fitting, learner
from mmrs.quick.examples import Example, Rows, fit_zoom, sample_rows
from mmrs.quick.features import features_at
from mmrs.quick.graph import _with_head
from mmrs.quick.head import Head
from mmrs.quick.learner import Learner
from mmrs.quick.scoring import Hits, pair_by_centres


def example_of(scene):
    return Example(scene.pixels, scene.objects, np.ones(scene.pixels.shape[:2], bool))


def test_a_cells_features_are_those_of_the_enlarged_maps():
    rng = np.random.default_rng(0)
    maps = [rng.random((16 >> level, 24 >> level, 3), np.float32) for level in range(3)]
    enlarged = [
        F.interpolate(torch.tensor(m).permute(2, 0, 1)[None], (16, 24), mode="bilinear")
        for m in maps
    ]
    expected = torch.cat(enlarged, 1)[0].flatten(1).T.numpy()
    np.testing.assert_allclose(
        features_at(maps, *np.indices((16, 24)).reshape(2, -1)), expected, 1e-5
    )


@pytest.mark.parametrize("symmetry", range(8))
def test_boxes_and_checked_ground_follow_the_pixels_through_a_symmetry(symmetry):
    pixels, is_checked = np.zeros((90, 140, 3), np.uint8), np.zeros((90, 140), bool)
    pixels[10:30, 20:70], is_checked[10:30, 20:70] = 255, True
    example = Example(pixels, Objects.of([[20, 10, 70, 30]]), is_checked)
    view = example.varied(symmetry, np.random.default_rng(symmetry))
    for mask in (view.pixels[..., 0] > 90, view.is_checked):
        np.testing.assert_allclose(
            cv2.boundingRect(np.uint8(mask)), view.objects.boxes.xywh[0], atol=1.5
        )
    assert (view.pixels.shape[0] > view.pixels.shape[1]) == (symmetry >= 4)


def test_nothing_is_background_off_the_checked_ground_or_for_a_class_that_nobody_sought():
    objects = Objects.of([[40, 40, 72, 72], [150, 40, 182, 72], [0, 90, 60, 128]], 0, 1, [0, 0, 1])
    with open_scene(np.zeros((128, 192, 3), np.uint8)) as scene:
        example = Example.read(
            scene, (0, 0, 192, 128), (1, 1), objects, Boxes.of([[0, 0, 128, 128]]).corners
        )
    assert example.objects.boxes.centres.tolist() == [[56, 56]]
    # Features that are a cell's own place.
    maps = [np.float32(np.indices((32, 48))[::-1].transpose(1, 2, 0) * 4 + 2)]
    view = Example(example.pixels, example.objects, example.is_checked, unlabelled=[1])
    rows = sample_rows(view, maps, 2, np.random.default_rng(0))
    x, y = rows.features.T
    assert x.max() < 124 and not ((x < 60) & (y > 90)).any()
    is_sure = rows.scores[:, 0] > 0.9
    assert is_sure.any() and (rows.features + rows.boxes[:, :2] == 56)[is_sure].all()
    assert (rows.scores[is_sure, 1] == 0).all()
    assert np.isnan(rows.scores[np.hypot(x - 56, y - 56) > 16, 1]).all()


def test_each_head_learns_all_but_its_own_fold():
    """Each fold alone has one pattern, and says that it is an object."""
    rng, folds = np.random.default_rng(0), np.arange(3000) % 3
    is_object = rng.random(3000) < 0.3
    features = rng.normal(0, 0.1, (3000, 8)).astype(np.float32)
    features[is_object, folds[is_object]] += 1
    boxes = np.tile(np.float32([0, 0, 32, 32]), (3000, 1))
    heads = fitting.fit_heads(Rows(features, np.float32(is_object)[:, None], boxes), folds, rng)
    for fold, (weights, biases, output_weights, output_biases) in enumerate(heads):
        logits = (np.maximum(np.eye(8)[:3] @ weights + biases, 0) @ output_weights + output_biases)[
            :, 4
        ]
        assert (logits > 0).tolist() == [pattern != fold for pattern in range(3)]


def test_the_exported_graph_gives_the_heads_own_boxes_in_another_runtime(network, orchard):
    rng, pixels = np.random.default_rng(0), orchard(0).pixels[:128, :192]
    shapes = (sum(network.channels), 12), (12,), (12, 6), (6,)
    head = Head(*(rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes))
    exact = type(network)(type(network.file)(**{**vars(network.file), "checked": ()}))
    boxes, scores = head.peaks(exact.maps(pixels))
    session = onnxruntime.InferenceSession(_with_head(network, head))
    theirs, their_scores = (
        each[1] for each in session.run(None, {"images": np.stack([pixels // 2, pixels])})
    )
    is_peak = their_scores.any(1)
    assert is_peak.sum() == len(boxes) > 20
    np.testing.assert_allclose(their_scores[is_peak], scores, atol=1e-3)
    np.testing.assert_allclose(theirs[is_peak], boxes.values, atol=0.1)


def test_an_example_is_scored_by_a_head_that_never_saw_its_labels(network, orchard):
    scenes = [orchard(seed, 192, kinds=1) for seed in range(5)]
    examples = list(map(example_of, scenes))
    # Labels on bare ground, which a head can only learn by heart.
    false = Objects.of([[44, 44, 68, 68], [100, 100, 124, 124]])
    examples[0] = Example(scenes[0].pixels, false, examples[0].is_checked)
    learned = Learner(network, 1).learn(examples)
    found = learned.passing(learned.left_out[examples[0]])
    assert (pair_by_centres(found, false) < 0).all()
    assert (pair_by_centres(found, scenes[0].objects) >= 0).any()


def test_learning_again_reads_only_new_examples_and_stays_within_its_memory(
    network, orchard, monkeypatch
):
    examples, seen = [example_of(orchard(seed, 128)) for seed in range(6)], []
    monkeypatch.setattr(learner, "_MOST_ROWS", 2000)
    monkeypatch.setattr(
        network, "maps", lambda pixels, maps=network.maps: seen.append(1) or maps(pixels)
    )
    student = Learner(network, 2)
    assert (
        student.learn([Example(examples[0].pixels, Objects.of(), examples[0].is_checked)]) is None
    )
    student.learn(examples[:5])
    seen.clear()
    student.learn(examples[1:])
    assert len(seen) <= 8 and list(student._rows) == examples[1:]
    assert sum(len(rows.scores) for rows in student._rows.values()) <= 2000


def test_the_zoom_weighs_classes_alike_and_follows_the_ground():
    small, large = Objects.of([[0, 0, 16, 16]] * 9, 0), Objects.of([[0, 0, 128, 128]], 1)
    imagery = fit_zoom(Imagery(), [small, small, large], [(0.1, 0.1), (0.1, 0.1), (0.2, 0.2)])
    assert (imagery.zoom, imagery.gsd, imagery.image_gsd) == (0.5, 0.2, 0.1)
    assert fit_zoom(Imagery(), [Objects.of([[0, 0, 5, 5]])], [None]) == Imagery(zoom=2)


def test_an_object_is_hit_once_by_the_best_detection_of_its_class_within_its_radius():
    truth = Objects.of([[0, 0, 20, 20], [100, 0, 120, 20]], [0, 1])
    boxes = [[1, 0, 21, 20], [6, 0, 26, 20], [100, 0, 120, 20], [111, 0, 131, 20]]
    found = Objects.of(boxes, [0, 0, 0, 1], [0.6, 0.9, 0.9, 0.9])
    assert pair_by_centres(found, truth).tolist() == [-1, 0, -1, -1]
    assert Hits.of(found, truth).f1(0.7) == pytest.approx(2 / 5)


def test_the_threshold_leaves_the_usual_one_as_far_as_the_labels_bear_out():
    def threshold(count):
        scores = np.r_[np.linspace(0.26, 0.5, count), np.linspace(0.05, 0.24, count)]
        return Hits(scores, np.arange(2 * count) < count, count).best_threshold()

    assert 0.2 < threshold(5000) < 0.27 < threshold(50) < threshold(5) < threshold(0)
    assert threshold(0) == pytest.approx(USUAL_THRESHOLD, abs=0.002)
