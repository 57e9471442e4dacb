"""The head: one hidden layer on a cell's features, to a score for each class and a box."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from mmrs.geometry import Boxes
from mmrs.models.heatmap import OBJECT_SIDE, STRIDE
from mmrs.quick.features import Maps

# A box is four outputs: its centre from the cell's, and the logarithms of its sides. These units
# give all four a spread of about one.
OFFSET_UNIT, LOG_SIDE_UNIT, MOST_LOG_SIDE = OBJECT_SIDE / 4, 0.5, 3.0


class Head(NamedTuple):
    hidden_weights: np.ndarray  # (features, units)
    hidden_biases: np.ndarray
    output_weights: np.ndarray  # (units, 4 + classes)
    output_biases: np.ndarray

    @classmethod
    def mean_of(cls, heads: Sequence["Head"]) -> "Head":
        """Return one wider head, whose outputs are the mean of theirs."""
        weights, biases, output_weights, output_biases = zip(*heads, strict=True)
        return cls(
            np.hstack(weights),
            np.hstack(biases),
            np.vstack(output_weights) / len(heads),
            np.mean(output_biases, 0),
        )

    def by_level(self, channels: Sequence[int]) -> list[np.ndarray]:
        """Return the hidden weights of each level, given the levels' widths."""
        return np.split(self.hidden_weights, np.cumsum(channels)[:-1])

    def peaks(self, maps: Maps) -> tuple[Boxes, np.ndarray]:
        """Return the boxes and (N, classes) scores of the cells that beat their neighbours.

        `graph.py` writes the same steps as ONNX.
        """
        height, width, _ = maps[0].shape
        # The first layer is linear, so a coarse level is enlarged after it, when it is narrow.
        finest, *coarser = (
            (level.reshape(-1, len(weights)) @ weights).reshape(*level.shape[:2], -1)
            for level, weights in zip(maps, self.by_level([m.shape[2] for m in maps]), strict=True)
        )
        for level in coarser:
            finest += cv2.resize(level, (width, height))
        finest += self.hidden_biases
        outputs = np.maximum(finest, 0, out=finest) @ self.output_weights + self.output_biases
        logits = outputs[..., 4:]
        best = logits.max(2)
        row, column = np.nonzero(best >= cv2.dilate(best, np.ones((3, 3))))
        offsets, log_sides = np.split(outputs[row, column, :4], 2, 1)
        centres = (np.column_stack([column, row]) + 0.5) * STRIDE + OFFSET_UNIT * offsets
        halves = (
            OBJECT_SIDE
            / 2
            * np.exp((LOG_SIDE_UNIT * log_sides).clip(-MOST_LOG_SIDE, MOST_LOG_SIDE))
        )
        return Boxes(np.hstack([centres - halves, centres + halves])), expit(logits[row, column])


def encode_boxes(boxes: np.ndarray) -> np.ndarray:
    """Return the outputs that give these offsets and sides."""
    log_sides = np.log(np.maximum(boxes[:, 2:], 1) / OBJECT_SIDE)
    return np.hstack([boxes[:, :2] / OFFSET_UNIT, log_sides / LOG_SIDE_UNIT])
