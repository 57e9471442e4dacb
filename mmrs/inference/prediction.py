"""What was found in one image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmrs.geometry import Georeference, Objects


@dataclass(frozen=True, eq=False)
class Prediction:
    """Detections, best first, with what is needed to name them and put them on a map."""

    objects: Objects  # in the image's own pixels
    classes: tuple[str, ...]
    source: str
    georeference: Georeference
    notes: tuple[str, ...] = ()  # how the image was read: its stretch, scale and tiles

    def __len__(self) -> int:
        return len(self.objects)

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) x1, y1, x2, y2."""
        return self.objects.boxes.envelopes

    @property
    def scores(self) -> np.ndarray:
        return self.objects.scores

    @property
    def labels(self) -> np.ndarray:
        return self.objects.labels

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    @cached_property
    def sizes_in_metres(self) -> np.ndarray:
        """(N, 2) widths and heights on the ground; NaN with no CRS."""
        return self.georeference.sides_in_metres(self.objects.boxes)
