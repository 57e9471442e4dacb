import numpy as np
import torch

from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings
from mmrs.suites.views import confidence_map


def test_heat_lies_where_the_scoring_box_is():
    model = build_detector(model_settings(load_config("yolov5_n_simd"))).eval()
    with torch.no_grad():
        boxes, scores = (output[0] for output in model.decode(torch.zeros(1, 3, 128, 128)))
    for index in (5, 400, 800, len(scores) - 7):
        one_hot = torch.zeros_like(scores)
        one_hot[index, 3] = 1
        heat = confidence_map(one_hot, model.bbox_head.featmap_strides, 128)
        peak = np.argwhere(heat > 0.85).mean(axis=0)[::-1]
        assert np.abs(peak - boxes[index].view(2, 2).mean(0).numpy()).max() < 8
