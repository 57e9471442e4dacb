import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrs.geometry import Objects
from mmrs.inference import Detector
from mmrs.inference.tta import detect_in_symmetries, fuse_views


def in_order(boxes):
    return sorted(np.round(boxes, 3).tolist())


def test_the_model_sees_each_flip_and_quarter_turn_once(make_detector):
    image = np.arange(27, dtype=np.uint8).reshape(3, 3, 3)
    backend, seen = make_detector().backend, []
    find = backend.decode
    backend.decode = lambda images, thr: seen.append(images[0].tobytes()) or find(images, thr)
    assert not len(detect_in_symmetries(backend, image[None], 0.25)[0])
    expected = [np.rot90(side, k).tobytes() for side in (image, image[::-1]) for k in range(4)]
    assert sorted(seen) == sorted(expected)


@pytest.mark.parametrize("trained", ["crop", "resize"])
def test_a_model_with_no_preferred_direction_finds_the_same(make_detector, pixels, trained):
    plain, merged = (make_detector(trained, tta=tta)(pixels) for tta in (False, True))
    assert len(plain) == 3
    assert in_order(merged.boxes) == in_order(plain.boxes)
    np.testing.assert_allclose(merged.scores, 0.9, rtol=1e-6)
    assert not merged.labels.any()


@pytest.mark.parametrize(
    ("lying", "upright", "expected"), [(0.9, 0.1, [0.5]), (0.9, 0, [0.45]), (0.4, 0, [])]
)
def test_the_threshold_applies_to_the_mean_score(make_detector, lying, upright, expected):
    detector = make_detector("resize", tta=True)
    network = detector.backend
    find = network.decode

    def decode(images, score_thr):
        for boxes, _ in find(images, score_thr):
            is_wide = np.greater(*boxes.sides[0])
            yield boxes, np.float32([[lying if is_wide else upright, 0]])

    network.decode = decode
    image = np.zeros((128, 128, 3), np.uint8)
    image[10:20, 30:70] = 255
    assert detector(image).scores.tolist() == pytest.approx(expected)


def test_detectors_that_share_a_backend_keep_their_own_thresholds(make_detector, pixels):
    plain = make_detector()
    assert len(Detector(plain.backend, tta=True, score_thr=0.005, for_scoring=True)(pixels)) == 6
    assert len(plain(pixels)) == 3


def test_a_merged_box_is_the_mean_by_score_within_its_class():
    views = [
        Objects.of([[0, 0, 10, 10], [0, 0, 10, 10]], [0, 1], [0.6, 0.3]),
        Objects.of([[2, 0, 12, 10], [50, 50, 60, 60]], 0, [0.2, 0.1]),
    ]
    fused = fuse_views(views)
    np.testing.assert_allclose(
        fused.boxes.values, [[0.5, 0, 10.5, 10], [0, 0, 10, 10], [50, 50, 60, 60]]
    )
    np.testing.assert_allclose(fused.scores, [0.4, 0.15, 0.05], rtol=1e-6)
    assert fused.labels.tolist() == [0, 1, 0]


@given(st.integers(0, 2**32 - 1), st.integers(0, 60))
def test_views_that_agree_keep_every_box_however_crowded(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 8, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(8, 12, (count, 2))])
    view = Objects.of(boxes, rng.integers(2, size=count), rng.uniform(0.01, 1, count))
    fused = fuse_views([view[rng.permutation(count)] for _ in range(8)])
    expected = view[np.argsort(-view.scores)]
    np.testing.assert_allclose(fused.boxes.values, expected.boxes.values)
    np.testing.assert_allclose(fused.scores, expected.scores, rtol=1e-6)
