"""Feeding and reading a graph that Ultralytics exported, in whichever runtime.

It takes RGB from 0 to 1, as batch x bands x rows x columns, and has one of two outputs:

dense   batch x (4 + classes) x anchors: centre, width and height, then each class's score
listed  batch x places x 6: x1, y1, x2, y2, score and class, from a head with no need of NMS
        (YOLOv10, YOLO26) or a graph that holds its own (`nms=True`)

A rotated box always has a centre, a width and a height, and one more number last: its angle.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, RotatedBoxes
from mmrs.geometry.selection import ALWAYS_KEPT, select
from mmrs.imagery import PAD_VALUE
from mmrs.inference.merging import same_class_iou
from mmrs.models.card import ModelCard

Run = Callable[[np.ndarray], np.ndarray]  # from the graph's input to its output

_NMS_IOU = 0.7  # Ultralytics' default, for both kinds of box
_MOST_DOUBTFUL = 3000  # candidates under ALWAYS_KEPT that enter NMS
# A crowded image is halved up to so many times. Each part is shown with this share of it around.
_MOST_HALVINGS, _CONTEXT = 5, 1 / 16
_SLACK = 2  # px that an object's centre may move between two views
# The graph's own rotated NMS sees five candidates for each place, and an object has some 15.
_ROTATED_NMS_FILLS = 1 / 3


@dataclass(frozen=True)
class UltralyticsGraph:
    name: str
    card: ModelCard
    batch: int  # the images that it must be given at once
    bands: int
    dtype: type
    holds_nms: bool
    says_listed: bool  # an older file shows it only by its output's shape

    def decode(
        self, run: Run, images: np.ndarray, score_thr: float
    ) -> Iterator[tuple[Boxes, np.ndarray]]:
        """As `Backend.decode`, but after NMS."""
        for image, output in zip(images, self._outputs(run, images), strict=True):
            if self._is_dense(output):
                found = self._from_dense(output, score_thr)
            else:
                found = self._from_lists(run, image, output, score_thr)
            scores = np.zeros((len(found), len(self.card.classes)), np.float32)
            scores[np.arange(len(found)), found.labels] = found.scores
            yield found.boxes, scores

    @property
    def _is_rotated(self) -> bool:
        return self.card.boxes == "rotated"

    def _outputs(self, run: Run, images: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(images), self.batch):
            given = images[start : start + self.batch]
            inputs = np.zeros((self.batch, self.bands, *images.shape[1:3]), np.float32)
            for planes, image in zip(inputs, given, strict=False):
                pixels = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if self.bands == 1 else image
                for plane, band in zip(planes, cv2.split(pixels), strict=True):
                    np.divide(band, np.float32(255), out=plane)
            outputs = run(inputs.astype(self.dtype, copy=False))[: len(given)]
            if np.isnan(outputs).any():
                raise UserError(f"{self.name}: its outputs are not numbers. Export it in fp32.")
            yield from outputs.astype(np.float32, copy=False)

    def _is_dense(self, output: np.ndarray) -> bool:
        classes, angles = len(self.card.classes), int(self._is_rotated)
        if output.ndim == 2:
            if not self.says_listed and len(output) == 4 + classes + angles:
                return True
            if output.shape[1] == 6 + angles and np.isin(output[:, 5], range(classes)).all():
                return False
        raise UserError(
            f"{self.name}: its output, of shape {output.shape}, does not hold boxes of the "
            f"{classes} classes that it names. Export it again."
        )

    def _from_dense(self, output: np.ndarray, score_thr: float) -> Objects:
        scores = output[4 : 4 + len(self.card.classes)]
        rows = output[:, scores.max(0) > score_thr].T
        scores = rows[:, 4 : 4 + len(scores)]
        settings = {**self.card.test_cfg, "score_thr": score_thr, "nms_pre": _MOST_DOUBTFUL}
        if not self._is_rotated:
            boxes = Boxes(
                np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
            )
            return select(boxes, scores, settings | {"nms": {"iou_threshold": _NMS_IOU}})
        found = select(_rotated(rows), scores, settings | {"max_per_img": _MOST_DOUBTFUL})
        return found[~_are_outranked(found)]

    def _from_lists(
        self, run: Run, image: np.ndarray, output: np.ndarray, score_thr: float
    ) -> Objects:
        """A list has a fixed length, usually 300, and a car park may hold more.

        So while a list is full, each half of its part of the image is shown alone, on grey.
        """
        found, (height, width) = self._listed(output, score_thr), image.shape[:2]
        crowded = [np.array([0, 0, width, height])] if self._is_full(output, score_thr) else []
        for _ in range(_MOST_HALVINGS):
            halves, crowded = [half for part in crowded for half in _halves(part)], []
            for half in halves:
                (output,) = self._outputs(run, _on_grey(image, half)[None])
                seen = self._listed(output, score_thr)
                centres = seen.boxes.centres
                seen = seen[((centres >= half[:2] - _SLACK) & (centres < half[2:] + _SLACK)).all(1)]
                is_new = seen.boxes.overlap(found.boxes).max(1, initial=0) < same_class_iou(
                    seen.boxes
                )
                found = Objects.concatenate([found, seen[is_new]])
                if self._is_full(output, score_thr):
                    crowded.append(half)
        return found

    def _listed(self, output: np.ndarray, score_thr: float) -> Objects:
        rows = output[output[:, 4] > score_thr]
        boxes = _rotated(rows) if self._is_rotated else Boxes(rows[:, :4])
        return Objects.of(boxes, rows[:, 5], rows[:, 4])[boxes.has_area]

    def _is_full(self, output: np.ndarray, score_thr: float) -> bool:
        share = _ROTATED_NMS_FILLS if self._is_rotated and self.holds_nms else 1
        return bool((output[:, 4] > max(score_thr, ALWAYS_KEPT)).sum() >= share * len(output))


def _rotated(rows: np.ndarray) -> RotatedBoxes:
    """From rows that begin with a centre, a width and a height, and end with an angle."""
    rows = rows.astype(np.float64)
    cos, sin = np.cos(rows[:, -1]), np.sin(rows[:, -1])
    along = np.column_stack([cos, sin]) * rows[:, 2:3] / 2
    across = np.column_stack([-sin, cos]) * rows[:, 3:4] / 2
    offsets = np.stack([-along - across, along - across, along + across, across - along], axis=1)
    return RotatedBoxes.of_corners(rows[:, None, :2] + offsets)


def _are_outranked(found: Objects) -> np.ndarray:
    """Which rotated boxes, sorted best first, Ultralytics' NMS drops.

    It is Fast NMS (Bolya et al., 2019), in which a dropped box still suppresses, by ProbIoU
    (Llerena et al., 2021), which compares boxes as Gaussians.
    """
    centres = found.boxes.centres
    offsets = found.boxes.corners - centres[:, None]
    covariances = offsets.swapaxes(1, 2) @ offsets / 12  # of a uniform rectangle

    # Boxes that are so alike have their centres within half of either's length.
    order = np.argsort(centres[:, 0])
    xs, reach = centres[order, 0], found.boxes.sides.max(1)[order] / 2
    counts = np.searchsorted(xs, xs + reach, "right") - np.arange(1, len(xs) + 1)
    first = np.repeat(np.arange(len(xs)), counts)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    reach, first, second = reach[first], order[first], order[second]
    are_near = np.abs(centres[first, 1] - centres[second, 1]) <= reach
    are_rivals = are_near & (found.labels[first] == found.labels[second])
    first, second = first[are_rivals], second[are_rivals]

    (xx, xy), (_, yy) = ((covariances[first] + covariances[second]) / 2).transpose(1, 2, 0)
    dx, dy = (centres[first] - centres[second]).T
    determinants, areas = xx * yy - xy**2, found.boxes.areas
    with np.errstate(divide="ignore", invalid="ignore"):  # a box may have no area
        bhattacharyya = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinants / 8
        bhattacharyya += np.log(determinants * 144 / (areas[first] * areas[second])) / 2
    are_alike = 1 - np.exp(-bhattacharyya) < (1 - _NMS_IOU) ** 2
    is_outranked = np.zeros(len(found), bool)
    is_outranked[np.maximum(first, second)[are_alike]] = True
    return is_outranked


def _halves(part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut x1, y1, x2, y2 across its longer side."""
    axis, first, second = int(np.argmax(part[2:] - part[:2])), part.copy(), part.copy()
    first[axis + 2] = second[axis] = (part[axis] + part[axis + 2]) // 2
    return first, second


def _on_grey(image: np.ndarray, part: np.ndarray) -> np.ndarray:
    margin = int(_CONTEXT * max(image.shape[:2]))
    (x1, y1), (x2, y2) = (part[:2] - margin).clip(min=0), part[2:] + margin
    shown = np.full_like(image, PAD_VALUE)
    shown[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    return shown
