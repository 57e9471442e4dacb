import numpy as np
import pytest

from mmrs.datasets import LabelledData, Roles, choose_mode
from mmrs.datasets.anchors import fit_anchors, input_sizes, unmatched
from mmrs.errors import UserError

COCO_ANCHORS = np.reshape(
    [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (-1, 2)
)


def test_clusters_are_found_whatever_the_order_of_the_boxes():
    random = np.random.default_rng(0)
    centres = np.array([[2 * 1.6**i, 2 * 1.6**i * (1 + i % 2 / 2)] for i in range(9)])
    sizes = np.repeat(centres, 50, axis=0) * random.uniform(0.98, 1.02, (450, 2))
    anchors = fit_anchors(sizes, 3, seed=1)
    np.testing.assert_allclose(anchors, centres.reshape(3, 3, 2), rtol=0.01)
    np.testing.assert_array_equal(fit_anchors(random.permutation(sizes), 3, seed=1), anchors)


@pytest.mark.parametrize("levels", [1, 3, 4])
def test_one_box_is_enough(levels):
    anchors = fit_anchors(np.array([[3.0, 2.0]]), levels, 0)
    assert len(np.unique(anchors.reshape(-1, 2), axis=0)) == 3 * levels
    assert not unmatched(np.array([[3.0, 2.0]]), anchors).any()


def test_no_boxes():
    with pytest.raises(UserError, match="no training boxes"):
        fit_anchors(np.zeros((0, 2)), 3, 0)


def test_unmatched_is_the_ratio_rule():
    sizes = np.exp(np.random.default_rng(0).uniform(0, 7.5, (500, 2)))
    ratios = sizes[:, None] / COCO_ANCHORS
    expected = np.maximum(ratios, 1 / ratios).max(2).min(1) >= 4
    assert 0 < expected.sum() < 500
    np.testing.assert_array_equal(unmatched(sizes, COCO_ANCHORS), expected)


def test_sizes_are_those_that_the_network_sees(make_record):
    record = make_record("a", [[0, 0, 40, 20], [0, 0, 900, 10]], size=(1000, 500))
    assert input_sizes([record], 250, "resize").tolist() == [[10, 5], [225, 2.5]]
    assert input_sizes([record], 250, "crop").tolist() == [[40, 20], [250, 10]]


def test_fitted_anchors_suit_simd_better_than_cocos(shared_data):
    rows = (shared_data / "simd_labels/training_boxes.csv").read_text().splitlines()
    boxes = np.array([row.split(",")[1:5] for row in rows if row.split(",")[1]], float)
    sizes = boxes[:, 2:] - boxes[:, :2]

    def mean_best_iou(anchors):
        shared = np.minimum(sizes[:, None], anchors).prod(2)
        return (shared / (sizes.prod(1)[:, None] + anchors.prod(1) - shared)).max(1).mean()

    fitted = fit_anchors(sizes, 3, 0).reshape(-1, 2)
    assert mean_best_iou(fitted) > mean_best_iou(COCO_ANCHORS) + 0.05
    assert unmatched(sizes, fitted).mean() < 0.001


@pytest.mark.parametrize(
    "format, image, box, mode",
    [
        ("yolo", 8000, 20, "crop"),
        ("yolo", 4000, 400, "resize"),
        ("yolo", 1100, 4, "resize"),
        ("simd", 8000, 20, "resize"),
        ("vector", 8000, 400, "crop"),
    ],
)
def test_images_are_cropped_where_resizing_would_lose_objects(
    make_record, format, image, box, mode
):
    record = make_record("a", [[0, 0, box, box]], size=(image, image))
    data = LabelledData(
        record.path, "a", format, ("a",), {"train": [record]}, Roles(("train",), (), ())
    )
    assert choose_mode(data, 1024)[0] == mode
