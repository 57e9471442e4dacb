"""What a head that marks objects' centres should say at each cell. It needs no torch."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mmrs.geometry import Boxes

STRIDE = 4  # input pixels across a cell
OBJECT_SIDE = 32  # input pixels across a typical object, which the starters' features suit best
USUAL_THRESHOLD = 0.55  # where these targets put the best F1, on most kinds of object
LEAST_TARGET_FOR_BOX = 0.3  # of a cell that learns its object's box
# A target falls from an object's centre as a Gaussian this share of the object wide. Its top is cut
# off, so that the cell nearest to a centre has a full target wherever the centre lies in it.
_SPREAD, _LEAST_SPREAD, _OVERSHOOT = 0.18, 2.5, 1.6
_CORE, _NEAR = 2, 5  # squared distances from a centre, in spreads
_BACKGROUND_WEIGHT = 0.1  # of the other cells, which are much alike
_NMS_IOU, _NMS_MARGIN = (0.25, 0.6), 0.1


class Heatmap(NamedTuple):
    """Each is (rows, columns)."""

    targets: np.ndarray  # the score of the nearest object's class
    nearest: np.ndarray  # that object, or -1 where the target is 0
    is_near: np.ndarray
    weights: np.ndarray  # how much each cell counts, up to 1

    @classmethod
    def of(cls, boxes: Boxes, rows: int, columns: int) -> "Heatmap":
        distances, nearest = np.full((rows, columns), np.inf), np.full((rows, columns), -1)
        spreads = np.maximum(_SPREAD * boxes.sides, _LEAST_SPREAD)
        xs, ys = ((np.arange(count) + 0.5) * STRIDE for count in (columns, rows))
        for index, ((x, y), (across, down)) in enumerate(zip(boxes.centres, spreads, strict=True)):
            y_span = slice(*np.searchsorted(ys, [y - 4 * down, y + 4 * down]))
            x_span = slice(*np.searchsorted(xs, [x - 4 * across, x + 4 * across]))
            own = ((ys[y_span, None] - y) / down) ** 2 + ((xs[x_span] - x) / across) ** 2
            nearest[y_span, x_span][own < distances[y_span, x_span]] = index
            distances[y_span, x_span] = np.minimum(own, distances[y_span, x_span])
        # A large object has more cells than a typical one, and should not count for more.
        weights = np.append(np.minimum((_SPREAD * OBJECT_SIDE) ** 2 / spreads.prod(1), 1), 0)
        weights = weights[nearest] * np.where(distances < _CORE, 1, 0.4)
        targets, is_near = np.minimum(_OVERSHOOT * np.exp(-distances / 2), 1), distances < _NEAR
        return cls(targets, nearest, is_near, np.where(is_near, weights, _BACKGROUND_WEIGHT))


def nms_iou(labels: Iterable[Boxes]) -> float:
    """Return a little more than an image's labels overlap, as cars parked aslant do."""
    nearest = np.concatenate([np.triu(each.overlap(each), 1).max(1, initial=0) for each in labels])
    return round(float(np.clip(np.percentile(nearest, 95) + _NMS_MARGIN, *_NMS_IOU)), 2)
