"""COCO's greedy matching, by hotcoco, of only those detections that lie on a label.

At a low score threshold nearly every detection is far from any label of its class. It cannot match,
and takes no label from another, so leaving it out changes no verdict.
"""

from collections.abc import Sequence

import hotcoco
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mmrs.evaluation.columns import Found, Labels
from mmrs.evaluation.protocols import IOU_THRESHOLDS

FALSE_ALARM, HIT, IGNORED = 0, 1, 2
_NEAR = IOU_THRESHOLDS[0] - 1e-6
_PAIRS_AT_ONCE = 2**20
_CLUSTERS_AT_ONCE = 64


def near_pairs(found: Found, truth: Labels, objects: np.ndarray) -> np.ndarray:
    """(P, 2) rows of a detection's index and one of `objects` that it could match."""
    pairs = [np.zeros((0, 2), np.int64)]
    for label in np.unique(truth.label[objects]):
        own = objects[truth.label[objects] == label]
        rivals = np.flatnonzero(found.label == label)
        rows, labels, _ = overlapping_pairs(found.boxes[rivals], truth, own, _NEAR)
        pairs.append(np.column_stack([rivals[rows], labels]))
    return np.concatenate(pairs)


def overlapping_pairs(
    boxes: np.ndarray, truth: Labels, objects: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `boxes`, those of `objects` that they overlap by `least` or more, and the IoU."""
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    step = max(_PAIRS_AT_ONCE // max(len(objects), 1), 1)
    for start in range(0, len(boxes) if len(objects) else 0, step):
        own = boxes[start : start + step]
        iou = hotcoco.primitives.bbox_iou(own, truth.boxes[objects], truth.crowd[objects])
        row, column = np.nonzero(iou >= least)
        parts.append((start + row, objects[column], iou[row, column]))
    rows, labels, overlaps = map(np.concatenate, zip(*parts, strict=True))
    return rows, labels, overlaps


def judge(
    found: Found, truth: Labels, pairs: np.ndarray, areas: Sequence[tuple[float, float]]
) -> np.ndarray:
    """Verdicts as (detection, area range, IoU), for detections that all appear in `pairs`."""
    count = len(found.score)
    verdicts = np.zeros((count, len(areas), len(IOU_THRESHOLDS)), np.int8)
    if not count:
        return verdicts
    objects, column = np.unique(pairs[:, 1], return_inverse=True)
    nodes = count + len(objects)
    links = coo_array((np.ones(len(pairs)), (pairs[:, 0], count + column)), shape=(nodes, nodes))
    _, cluster = connected_components(links, directed=False)
    # Clusters do not interact. A few at a time pose as an image, so that a scene with 20,000 cars
    # needs no table of every detection against every label.
    image = np.concatenate([np.zeros(count, np.int64), truth.image[objects]])
    image[pairs[:, 0]] = truth.image[pairs[:, 1]]
    _, part = np.unique(image * nodes + cluster // _CLUSTERS_AT_ONCE, return_inverse=True)

    evaluator = make_evaluator(found, part[:count], truth, objects, part[count:])
    evaluator.params.iou_thrs = IOU_THRESHOLDS.tolist()
    evaluator.params.max_dets = [count]
    evaluator.params.area_rng = [list(limits) for limits in areas]
    evaluator.params.area_rng_lbl = list(map(str, areas))
    evaluator.evaluate()
    for cell in filter(None, evaluator.eval_imgs):
        if cell["dtIds"]:
            matched, ignored = (np.array(cell[key], bool).T for key in ("dtMatched", "dtIgnore"))
            rows, size = np.array(cell["dtIds"]) - 1, areas.index(tuple(cell["aRng"]))
            verdicts[rows, size] = np.where(ignored, IGNORED, np.where(matched, HIT, FALSE_ALARM))
    return verdicts


def make_evaluator(
    found: Found, found_in: np.ndarray, truth: Labels, objects: np.ndarray, objects_in: np.ndarray
) -> hotcoco.COCOeval:
    """`found_in` and `objects_in` number the image of each detection and label."""
    images = np.union1d(found_in, objects_in).tolist()
    coco = hotcoco.COCO.from_arrays(
        [{"id": index + 1, "width": 0, "height": 0} for index in images],
        [{"id": index + 1, "name": name} for index, name in enumerate(truth.classes)],
        objects_in + 1,
        truth.label[objects] + 1,
        truth.boxes[objects],
        area=truth.area[objects],
        iscrowd=truth.crowd[objects],
    )
    rows = np.column_stack([found_in + 1, found.boxes, found.score, found.label + 1])
    return hotcoco.COCOeval(coco, coco.load_res(rows), "bbox")
