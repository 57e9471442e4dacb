"""The boxes found in one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

# (B, S, S, 3) RGB uint8 -> per image: boxes (N, 4) in input pixels, scores (N,), labels (N,)
DetectBatch = Callable[[np.ndarray], Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]]


@dataclass(frozen=True, eq=False)
class Detections:
    boxes: np.ndarray  # (N, 4) float64 xyxy, in the image's own pixels
    scores: np.ndarray  # (N,) float32
    labels: np.ndarray  # (N,) int64 indices into the model's classes

    @classmethod
    def of(cls, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> "Detections":
        """Convert to the types above, and drop boxes that clipping left with no area."""
        boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        found = cls(boxes, np.asarray(scores, np.float32), np.asarray(labels, np.int64))
        return found[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(
            np.concatenate([np.empty((0, 4)), *(part.boxes for part in parts)]),
            np.concatenate([np.empty(0, np.float32), *(part.scores for part in parts)]),
            np.concatenate([np.empty(0, np.int64), *(part.labels for part in parts)]),
        )

    @property
    def centres(self) -> np.ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[selection], self.scores[selection], self.labels[selection])


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) intersection over union of boxes that have an area."""
    a, b = first[:, None], second[None]
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    shared = width.clip(min=0) * height.clip(min=0)
    return shared / (box_areas(a) + box_areas(b) - shared)
