"""The objects in an image, whether they were labelled or detected."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmrs.geometry.boxes import Boxes


@dataclass(frozen=True, eq=False, slots=True)
class Objects:
    boxes: Boxes
    labels: np.ndarray  # (N,) int64 indices into some list of classes
    scores: np.ndarray  # (N,) float32; a label's is 1
    ignored: np.ndarray  # (N,) bool: a region, such as a crowd, where nothing is right or wrong

    @staticmethod
    def of(
        boxes: Boxes | ArrayLike = (),
        labels: ArrayLike = 0,
        scores: ArrayLike = 1,
        ignored: ArrayLike = False,
    ) -> "Objects":
        """Build them from columns of any type. One value stands for a whole column."""
        boxes = boxes if isinstance(boxes, Boxes) else Boxes.of(boxes)
        columns = ((labels, np.int64), (scores, np.float32), (ignored, np.bool_))
        return Objects(boxes, *(np.full(len(boxes), np.asarray(c), kind) for c, kind in columns))

    @staticmethod
    def concatenate(parts: Sequence["Objects"]) -> "Objects":
        if not parts:
            return Objects.of()
        boxes, *columns = zip(*((p.boxes, *p._columns) for p in parts), strict=True)
        return Objects(Boxes.concatenate(boxes), *map(np.concatenate, columns))

    @property
    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.labels, self.scores, self.ignored

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, selection: Any) -> "Objects":
        """Select by a mask, a slice or a list of indices."""
        return Objects(self.boxes[selection], *(column[selection] for column in self._columns))

    def with_boxes(self, boxes: Boxes) -> "Objects":
        return Objects(boxes, *self._columns)

    def moved(self, x: float, y: float) -> "Objects":
        return self.with_boxes(self.boxes.moved(x, y))

    def mapped(self, matrix: np.ndarray) -> "Objects":
        return self.with_boxes(self.boxes.mapped(matrix))

    def inside(self, width: float, height: float) -> "Objects":
        """Return the objects that reach into an image of this size, cut to it."""
        boxes = self.boxes.clipped(0, 0, width, height)
        return self.with_boxes(boxes)[boxes.has_area]

    def best_first(self) -> "Objects":
        return self[np.argsort(-self.scores, kind="stable")]
