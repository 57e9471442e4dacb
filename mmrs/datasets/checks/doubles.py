"""Labels that mark an object a second time."""

import numpy as np

from mmrs.geometry import Boxes, RotatedBoxes

# Long objects that lie side by side at 45 degrees have envelopes that overlap by up to about 0.8.
DOUBLED_IOU = 0.85
ALL_PAIRS_UP_TO = 128
NEIGHBOURS = 8


def doubled(boxes: np.ndarray, labels: np.ndarray, corners: np.ndarray | None) -> np.ndarray:
    """Which of (N, 4) boxes with an area all but cover an earlier one of their class."""
    found = np.zeros(len(boxes), bool)
    first, second = _close_pairs(boxes, labels)
    for one, other in sorted(zip(first.tolist(), second.tolist(), strict=True)):
        if not (found[one] or found[other]):
            found[other] = _iou(Boxes(boxes[[one, other]])) >= DOUBLED_IOU and (
                corners is None
                or _iou(RotatedBoxes.of_corners(corners[[one, other]])) >= DOUBLED_IOU
            )
    return found


def _close_pairs(boxes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """No edge of a double is further off than a fifth of the box's longer side."""
    sides = boxes[:, 2:] - boxes[:, :2]
    reach = np.maximum(sides[:, 0], sides[:, 1]) / 5
    if len(boxes) <= ALL_PAIRS_UP_TO:
        columns = np.ascontiguousarray(boxes.T)
        near = np.abs(columns[:, :, None] - columns[:, None]).max(0) <= reach
        first, second = np.nonzero(near & (labels[:, None] == labels))
    else:
        from scipy.spatial import KDTree

        rows = np.column_stack([boxes, labels * (reach.max() + 1)])
        # Without exact repeats, of which there may be more than a box has neighbours.
        points, kept, same = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        gaps, found = KDTree(points).query(points, NEIGHBOURS, p=np.inf)
        second, rank = np.nonzero(gaps[same.ravel()] <= reach[:, None])
        first = kept[found[same.ravel()[second], rank]]
    later = first < second
    return first[later], second[later]


def _iou(pair: Boxes) -> float:
    return float(pair[:1].overlap(pair[1:])[0, 0])
