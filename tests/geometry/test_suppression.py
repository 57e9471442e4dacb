import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmrs.geometry.suppression import survivors


def by_opencv(boxes, iou):
    xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return cv2.dnn.NMSBoxes(xywh, np.arange(len(boxes), 0, -1, dtype=np.float32), 0, iou).tolist()


def without_opencv(boxes, iou):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(cv2.dnn, "NMSBoxes")
        return survivors(boxes, iou).tolist()


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([0.0, 0.1, 0.5, 0.6, 0.65, 1.0]), st.booleans())
def test_a_crowd_keeps_the_boxes_that_opencv_keeps(seed, iou, are_whole_pixels):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, [1500, 100], (150, 2)).repeat(6, 0) + rng.normal(0, 2, (900, 2))
    sides = 10 * rng.lognormal(0, 0.6, (150, 2)).repeat(6, 0) * rng.lognormal(0, 0.2, (900, 2)) + 2
    boxes = rng.permutation(np.hstack([centres - sides / 2, centres + sides / 2]))
    if are_whole_pixels:  # whose overlaps fall exactly on the threshold
        boxes = boxes.round()
    assert without_opencv(boxes, iou) == by_opencv(boxes, iou)


def test_a_suppressed_box_suppresses_nothing():
    chain = np.array([0, 0, 10, 10]) + np.arange(400.0)[:, None] * [2, 0, 2, 0]
    assert without_opencv(chain, 0.5) == list(range(0, 400, 2))
