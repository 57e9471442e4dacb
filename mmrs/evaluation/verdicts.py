"""Greedy matching, of only those detections that lie on a label.

At a low score threshold nearly every detection is far from any label of its class. It cannot match,
and takes no label from another, so leaving it out changes no verdict.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask

from mmrs.evaluation.columns import Found, LabelColumns, as_boxes
from mmrs.evaluation.protocols import IOU_THRESHOLDS, Protocol
from mmrs.geometry import RotatedBoxes

FALSE_ALARM, HIT, IGNORED = 0, 1, 2
_PAIRS_AT_ONCE = 2**20


class Pairs(NamedTuple):
    """Rows of the detections and of the labels, and their overlaps."""

    row: np.ndarray
    label: np.ndarray
    iou: np.ndarray

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs._make(column[chosen] for column in self)

    @staticmethod
    def joined(parts: Sequence["Pairs"]) -> "Pairs":
        none = Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        return Pairs._make(map(np.concatenate, zip(none, *parts, strict=True)))


def near_pairs(found: Found, truth: LabelColumns, objects: np.ndarray) -> Pairs:
    """Each detection with those of `objects` that it could match."""
    parts = []
    for label in np.unique(truth.label[objects]):
        own = objects[truth.label[objects] == label]
        rivals = np.flatnonzero(found.label == label)
        pairs = overlapping_pairs(found.boxes[rivals], truth, own, IOU_THRESHOLDS[0])
        parts.append(pairs._replace(row=rivals[pairs.row]))
    return Pairs.joined(parts)


def overlapping_pairs(
    boxes: np.ndarray, truth: LabelColumns, objects: np.ndarray, least: float
) -> Pairs:
    """Rows of `boxes`, with those of `objects` that they overlap by `least` or more."""
    parts, is_region = [], truth.region[objects]
    ours, theirs = boxes, truth.boxes[objects]
    if truth.is_rotated:
        ours, theirs = as_boxes(ours).xywh, as_boxes(theirs).xywh
    step = max(_PAIRS_AT_ONCE // max(len(objects), 1), 1)
    for start in range(0, len(boxes) if len(objects) else 0, step):
        iou = mask.iou(ours[start : start + step], theirs, is_region.view(np.uint8))
        if truth.are_points:
            iou = np.where(is_region, iou, _nearness(ours[start : start + step], theirs))
        row, column = np.nonzero(iou > 0 if truth.is_rotated else iou >= least)
        pairs = Pairs(start + row, objects[column], iou[row, column])
        if truth.is_rotated:
            labelled = as_boxes(truth.boxes[pairs.label])
            exact = RotatedBoxes(boxes[pairs.row]).paired_overlap(labelled, is_region[column])
            pairs = pairs._replace(iou=exact).take(exact >= least)
        parts.append(pairs)
    return Pairs.joined(parts)


def _nearness(found: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Stand in for IoU: above every threshold within a label's side of it, and more if nearer."""
    ours, theirs = as_boxes(found).centres, as_boxes(labelled).centres
    gaps = np.hypot(*(ours.T[:, :, None] - theirs.T[:, None])) / labelled[:, 2:].max(1).clip(1e-9)
    return np.where(gaps <= 1, 1 - gaps / 100, 0)


def judge(
    found: Found,
    truth: LabelColumns,
    pairs: Pairs,
    areas: Sequence[tuple[float, float]],
    protocol: Protocol,
) -> np.ndarray:
    """Verdicts as (detection, area range, IoU)."""
    low, high = np.array(areas).T

    def outside(area: np.ndarray) -> np.ndarray:
        return (area[:, None] < low) | (area[:, None] > high)

    is_ignored = outside(truth.area[pairs.label]) | truth.crowd[pairs.label, None]
    won = claims(found.score, truth, pairs, protocol, is_ignored, IOU_THRESHOLDS)
    unmatched = np.where(outside(found.areas), IGNORED, FALSE_ALARM)
    matched = np.where(is_ignored, IGNORED, HIT).astype(np.int8)
    by_range = np.arange(len(areas))[:, None]
    return np.where(won < 0, unmatched[..., None].astype(np.int8), matched[won, by_range])


def targets(score: np.ndarray, truth: LabelColumns, pairs: Pairs, protocol: Protocol) -> np.ndarray:
    """The label that each detection takes at IoU 0.5, or -1."""
    won = claims(score, truth, pairs, protocol, truth.crowd[pairs.label, None], IOU_THRESHOLDS[:1])
    return np.append(pairs.label, -1)[won[:, 0, 0]]


def claims(
    score: np.ndarray,
    truth: LabelColumns,
    pairs: Pairs,
    protocol: Protocol,
    is_ignored: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """The pair by which each detection matches, or -1, as (detection, range, threshold).

    The surest goes first, to the free label that it fits best, and to one that `is_ignored` (pair,
    range) only if it fits no other. A crowd is always free.
    """
    won = np.full((len(score), is_ignored.shape[1], len(thresholds)), -1, np.int32)
    objects, column = np.unique(pairs.label, return_inverse=True)
    is_free = np.ones((len(objects), *won.shape[1:]), bool)
    is_crowd = truth.crowd[pairs.label]
    turn = _turns(score, pairs.row[~is_crowd], column[~is_crowd], len(objects))[pairs.row]
    # Within a detection, the better pair comes later. COCO and DOTA break a tie in opposite ways.
    order = np.lexsort((-column if protocol.is_voc else column, pairs.iou, pairs.row, turn))
    if protocol.is_voc:
        order = order[np.diff(pairs.row[order], append=-1) != 0]
    reaches = np.greater if protocol.is_voc else np.greater_equal
    if len(order):
        for own in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1):
            could = is_free[column[own]] & reaches(pairs.iou[own, None, None], thresholds)
            merit = np.arange(len(own))[:, None] + len(own) * ~is_ignored[own]
            starts = np.flatnonzero(np.diff(pairs.row[own], prepend=-1))
            best = np.maximum.reduceat(
                np.where(could, merit[..., None].astype(np.int32), -1), starts
            )
            row, size, level = np.nonzero(best >= 0)
            pair = own[best[row, size, level] % len(own)]
            won[pairs.row[pair], size, level] = pair
            is_free[column[pair], size, level] = is_crowd[pair]
    return won


def _turns(score: np.ndarray, rows: np.ndarray, columns: np.ndarray, objects: int) -> np.ndarray:
    """Each detection's rank among those that it competes with. Equal ranks can choose at once."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(score)
    links = coo_array((np.ones(len(rows)), (rows, count + columns)), shape=(count + objects,) * 2)
    cluster = connected_components(links, directed=False)[1][:count] if count else rows
    order = np.lexsort((-score, cluster))
    turn = np.empty(count, np.int64)
    turn[order] = np.arange(count) - np.searchsorted(cluster[order], cluster[order])
    return turn
