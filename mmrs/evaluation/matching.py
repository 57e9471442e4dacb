"""Each class's detections, ranked and judged. Images are matched a few at a time."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmrs.evaluation.columns import (
    Found,
    Results,
    detection_columns,
    has_rotated_boxes,
    label_columns,
    rows_by_image,
)
from mmrs.evaluation.packed import PackedResults
from mmrs.evaluation.protocols import ANY_SIZE, IOU_THRESHOLDS, choose_protocol
from mmrs.evaluation.verdicts import (
    FALSE_ALARM,
    HIT,
    IGNORED,
    Pairs,
    judge,
    near_pairs,
    overlapping_pairs,
    targets,
)

DETECTIONS_AT_ONCE = 50_000


class ClassMatches(NamedTuple):
    """The detections of one class, best first, less those that fall on a crowd region.

    `score`, `image` and `hit` have one entry per detection; `objects` counts each image's labels.
    """

    score: np.ndarray
    image: np.ndarray
    hit: np.ndarray
    objects: np.ndarray


class _Ranking(NamedTuple):
    """Bit n of `sizes` is set for a box in size range n. Only `near` detections have `verdicts`."""

    score: np.ndarray
    image: np.ndarray
    sizes: np.ndarray
    near: np.ndarray
    verdicts: np.ndarray


class Matcher:
    """One detector's results against one set of labels, under one protocol.

    Boxes overlap as polygons if both sides are rotated, and otherwise as their envelopes.
    """

    def __init__(
        self,
        labels: Mapping[str, Any],
        predictions: Results | PackedResults,
        protocol: str = "auto",
    ) -> None:
        if isinstance(predictions, PackedResults):
            self.found_rotated = predictions.is_rotated
            truth = label_columns(labels, self.found_rotated)
            self.detections = predictions.aligned(truth)
        else:
            self.found_rotated = has_rotated_boxes(predictions)
            truth = label_columns(labels, self.found_rotated)
            self.detections = detection_columns(predictions, truth)
        self.protocol = choose_protocol(protocol, truth.most_in_an_image)
        if self.protocol.is_voc:
            truth = replace(truth, crowd=truth.crowd | truth.difficult)
        self.labels = truth
        self._areas = [(low**2, high**2) for low, high in (ANY_SIZE, *self.protocol.sizes.values())]
        self._objects = rows_by_image(truth.image, len(truth.images))

    def as_counted(self) -> "Matcher":
        """Return a matcher that has each object under only its likeliest class."""
        if len(self.labels.classes) == 1:
            return self

        def of_image(index: int) -> Found:
            found = self.detections.of_image(index)
            return found.take(found.likeliest())

        counted = copy.copy(self)
        counted.detections = self.detections._replace(of_image=of_image)
        vars(counted).pop("_rankings", None)
        return counted

    def precision(self) -> np.ndarray:
        """Interpolated precision as (IoU, recall, class, size), NaN where there is no label.

        Size 0 is any size; the protocol's ranges follow.
        """
        truth, points = self.labels, self.protocol.recall_points
        shape = (len(IOU_THRESHOLDS), len(points), len(truth.classes), len(self._areas))
        precision = np.full(shape, np.nan)
        for label, ranking in self._rankings.items():
            areas = truth.area[(truth.label == label) & ~truth.crowd]
            for size, (low, high) in enumerate(self._areas):
                if objects := int(((low <= areas) & (areas <= high)).sum()):
                    # A detection that matches nothing counts only in its own size range.
                    far = np.flatnonzero((ranking.sizes >> size & 1).view(bool) & ~ranking.near)
                    far_before = np.searchsorted(far, np.flatnonzero(ranking.near))
                    precision[:, :, label, size] = [
                        interpolated(_errors_before_hits(verdicts, far_before), objects, points)
                        for verdicts in ranking.verdicts[:, size].T
                    ]
        return precision

    def matches(self, iou_index: int) -> dict[str, ClassMatches]:
        """The verdicts at one of `IOU_THRESHOLDS`, for the classes that have labels."""
        truth = self.labels
        matches = {}
        for label, ranking in self._rankings.items():
            verdicts = np.full(len(ranking.score), FALSE_ALARM, np.int8)
            verdicts[ranking.near] = ranking.verdicts[:, 0, iou_index]
            kept = verdicts != IGNORED if IGNORED in verdicts else slice(None)
            owners = truth.image[(truth.label == label) & ~truth.crowd]
            matches[truth.classes[label]] = ClassMatches(
                ranking.score[kept],
                ranking.image[kept],
                verdicts[kept] == HIT,
                np.bincount(owners, minlength=len(truth.images)),
            )
        return matches

    def confusion(self, min_score: float) -> np.ndarray:
        """Counts at IoU 0.5 as (labelled class, detected class), with the background last."""
        truth = self.labels
        counts = np.zeros((len(truth.classes) + 1,) * 2, np.int64)
        for found, labelled in self.by_image():
            found, is_crowd = found.take(found.score >= min_score), truth.crowd[labelled]
            objects = labelled[~is_crowd]
            pairs = overlapping_pairs(found.boxes, truth, objects, IOU_THRESHOLDS[0])
            target = targets(found.score, truth, pairs, self.protocol)
            is_stray = target < 0
            np.add.at(counts, (truth.label[target[~is_stray]], found.label[~is_stray]), 1)
            is_stray[near_pairs(found, truth, labelled[is_crowd]).row] = False
            np.add.at(counts[-1], found.label[is_stray], 1)
            np.add.at(counts[:, -1], truth.label[np.setdiff1d(objects, target)], 1)
        return counts

    @cached_property
    def _rankings(self) -> dict[int, _Ranking]:
        truth = self.labels
        labelled = np.unique(truth.label[~truth.crowd]).tolist()
        parts: dict[int, list[_Ranking]] = {label: [] for label in labelled}
        for chunk in self._chunks():
            found, image = _joined(chunk)
            starts = np.searchsorted(image, list(chunk))
            by_image = (near_pairs(own, truth, self._objects[i]) for i, own in chunk.items())
            pairs = Pairs.joined(
                [each._replace(row=each.row + n) for each, n in zip(by_image, starts, strict=True)]
            )
            rows, pairs.row[:] = np.unique(pairs.row, return_inverse=True)
            verdicts = judge(found.take(rows), truth, pairs, self._areas, self.protocol)
            near = np.zeros(len(image), bool)
            near[rows] = True
            area = found.areas
            inside = [(low <= area) & (area <= high) for low, high in self._areas]
            sizes = np.packbits(inside, axis=0, bitorder="little")[0]
            for label, own_parts in parts.items():
                own = found.label == label
                columns = (column[own] for column in (found.score, image, sizes, near))
                own_parts.append(_Ranking._make([*columns, verdicts[own[near]]]))
        return {label: _ranked(parts.pop(label)) for label in labelled}

    def by_image(self) -> Iterator[tuple[Found, np.ndarray]]:
        """Each image's detections that can be judged, under the cap, and its rows of the labels."""
        for index, objects in enumerate(self._objects):
            found = self.detections.of_image(index)
            if unlabelled := self.labels.unlabelled.get(index):
                found = found.take(~np.isin(found.label, unlabelled))
            yield _capped(found, self.protocol.max_dets), objects

    def _chunks(self) -> Iterator[dict[int, Found]]:
        """Consecutive images, each with its detections under the cap."""
        chunk, size = {}, 0
        for index, (found, objects) in enumerate(self.by_image()):
            chunk[index] = found
            size += len(found.score) + len(objects)
            if size >= DETECTIONS_AT_ONCE or index == len(self._objects) - 1:
                yield chunk
                chunk, size = {}, 0


def _capped(found: Found, cap: int | None) -> Found:
    if cap is None or len(found.score) <= cap:
        return found
    order = np.lexsort((-found.score, found.label))
    labels = found.label[order]
    return found.take(order[np.arange(len(order)) - np.searchsorted(labels, labels) < cap])


def _joined(chunk: Mapping[int, Found]) -> tuple[Found, np.ndarray]:
    image = np.repeat(np.array(list(chunk), np.int32), [len(own.score) for own in chunk.values()])
    return Found._make(map(np.concatenate, zip(*chunk.values(), strict=True))), image


def _ranked(parts: list[_Ranking]) -> _Ranking:
    """Equal scores keep the order of their images, as in pycocotools."""
    score, image, sizes, near, verdicts = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    order = np.argsort(-score, kind="stable")
    verdicts = verdicts[np.argsort(-score[near], kind="stable")]
    return _Ranking(score[order], image[order], sizes[order], near[order], verdicts)


def _errors_before_hits(verdicts: np.ndarray, far_before: np.ndarray) -> np.ndarray:
    return (far_before + np.cumsum(verdicts == FALSE_ALARM))[verdicts == HIT]


def interpolated(false_alarms: np.ndarray, objects: int, points: np.ndarray) -> np.ndarray:
    """At each recall point, the best precision from there on, given the errors before each hit."""
    hits = np.arange(1, len(false_alarms) + 1)
    envelope = np.maximum.accumulate((hits / (hits + false_alarms))[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(hits / objects, points)]
