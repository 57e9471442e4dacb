from dataclasses import replace

import numpy as np
import pytest
import torch

from mmrs import Detector, read_dataset
from mmrs.datasets.generated import generate_scenes
from mmrs.imagery import resize_long_side
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.models import build_detector
from mmrs.models.checkpoints import load_model
from mmrs.settings import load_config, model_settings
from mmrs.suites.views import confidence_map, look, pick_views, sample_inputs


def test_heat_lies_where_the_scoring_box_is():
    model = build_detector(model_settings(load_config("yolov5_n_simd"))).eval()
    with torch.no_grad():
        boxes, scores = (output[0] for output in model.decode(torch.zeros(1, 3, 128, 160)))
    for index in (5, 400, 1000, len(scores) - 7):
        one_hot = torch.zeros_like(scores)
        one_hot[index, 3] = 1
        heat = confidence_map(one_hot, model.bbox_head.featmap_strides, (128, 160))
        peak = np.argwhere(heat > 0.85).mean(axis=0)[::-1]
        assert np.abs(peak - boxes[index].view(2, 2).mean(0).numpy()).max() < 8


@pytest.mark.parametrize("size", [150, 280])
def test_a_model_that_reads_tiles_is_drawn_and_timed_at_their_fitted_size(fixtures, tmp_path, size):
    """Tiles may be a quarter larger than the input that the card states."""
    model, card = load_model(fixtures / "format1" / "plus" / "last.pth")
    backend = TorchBackend(model, replace(card, mode="crop", img_scale=128), "cpu")
    data = read_dataset(generate_scenes(tmp_path / "data", 2, 1, 0, size=size))
    (view,) = pick_views(data.records("val"), Detector(backend))
    assert max(sample_inputs([view.record], backend)[0].shape) > 128
    _, heat = look(backend, view, 0.25)
    tint = 2 * heat.astype(int) - resize_long_side(view.image, len(heat))
    is_hot = tint[..., 0] > tint[..., 2]
    x, y = (view.objects.boxes.centres * len(heat) / len(view.image)).astype(int).T
    assert is_hot[y, x].mean() > 0.5 and is_hot.mean() < 0.15
