"""Matching of detections to labels, by hotcoco."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np

from mmrs.evaluation.columns import Results, detection_columns, label_columns
from mmrs.evaluation.protocols import ANY_SIZE, IOU_THRESHOLDS, choose_protocol


@dataclass(frozen=True)
class ClassMatches:
    """The detections of one class, best first, less those that fall on a crowd region.

    `score`, `image` and `hit` have one entry per detection; `objects` counts each image's labels.
    """

    score: np.ndarray
    image: np.ndarray
    hit: np.ndarray
    objects: np.ndarray


class Matcher:
    """One detector's results against one set of labels, under one protocol."""

    def __init__(
        self, labels: Mapping[str, Any], predictions: Results, protocol: str = "auto"
    ) -> None:
        self.labels = truth = label_columns(labels)
        self.detections = found = detection_columns(predictions, truth)
        self.protocol = choose_protocol(protocol, truth.most_in_an_image)
        self._truth = hotcoco.COCO.from_arrays(
            [{"id": index + 1, "width": 0, "height": 0} for index in range(len(truth.images))],
            [{"id": index + 1, "name": name} for index, name in enumerate(truth.classes)],
            truth.image + 1,
            truth.label + 1,
            truth.boxes,
            area=truth.area,
            iscrowd=truth.crowd,
        )
        self._found = self._truth.load_res(
            np.column_stack([found.image + 1, found.boxes, found.score, found.label + 1])
        )

    def precision(self) -> np.ndarray:
        """Interpolated precision as (IoU, recall, class, size), NaN where there is no label.

        Size 0 is any size; the protocol's ranges follow.
        """
        evaluator = self._evaluator(IOU_THRESHOLDS, [ANY_SIZE, *self.protocol.sizes.values()])
        evaluator.evaluate()
        evaluator.accumulate()
        precision = np.asarray((evaluator.eval or {})["precision"])[..., 0]
        return np.where(precision < 0, np.nan, precision)

    def matches(self, iou_threshold: float) -> dict[str, ClassMatches]:
        """The verdict on each detection, for the classes that have labels."""
        truth = self.labels
        matches = {}
        for label, name in enumerate(truth.classes):
            objects = np.bincount(
                truth.image[(truth.label == label) & ~truth.crowd], minlength=len(truth.images)
            )
            if objects.any():
                # One class at a time, because hotcoco hands its verdicts over as Python lists.
                evaluator = self._evaluator([iou_threshold], [ANY_SIZE])
                evaluator.params.cat_ids = [label + 1]
                evaluator.evaluate()
                matches[name] = _ranked(evaluator.eval_imgs, objects)
        return matches

    def confusion(self, min_score: float) -> np.ndarray:
        """Counts at IoU 0.5 as (labelled class, detected class), with the background last."""
        evaluator = self._evaluator([0.5], [ANY_SIZE])
        # Here hotcoco applies the cap to an image's classes together.
        cap = self.protocol.max_dets * len(self.labels.classes)
        return evaluator.confusion_matrix(0.5, cap, min_score)["matrix"].astype(np.int64)

    def _evaluator(
        self, iou_thresholds: Iterable[float], sizes: list[tuple[float, float]]
    ) -> hotcoco.COCOeval:
        evaluator = hotcoco.COCOeval(self._truth, self._found, "bbox")
        evaluator.params.iou_thrs = [float(threshold) for threshold in iou_thresholds]
        evaluator.params.max_dets = [self.protocol.max_dets]
        evaluator.params.area_rng = [[low**2, high**2] for low, high in sizes]
        evaluator.params.area_rng_lbl = ["all", *map(str, sizes[1:])]
        return evaluator


def _ranked(verdicts: list[dict[str, Any] | None], objects: np.ndarray) -> ClassMatches:
    images = [image for image in verdicts if image and image["dtScores"]]
    score = np.array([value for image in images for value in image["dtScores"]], np.float64)
    matched, ignored = (
        np.array([value for image in images for value in image[key][0]], bool)
        for key in ("dtMatched", "dtIgnore")
    )
    owners = np.array([image["image_id"] - 1 for image in images], np.int64)
    image_index = np.repeat(owners, [len(image["dtScores"]) for image in images])
    order = np.lexsort((image_index, -score))
    order = order[~ignored[order]]
    return ClassMatches(score[order], image_index[order], matched[order], objects)
