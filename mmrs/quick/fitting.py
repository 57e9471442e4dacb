"""Fitting several heads at once with Adam, each without one fold of the rows."""

import numpy as np
from scipy.special import expit

from mmrs.models.heatmap import LEAST_TARGET_FOR_BOX
from mmrs.quick.examples import Rows
from mmrs.quick.head import Head, encode_boxes

FOLDS, UNITS = 3, 32
_BATCH, _ROWS_A_STEP, _STEPS = 384, 100, (150, 900)
_RATE, _WARM_UP, _DECAY, _DROPOUT = 3e-3, 10, 3.0, 0.3
_MOMENTUM, _SQUARES_MOMENTUM = 0.9, 0.99
_NEAR = 0.1  # the least target of a cell that is near an object
_BOX_WEIGHT, _BOX_ERROR_CAP = 0.5, 0.5
_STARTING_LOGIT = -2.0


def fit_heads(rows: Rows, folds: np.ndarray, rng: np.random.Generator) -> list[Head]:
    """Return a head for each fold. It standardises the features in place.

    The heads' hidden units stand side by side, so one matrix product serves them all.
    """
    features, is_known = rows.features, ~np.isnan(rows.scores)
    sample = features[:: 1 + len(features) // 5000]
    mean, spread = sample.mean(0), sample.std(0)
    spread += 0.1 * spread.mean() + 1e-6  # or a channel that is nearly dead would be all noise
    features -= mean
    features /= spread
    scores, boxes = np.nan_to_num(rows.scores), encode_boxes(rows.boxes)
    strength, learns = scores.max(1), (folds != np.arange(FOLDS)[:, None])[..., None]
    near, far = np.flatnonzero(strength > _NEAR), np.flatnonzero(strength <= _NEAR)
    box_weights = (_BOX_WEIGHT * strength * (strength > LEAST_TARGET_FOR_BOX))[:, None]
    far = far if len(far) else near
    # A rare class is drawn more often than its share, though less than a common one.
    labels = scores[near].argmax(1)
    near_chances = _as_chances(np.bincount(labels)[labels] ** -0.5)

    def random(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32) * 0.5 * shape[-2] ** -0.5

    biases = np.r_[boxes[near].mean(0), [_STARTING_LOGIT] * scores.shape[1]].astype(np.float32)
    weights = Head(
        random(features.shape[1], FOLDS * UNITS),
        np.zeros(FOLDS * UNITS, np.float32),
        random(FOLDS, UNITS, len(biases)),
        np.tile(biases, (FOLDS, 1, 1)),
    )

    def hidden_of(inputs: np.ndarray) -> np.ndarray:
        """(folds, rows, units)"""
        hidden = np.maximum(inputs @ weights.hidden_weights + weights.hidden_biases, 0)
        return hidden.reshape(len(inputs), FOLDS, UNITS).swapaxes(0, 1)

    def draw(steps: int, far_chances: np.ndarray | None) -> np.ndarray:
        shape = steps, _BATCH // 2
        return np.hstack(
            [rng.choice(near, shape, p=near_chances), rng.choice(far, shape, p=far_chances)]
        )

    steps = int(np.clip(len(features) // _ROWS_A_STEP, *_STEPS))
    optimiser, batches = _Adam(weights), draw(steps, None)
    for step in range(steps):
        if step in (steps // 4, steps // 2):
            # Most ground is easy, so half the draws go by how far the heads mistake it.
            outputs = hidden_of(features)[:, far] @ weights.output_weights + weights.output_biases
            mistaken = (expit(outputs[..., 4:]) * learns[:, far] * is_known[far]).max((0, 2))
            batches = draw(steps, _as_chances(mistaken + mistaken.mean() + 1e-9))
        batch = batches[step]
        inputs = features[batch]
        kept = (rng.random((FOLDS, _BATCH, UNITS), np.float32) > _DROPOUT) / np.float32(
            1 - _DROPOUT
        )
        hidden = hidden_of(inputs) * kept
        outputs = hidden @ weights.output_weights + weights.output_biases
        # The gradients of a Huber loss on boxes, and of cross-entropy on scores.
        box_errors = (outputs[..., :4] - boxes[batch]).clip(-_BOX_ERROR_CAP, _BOX_ERROR_CAP)
        box_errors *= box_weights[batch]
        score_errors = (expit(outputs[..., 4:]) - scores[batch]) * is_known[batch]
        errors = np.concatenate([box_errors, score_errors], 2) * learns[:, batch] / _BATCH
        hidden_errors = errors @ weights.output_weights.swapaxes(1, 2) * (hidden > 0)
        hidden_errors = hidden_errors.swapaxes(0, 1).reshape(_BATCH, -1)
        gradients = Head(
            inputs.T @ hidden_errors,
            hidden_errors.sum(0),
            hidden.swapaxes(1, 2) @ errors,
            errors.sum(1, keepdims=True),
        )
        optimiser.step(gradients, _RATE * min((step + 1) / _WARM_UP, 1 - step / steps))

    raw_weights = weights.hidden_weights / spread[:, None]  # which take the features as they come
    hidden = (
        np.hsplit(raw_weights, FOLDS),
        np.split(weights.hidden_biases - mean @ raw_weights, FOLDS),
    )
    return list(map(Head, *hidden, weights.output_weights, weights.output_biases[:, 0]))


def _as_chances(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(dtype=float)


class _Adam:
    """With decoupled weight decay (Loshchilov and Hutter, 2019). It changes a head in place."""

    def __init__(self, head: Head) -> None:
        self.parts = [(part, np.zeros_like(part), np.zeros_like(part)) for part in head]
        self.steps = 0

    def step(self, gradients: Head, rate: float) -> None:
        self.steps += 1
        unbiasing = (1 - _SQUARES_MOMENTUM**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        for (part, mean, squares), gradient in zip(self.parts, gradients, strict=True):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            squares += (1 - _SQUARES_MOMENTUM) * (gradient * gradient - squares)
            part *= 1 - rate * _DECAY
            part -= rate * unbiasing * mean / (np.sqrt(squares) + 1e-8)
