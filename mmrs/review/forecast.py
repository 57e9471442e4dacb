"""About how many more plots a review needs for some precision.

The interval is worked out as it should stand after each further number of plots. The checked plots
keep their errors, which weigh less as their chances rise. The others get the errors that are usual
for their weight. So one odd plot is not taken to recur in every batch, and the figure is steady.
"""

import math
from typing import NamedTuple

import numpy as np

from mmrs.review import sampling
from mmrs.review.estimate import (
    AREA,
    DETECTED,
    FEWEST_WITH_OBJECTS,
    WEIGHT,
    Errors,
    Sample,
    caution_of,
    estimate,
    fit,
    margins,
    unseen_clump,
)
from mmrs.review.sampling import inclusion_probabilities

_STEPS, _FARTHEST = 120, 1e4  # the last step's key, over the present one
_BINS_IN_A_DOUBLING = 4  # of the weight


class Future(NamedTuple):
    """Where a review's keys should stand after each of some numbers of further plots."""

    plots: np.ndarray
    keys: np.ndarray
    screen_keys: np.ndarray


class _Bins(NamedTuple):
    """Unchecked plots of about one weight, taken together so that a vast survey is no slower."""

    sizes: np.ndarray
    weights: np.ndarray
    is_screened: np.ndarray
    totals: np.ndarray  # (bins, 3): each whole bin's detections, weight and area

    @classmethod
    def of(cls, covariates: np.ndarray, is_screened: np.ndarray | bool) -> "_Bins":
        weights = covariates[:, WEIGHT]
        steps = (np.log2(weights / weights.min()) * _BINS_IN_A_DOUBLING).astype(int)
        bins = 2 * steps + is_screened
        used = np.flatnonzero(sizes := np.bincount(bins))
        totals = np.column_stack([np.bincount(bins, column)[used] for column in covariates.T])
        return cls(sizes[used], totals[:, WEIGHT] / sizes[used], used % 2 == 1, totals)


def future_of(
    weights: np.ndarray,
    is_screened: np.ndarray | bool,
    next_key: float,
    next_screen_key: float,
    opened: float,
) -> Future:
    """Screens keep their pace only in a review that has had some.

    Args:
        weights: Of all the layer's unchecked plots.
        opened: The share of the screens' plots that held objects, which slows them.
    """
    bins = _Bins.of(np.outer(weights, np.arange(3) == WEIGHT), is_screened)
    rises = np.append(0, np.geomspace(1e-3, _FARTHEST, _STEPS))
    keys = next_key * (1 + rises)
    drawn = -np.expm1(-np.outer(keys - next_key, bins.weights)) * bins.sizes
    # After the last screen, plots that are known ground may still be left on it.
    if not (0 < next_screen_key < np.inf and bins.is_screened.any()):
        return Future(drawn.sum(1), keys, np.full_like(keys, next_screen_key))
    pace = 1 / max(sampling.PLOTS_PER_SCREEN / sampling.SCREEN_SIZE, opened)
    plots = drawn[:, ~bins.is_screened].sum(1)
    start = max(next_screen_key, next_key)
    empty = -np.expm1(-np.outer(start * rises, bins.weights)) @ (bins.sizes * bins.is_screened)
    # Empty-looking plots that the screens have not reached come one at a time.
    reached = np.interp(keys, start * (1 + rises), empty)
    plots += np.maximum(reached - pace * plots, 0) / (1 + pace)
    return Future(plots, keys, start * (1 + np.interp(pace * plots, empty, rises)))


def more_plots(sample: Sample, precision: float, future: Future | None = None) -> int | None:
    """Return about how many more plots would give this precision, if there is an interval.

    Args:
        future: The whole review's, where the sample is of one area or visit.
    """
    now = estimate(sample)
    if now.precision is None:
        return None
    if now.precision <= precision:
        return 0
    if np.count_nonzero(sample.counts) < FEWEST_WITH_OBJECTS:  # a share of nearly nothing
        return None
    if future is None:
        screens = sample.screens
        opened = np.count_nonzero(sample.counts * screens.checked) / max(screens.plots, 1)
        keys = sample.next_key, screens.next_key
        future = future_of(sample.rest[:, WEIGHT], screens.rest, *keys, opened)
    widths = _widths(sample, future)
    widths = np.minimum.accumulate(widths * now.precision / widths[0])
    return max(1, math.ceil(np.interp(-precision, -widths, future.plots)))


def _widths(sample: Sample, future: Future) -> np.ndarray:
    """The interval's width at each step. Arrays here have a row for each step."""
    screens, keys = sample.screens, (future.keys[:, None], future.screen_keys[:, None])
    bins = _Bins.of(sample.rest, screens.rest)
    chances = inclusion_probabilities(bins.weights, bins.is_screened, *keys)
    drawn = bins.sizes * (chances - chances[0]) / np.maximum(1 - chances[0], 1e-12)
    errors = fit(sample)[1]
    own_chances = inclusion_probabilities(sample.covariates[:, WEIGHT], screens.checked, *keys)

    def later(errors: np.ndarray) -> Errors:
        old = Errors.of(errors * np.sqrt(1 - own_chances) / own_chances)
        new = _expected(sample, np.maximum(errors, 0), bins, chances, drawn)
        largest = np.maximum(old.largest, new.largest)
        return Errors(old.total + new.total, old.variance + new.variance, largest)

    caution = caution_of(sample, drawn @ ~bins.is_screened)
    unseen = _unseen(sample, bins, chances, bins.sizes - drawn)
    return np.add(*margins(later(errors), later(-errors), unseen, caution)) + 1e-12


def _expected(
    sample: Sample, errors: np.ndarray, bins: _Bins, chances: np.ndarray, drawn: np.ndarray
) -> Errors:
    """The errors of the plots that are still to be drawn, in proportion to their weights."""
    is_screened = np.broadcast_to(sample.screens.checked, errors.shape)
    relative = errors / sample.covariates[:, WEIGHT]
    scales = bins.weights * np.sqrt(1 - chances) / chances

    def sum_of(power: int) -> np.ndarray:
        kinds = (relative[kind] ** power for kind in (is_screened, ~is_screened))
        means = [values.sum() / max(len(values), 1) for values in kinds]
        return (drawn * scales**power) @ np.where(bins.is_screened, *means)

    variance = sum_of(2)
    largest = np.sqrt(np.minimum(sum_of(4) / (variance + 1e-30), variance))
    return Errors(sum_of(1), variance, largest)


def _unseen(
    sample: Sample, bins: _Bins, chances: np.ndarray, left: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A miss and a false detection that no plot showed, as `estimate` will take them to be."""
    is_screened = bins.is_screened & bool(sample.screens.next_key)
    detected, areas = bins.totals[:, DETECTED], left / bins.sizes * bins.totals[:, AREA]
    others = areas * (1 / chances - 1)
    usual = np.maximum(
        *(others @ kind / (areas @ kind + 1e-12) for kind in (is_screened, ~is_screened))
    )
    unchecked = left / bins.sizes @ detected
    checked = max(sample.covariates[:, DETECTED].sum(), 1) + detected.sum() - unchecked
    return unseen_clump(sample) * usual, unchecked / checked
