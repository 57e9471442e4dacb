"""Labels from a first model, for images that have none or too few."""

from pathlib import Path

import numpy as np
from reporting import SAME_OBJECT
from sheets import Sample

from mmrs import Detector
from mmrs.geometry import Objects, scaling
from mmrs.imagery import PAD_VALUE

FAINT = 0.03
LEAST_LENGTH = 9  # pixels; a car is longer in any of these images


class Teacher:
    """With a `second` model, it reports only the vehicles that this one sees at least faintly."""

    def __init__(
        self, model: Path, doubtful: float, sure: float, second: Path | None = None
    ) -> None:
        self.detector, self.sure = Detector(model, score_thr=doubtful, tta=True), sure
        self.second = second and Detector(second, score_thr=FAINT, classes=["vehicle"])

    def labelled(self, sample: Sample, zoom: float, classes: list[int]) -> Sample:
        """With sure detections added to its labels, and doubtful ones painted out."""
        found = self.detector(pixels := sample.scaled(zoom).pixels).objects
        if self.second:
            is_seen = (found.boxes.overlap(self.second(pixels).objects.boxes) > 0.4).any(1)
            found = found[is_seen | (found.labels != 0)]
        found = found[np.isin(found.labels, classes)].mapped(scaling(1 / zoom, 1 / zoom))
        found = found[found.boxes.sides.max(1) >= LEAST_LENGTH]
        found = found[found.boxes.suppress(SAME_OBJECT)]
        found = found[cover(sample.mask(sample.objects), found) < 0.4]
        objects = Objects.concatenate([sample.objects, found[found.scores >= self.sure]])
        doubtful = found[(found.scores < self.sure) & (cover(sample.mask(objects), found) < 0.4)]
        is_hidden = sample.mask(doubtful) > sample.mask(objects)
        pixels = np.where(is_hidden[..., None], np.uint8(PAD_VALUE), sample.pixels)
        return sample._replace(pixels=pixels, objects=objects)


def cover(mask: np.ndarray, found: Objects) -> np.ndarray:
    """The share of each box that lies in the mask."""
    corners = found.boxes.envelopes.astype(int).clip(0)
    return np.array([mask[y1 : y2 + 1, x1 : x2 + 1].mean() for x1, y1, x2, y2 in corners])
