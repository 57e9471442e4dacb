"""The boxes found in one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .georeference import Georeference

# (B, S, S, 3) RGB uint8 -> per image: boxes (N, 4) in input pixels, scores (N,), labels (N,)
DetectBatch = Callable[[np.ndarray], Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]]


@dataclass(frozen=True, eq=False)
class Detections:
    boxes: np.ndarray  # (N, 4) float64 xyxy, in the image's own pixels
    scores: np.ndarray  # (N,) float32
    labels: np.ndarray  # (N,) int64 indices into the model's classes

    @staticmethod
    def of(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> "Detections":
        """Convert to the types above, and drop boxes that clipping left with no area."""
        boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        found = Detections(boxes, np.asarray(scores, np.float32), np.asarray(labels, np.int64))
        return found[(boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])]

    @staticmethod
    def concatenate(parts: Sequence["Detections"]) -> "Detections":
        return Detections(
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


@dataclass(frozen=True, eq=False)
class Prediction(Detections):
    """Detections, best first, with what is needed to name them and put them on a map."""

    classes: tuple[str, ...]
    source: str
    size: tuple[int, int]  # width, height
    sizes_in_metres: np.ndarray  # (N, 2) widths and heights on the ground; NaN with no CRS
    georeference: Georeference | None = None
    notes: tuple[str, ...] = ()  # how the image was read: its stretch, scale and tiles

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    @property
    def is_on_earth(self) -> bool:
        return self.georeference is not None and self.georeference.is_on_earth


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, M) intersection over union of boxes that have an area."""
    a, b = first[:, None], second[None]
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    shared = width.clip(min=0) * height.clip(min=0)
    return shared / (box_areas(a) + box_areas(b) - shared)
