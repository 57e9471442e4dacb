"""Validation's NMS on one 800 px image under AI-TOD's settings, against OpenCV's alone.

OMP_NUM_THREADS=1 python benchmarks/nms.py
"""

from time import process_time
from unittest import mock

import numpy as np

from mmrs.geometry import Boxes, suppression
from mmrs.geometry.selection import select

SETTINGS = {
    "score_thr": 0.001,
    "max_per_img": 3000,
    "nms_pre": 30000,
    "multi_label": True,
    "nms": {"iou_threshold": 0.6},
}


def candidates(objects, views, side, rng):
    """Generated: several jittered views of each object, most of them of one class."""
    centres = np.repeat(rng.uniform(0, 800, (objects, 2)), views, 0)
    sides = np.repeat(side * rng.lognormal(0, 0.3, (objects, 2)), views, 0)
    centres += sides * rng.normal(0, 0.08, sides.shape)
    sides *= rng.lognormal(0, 0.12, sides.shape)
    scores = rng.random((len(sides), 8), np.float32) ** 4 * np.float32([0.9] + [0.0015] * 7)
    return Boxes(np.hstack([centres - sides / 2, centres + sides / 2])), scores


def timed(boxes, scores):
    seconds = []
    for _ in range(7):
        started = process_time()
        found = select(boxes, scores, SETTINGS)
        seconds.append(process_time() - started)
    return 1000 * min(seconds), found


if __name__ == "__main__":
    for case in ((2500, 10, 12), (1000, 25, 12), (20000, 1, 12), (300, 30, 30), (20, 100, 200)):
        given = candidates(*case, np.random.default_rng(0))
        ours, found = timed(*given)
        with mock.patch.object(suppression, "_LEAST_BOXES", np.inf):
            theirs, expected = timed(*given)
        assert np.array_equal(found.boxes.values, expected.boxes.values)
        name = "{} objects, {} views of each, {} px".format(*case)
        print(f"{name:40}{ours:7.1f} ms against {theirs:7.1f}: {theirs / ours:.1f}x")
