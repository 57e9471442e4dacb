import numpy as np
import pytest
import torch

from mmrs.inference.selection import select
from mmrs.models.selection import select_detections


@pytest.mark.parametrize("seed", range(24))
def test_selection_equals_that_of_validation(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-10, 40, (400, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 40, (400, 2))]).astype(np.float32)
    scores = rng.permutation(1200).reshape(400, 3).astype(np.float32) / 5000
    test_cfg = {
        "score_thr": [0.001, 0.2, 0.9][seed % 3],
        "multi_label": seed % 2 == 0,
        "nms": None if seed % 4 == 3 else {"iou_threshold": 0.4},
        "nms_pre": int(rng.choice([150, 30000])),
        "max_per_img": int(rng.choice([20, 300])),
    }
    expected = select_detections(torch.from_numpy(boxes), torch.from_numpy(scores), test_cfg)
    found = select(boxes, scores, test_cfg)
    for ours, theirs in zip(
        found, (expected.bboxes, expected.scores, expected.labels), strict=True
    ):
        assert np.array_equal(ours, theirs.numpy())
