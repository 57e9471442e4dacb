import numpy as np
import pytest

from mmrs.geometry import Objects
from mmrs.imagery import letterbox, resize_long_side


def test_shrinking_averages_areas():
    image = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    expected = image.reshape(12, 4, 16, 4, 3).mean(axis=(1, 3))
    assert np.abs(resize_long_side(image, 16) - expected).max() <= 0.5


@pytest.mark.parametrize("seed", range(20))
def test_boxes_follow_the_pixels_into_the_letterbox_and_back(seed):
    width, height = np.random.default_rng(seed).integers(40, 300, 2)
    box = np.array([[width // 4, height // 3, width - 5, height]])
    image = np.zeros((height, width, 3), np.uint8)
    image[box[0, 1] :, box[0, 0] : box[0, 2]] = 255
    square, placement = letterbox(image, 128)
    rows, columns = np.nonzero(square[..., 0] > 127)
    seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert square.shape == (128, 128, 3)
    placed = Objects.of(box).mapped(placement.matrix)
    assert placed.boxes.values[0] == pytest.approx(seen, abs=0.6)
    assert placement.restore(placed).boxes.values == pytest.approx(box)
    beyond = placement.restore(Objects.of([[-9, -9, 200, 200], [-9, -9, 0, 0]]))
    assert beyond.boxes.values.tolist() == [[0, 0, width, height]]
