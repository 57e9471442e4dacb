"""What every runner of a network shares."""

from collections.abc import Iterable

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects
from mmrs.geometry.selection import select
from mmrs.models.card import ModelCard


class Backend:
    """Runs a model on (B, H, W, bands) uint8 batches. Subclasses supply `decode`."""

    is_gpu = False
    precision = "fp32"
    takes_any_size = False  # or only the square that its card states
    workers = 0  # threads that should each call it with one image; with none, it takes batches

    def __init__(self, card: ModelCard) -> None:
        self.card = card

    def specialised(self) -> "Backend":
        """Return a runner that may take longer to prepare for each shape, and then runs faster."""
        return self

    def decode(self, images: np.ndarray, score_thr: float) -> Iterable[tuple[Boxes, np.ndarray]]:
        """Per image, boxes and their (N, classes) scores before NMS. Low ones may be left out."""
        raise NotImplementedError

    def __call__(self, images: np.ndarray, score_thr: float) -> list[Objects]:
        """Each image's detections, in input pixels."""
        results = []
        for boxes, scores in self.decode(images, score_thr):
            if np.isnan(scores).any():
                raise UserError(
                    "the model's scores are not numbers: its weights are damaged, "
                    "or overflow in half precision."
                )
            results.append(select(boxes, scores, {**self.card.test_cfg, "score_thr": score_thr}))
        return results
