"""Anchors fitted to a dataset's boxes by K-Means++."""

from collections.abc import Sequence

import numpy as np

from mmrs.datasets.records import Record
from mmrs.errors import UserError

ANCHORS_PER_LEVEL = 3
# YOLOv5 and YOLOv7 match a box to an anchor when both sides are within this factor of it.
MATCH_RATIO = 4.0
MOST_BOXES_CLUSTERED = 50_000


def input_sizes(records: Sequence[Record], img_scale: int, mode: str) -> np.ndarray:
    """The (N, 2) widths and heights of the boxes as the network sees them."""
    if mode == "crop":
        sizes = [np.minimum(r.counted.boxes.sides, img_scale) for r in records]
    else:
        sizes = [r.counted.boxes.sides * (img_scale / max(r.width, r.height)) for r in records]
    return np.concatenate([np.zeros((0, 2)), *sizes])


def fit_anchors(sizes_wh: np.ndarray, levels: int = 3, seed: int = 0) -> np.ndarray:
    """(levels, 3, 2) widths and heights, from the smallest area to the largest.

    Logarithms are clustered because anchors match by ratio: in pixels, a few large objects would
    draw the anchors away from many small ones.
    """
    from sklearn.cluster import KMeans

    sizes = np.asarray(sizes_wh, np.float64).reshape(-1, 2)
    sizes = sizes[(sizes > 0).all(1)]
    if not len(sizes):
        raise UserError("There are no training boxes to fit anchors to.")
    points = np.log(sizes[np.lexsort(sizes.T)]).round(6)
    random = np.random.default_rng(seed)
    if len(points) > MOST_BOXES_CLUSTERED:
        points = random.choice(points, MOST_BOXES_CLUSTERED, replace=False)
    count = levels * ANCHORS_PER_LEVEL
    if len(distinct := np.unique(points, axis=0)) < count:
        # Too few sizes to cluster: add those that scale augmentation will make of them.
        points = np.concatenate([distinct + shift for shift in np.linspace(-0.4, 0.4, count)])
    clusters = KMeans(count, init="k-means++", n_init=4, random_state=random.integers(2**31))
    anchors = np.exp(clusters.fit(points).cluster_centers_)
    # Rounding hides the last bits, which depend on the number of threads.
    anchors = np.maximum(anchors.round(2), 0.01)
    return anchors[np.argsort(anchors.prod(1), kind="stable")].reshape(levels, -1, 2)


def unmatched(sizes_wh: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(N,) true for each box that no anchor matches."""
    matched = np.zeros(len(sizes_wh), bool)
    for anchor in anchors.reshape(-1, 2):
        matched |= ((sizes_wh < anchor * MATCH_RATIO) & (anchor < sizes_wh * MATCH_RATIO)).all(1)
    return ~matched
