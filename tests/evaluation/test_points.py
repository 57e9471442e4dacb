import numpy as np
import pytest

from mmrs.datasets import Record, coco_labels
from mmrs.evaluation import format_scores, score
from mmrs.geometry import Objects


@pytest.mark.parametrize("seed", range(10))
def test_points_match_the_nearest_free_label_within_their_size(tmp_path, seed):
    rng = np.random.default_rng(seed)
    truth, found, sides = (
        rng.uniform(10, 90, (20, 2)),
        rng.uniform(10, 90, (30, 2)),
        rng.uniform(1, 30, 30),
    )
    record = Record(
        tmp_path, "a", 1, 100, 100, Objects.of(np.c_[truth - 4, truth + 4]), point_size=4
    )
    results = [
        {
            "image_id": 1,
            "category_id": 1,
            "bbox": [*centre - side / 2, side, side],
            "score": 1 - n / 50,
        }
        for n, (centre, side) in enumerate(zip(found, sides, strict=True))
    ]
    free, hits = list(truth), []
    for centre in found:
        gaps = [np.hypot(*centre - each) for each in free]
        hits.append(min(gaps, default=99) <= 8)
        if hits[-1]:
            del free[int(np.argmin(gaps))]
    scores = score(coco_labels([record], ["tree"]), results)
    assert scores["f1"] == pytest.approx((2 * np.cumsum(hits) / (20 + np.arange(1, 31))).max())
    assert (scores["boxes"], scores["AP75"]) == ("points", None)
    assert "IoU" not in format_scores(scores) and "AP50" not in format_scores(scores)
