"""What every runner of a network shares."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects
from mmrs.geometry.selection import low_confidence, select
from mmrs.models.card import ModelCard

LEAST_LOW_CONFIDENCE = 0.03  # the least score that hints at a missed object


class Backend:
    """Runs a model on (B, H, W, bands) uint8 batches. Subclasses supply `decode`."""

    is_gpu = False
    precision = "fp32"
    takes_any_size = False  # or only the square that its card states
    workers = 0  # threads that should each call it at once; with none, it takes batches of any size
    worker_batch = 1  # the images that each of those gives it
    trained_on: Sequence[str] = ()  # as a checkpoint has it
    muted: tuple[int, ...] = ()  # labels whose scores count as zero

    def __init__(self, card: ModelCard) -> None:
        self.card = card

    def specialised(self) -> "Backend":
        """Return a runner that may take longer to prepare for each shape, and then runs faster."""
        return self

    def unrecorded(self) -> "Backend":
        """Return a runner for a passing shape, which leaves a recorded CUDA graph as it is."""
        return self

    def muting(self, labels: tuple[int, ...]) -> "Backend":
        """Return a runner of the same network that finds every class but these."""
        if labels == self.muted:
            return self
        twin = copy.copy(self)
        twin.muted = labels
        return twin

    def release(self) -> None:
        """Free the memory that it works in, which its next call then takes time to set up."""

    def decode(self, images: np.ndarray, score_thr: float) -> Iterable[tuple[Boxes, np.ndarray]]:
        """Per image, boxes and their (N, classes) scores before NMS. Low ones may be left out."""
        raise NotImplementedError

    def __call__(
        self, images: np.ndarray, score_thr: float, thresholds: np.ndarray | None = None
    ) -> list[Objects]:
        """Return each image's detections, in input pixels.

        Given each class's threshold as `thresholds`, low-confidence ones follow, marked ignored.
        """
        results, least = (
            [],
            score_thr if thresholds is None else min(score_thr, LEAST_LOW_CONFIDENCE),
        )
        for boxes, scores in self.decode(images, least):
            if np.isnan(scores).any():
                raise UserError(
                    "the model's scores are not numbers: its weights are damaged, "
                    "or overflow in half precision."
                )
            if self.muted:
                scores = scores.copy()
                scores[:, self.muted] = 0
            found = select(boxes, scores, {**self.card.test_cfg, "score_thr": score_thr})
            if thresholds is not None and len(scores):
                found = Objects.concatenate(
                    [found, low_confidence(boxes, scores, LEAST_LOW_CONFIDENCE, thresholds)]
                )
            results.append(found)
        return results
