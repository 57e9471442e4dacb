"""The box type, upright. Only it and its rotated form know how a box's numbers lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmrs.geometry.affine import map_points
from mmrs.geometry.suppression import survivors


class Boxes:
    """N upright boxes in float64. No method changes them.

    `corners` is the form in which boxes are exchanged and mapped. `values` is the form that a
    network's box coder takes, which for upright boxes is the envelope.
    """

    __slots__ = ("values",)
    NUMBERS = 4

    def __init__(self, values: ArrayLike = ()) -> None:
        """From rows of x1, y1, x2, y2."""
        self.values = np.asarray(values, np.float64)
        if self.values.size and self.values.shape[-1] != self.NUMBERS:
            raise ValueError(
                f"such a box has {self.NUMBERS} numbers, and these are {self.values.shape}"
            )
        self.values = self.values.reshape(-1, self.NUMBERS)

    @staticmethod
    def of(values: ArrayLike) -> "Boxes":
        """Return upright or rotated boxes, by how many numbers each has."""
        kinds = {kind.NUMBERS: kind for kind in Boxes.__subclasses__()}
        return kinds.get(np.shape(values)[-1], Boxes)(values)

    @property
    def is_rotated(self) -> bool:
        return self.NUMBERS != 4

    @classmethod
    def around(cls, points: np.ndarray) -> "Boxes":
        """The least boxes that hold each of (N, K, 2) sets of points."""
        return Boxes(np.concatenate([points.min(1), points.max(1)], axis=1))

    @classmethod
    def from_xywh(cls, rows: ArrayLike) -> "Boxes":
        return Boxes(np.asarray(rows, np.float64).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4))

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        if len({part.NUMBERS for part in parts}) > 1:
            return Boxes.of(np.concatenate([part.corners.reshape(-1, 8) for part in parts]))
        return Boxes.of(np.concatenate([part.values for part in parts]) if parts else ())

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, selection: Any) -> "Boxes":
        return type(self)(self.values[selection])

    @property
    def envelopes(self) -> np.ndarray:
        """(N, 4) x1, y1, x2, y2."""
        return self.values

    @property
    def xywh(self) -> np.ndarray:
        """The envelopes as COCO writes them."""
        return np.hstack([(ends := self.envelopes)[:, :2], ends[:, 2:] - ends[:, :2]])

    @property
    def corners(self) -> np.ndarray:
        """(N, 4, 2): top left, top right, bottom right, bottom left."""
        return self.values[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)

    @property
    def centres(self) -> np.ndarray:
        return (self.values[:, :2] + self.values[:, 2:]) / 2

    @property
    def sides(self) -> np.ndarray:
        """(N, 2) widths and heights."""
        return self.values[:, 2:] - self.values[:, :2]

    @property
    def areas(self) -> np.ndarray:
        return self.sides.prod(1)

    @property
    def has_area(self) -> np.ndarray:
        return self.sides.min(1) > 0

    def moved(self, x: float, y: float) -> "Boxes":
        return type(self)(self.values + np.array([x, y] * (self.NUMBERS // 2)))

    def mapped(self, matrix: np.ndarray) -> "Boxes":
        """The boxes around these ones' corners, after an affine map."""
        (a, b), (c, d) = matrix[:2, :2].tolist()
        # Scales, flips and quarter turns keep a box upright, so two corners are enough.
        points = self.values.reshape(-1, 2, 2) if b == c == 0 or a == d == 0 else self.corners
        return Boxes.around(map_points(points, matrix))

    def squared(self) -> "Boxes":
        """The least rectangles around them, which upright boxes are."""
        return self

    def clipped(self, x1: float, y1: float, x2: float, y2: float) -> "Boxes":
        """Their parts inside a rectangle. A box that lies outside it is left with no area."""
        return Boxes(np.minimum(np.maximum(self.values, [x1, y1, x1, y1]), [x2, y2, x2, y2]))

    def overlap(self, others: "Boxes") -> np.ndarray:
        """(N, M) intersection over union, of boxes that have an area."""
        if others.is_rotated:
            return others.overlap(self).T
        a, b = self.values[:, None], others.values[None]
        width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
        height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
        shared = width.clip(min=0) * height.clip(min=0)
        return shared / (self.areas[:, None] + others.areas - shared)

    def suppress(self, iou: float) -> np.ndarray:
        """Indices of the boxes that no earlier survivor overlaps by more than `iou`."""
        return survivors(self.values, iou)

    def fused(self, weights: np.ndarray) -> "Boxes":
        """One box, the weighted mean of several views of an object."""
        return Boxes(weights @ self.values / weights.sum())

    def joined(self) -> "Boxes":
        """One box around several parts of an object."""
        return Boxes.around(self.corners.reshape(1, -1, 2))
