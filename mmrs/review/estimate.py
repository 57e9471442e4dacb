"""A total, and its 95% interval, from the plots that were checked.

A working model predicts each plot's count from its detections, weight and area. The checked
plots' errors, each over its chance, correct the model's total (Sarndal, Swensson and Wretman,
1992). Those errors are few and skewed, so the objects that are missed and those that are false
each get the gamma interval of Fay and Feuer (1997), which allows for one more error than was seen.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv

FEWEST_PLOTS = 20
FEWEST_WITH_OBJECTS = 8  # plots, without which the class's clumps are unknown
_TAIL, _UPPER_TAIL = 0.025, 0.01  # a clump that no plot showed can only raise the total
_CLUMP, _RIDGE, _MOST_LEVERAGE = 1.5, 0.05, 0.75  # chosen by simulation
DETECTED, WEIGHT, AREA = range(3)


class Sample(NamedTuple):
    """The checked random plots, and what is known of the others."""

    counts: np.ndarray
    covariates: np.ndarray  # (plots, 3): the detections, the weight and the area
    next_key: float
    rest: np.ndarray  # the covariates of the plots that have not been checked
    known: float = 0  # objects on ground that was checked by choice


class Estimate(NamedTuple):
    total: int | None
    low: int | None = None
    high: int | None = None

    @property
    def precision(self) -> float | None:
        """Half the interval, as a share of the total."""
        if self.total is None or self.low is None or self.high is None:
            return None
        return (self.high - self.low) / 2 / max(self.total, 1)


def estimate(sample: Sample) -> Estimate:
    """With too few plots there is no interval, and with none no total."""
    counts, detected = sample.counts, sample.covariates[:, DETECTED]
    seen = round(sample.known + counts.sum())
    if not len(sample.rest):
        return Estimate(seen, seen, seen)
    if not len(counts):
        return Estimate(None)
    probabilities = _inclusion_probabilities(sample.covariates, sample.next_key)
    coefficients, errors = _fit(sample, probabilities)
    others = 1 / probabilities - 1  # the unchecked plots that each stands for
    rest = max(
        0, sample.rest.sum(0) @ coefficients + others @ (counts - sample.covariates @ coefficients)
    )
    with_objects = int(np.count_nonzero(counts))
    if with_objects < FEWEST_WITH_OBJECTS and (detected > counts).sum() >= FEWEST_PLOTS:
        return _nearly_all_false(sample, seen, rest if with_objects else 0)
    if len(counts) < FEWEST_PLOTS or with_objects < FEWEST_WITH_OBJECTS:
        return Estimate(seen + round(rest))

    # An unseen miss may lie in any plot, and is a clump if the model is seen to miss clumps.
    shortfall = (np.maximum(counts - detected, 0).sum() + 1) / with_objects
    missed = (
        max(1, _CLUMP * shortfall)
        * (1 / _inclusion_probabilities(sample.rest, sample.next_key) - 1).mean()
    )
    false = sample.rest[:, DETECTED].sum() / max(detected.sum(), 1)
    terms = errors * np.sqrt(others / probabilities)
    (less, more), (fewer_false, more_false) = (
        _gamma(terms, missed, _UPPER_TAIL),
        _gamma(-terms, false, _TAIL),
    )
    low = max(0, rest - math.hypot(less, more_false)) * _if_not_by_luck(with_objects)
    high = rest + math.hypot(more, fewer_false)
    return Estimate(seen + round(rest), seen + math.floor(low), seen + math.ceil(high))


def _nearly_all_false(sample: Sample, seen: int, rest: float) -> Estimate:
    """The bounds of a class whose detections many plots showed to be false, and few to be real.

    The plots that hold it are a Poisson count. Each stands for an average number of unchecked
    plots, and may hold as many objects as the fullest that was seen or a typical one's detections.
    """
    counts, detected = sample.counts, sample.covariates[:, DETECTED]
    plots = gammaincinv(np.count_nonzero(counts) + 1, 1 - _UPPER_TAIL)
    objects = max(counts.max(), np.median(detected[detected > 0]))
    others = (1 / _inclusion_probabilities(sample.rest, sample.next_key) - 1).mean()
    return Estimate(seen + round(rest), seen, seen + math.ceil(max(plots * objects * others, rest)))


def more_plots(sample: Sample, precision: float) -> int | None:
    """Return about how many more plots would give this precision, if there is an interval."""
    if (now := estimate(sample).precision) is None:
        return None
    if now <= precision:
        return 0
    if np.count_nonzero(sample.counts) < FEWEST_WITH_OBJECTS:  # a share of nearly nothing
        return None
    probabilities = _inclusion_probabilities(sample.covariates, sample.next_key)
    squares = (_fit(sample, probabilities)[1] ** 2 + 1e-9) / probabilities
    later = sample.next_key * np.geomspace(1, 1e4, 400)
    variances = (1 / _inclusion_probabilities(sample.covariates, later[:, None]) - 1) @ squares
    if not len(enough := later[variances < variances[0] * (precision / now) ** 2]):
        return len(sample.rest)
    return math.ceil(_inclusion_probabilities(sample.rest, enough[0] - sample.next_key).sum())


def _inclusion_probabilities(covariates: np.ndarray, key: float | np.ndarray) -> np.ndarray:
    return -np.expm1(-covariates[:, WEIGHT] * key)


def _fit(sample: Sample, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the working model's coefficients, and each plot's error had it been left out."""
    roots = np.sqrt(1 - probabilities) / probabilities + 1e-9
    columns = sample.covariates * roots[:, None]
    norms = np.linalg.norm(columns, axis=0) + 1e-30
    columns /= norms
    # A ridge: where the plots say little, the detections are taken as they are.
    hat = np.linalg.solve(columns.T @ columns + _RIDGE * np.eye(len(norms)), columns.T)
    coefficients = hat @ ((sample.counts - sample.covariates[:, DETECTED]) * roots) / norms
    coefficients[DETECTED] += 1
    leverage = np.einsum("ij,ji->i", columns, hat).clip(max=_MOST_LEVERAGE)
    return coefficients, (sample.counts - sample.covariates @ coefficients) / (1 - leverage)


def _gamma(terms: np.ndarray, unseen: float, tail: float) -> tuple[float, float]:
    """Return how far below and above it the sum of the positive terms may truly lie."""
    terms = terms[terms > 1e-9]
    total, variance, extra = terms.sum(), terms @ terms, max(terms.max(initial=0), unseen)

    def quantile(mean: float, variance: float, share: float) -> float:
        return float(gammaincinv(mean**2 / variance, share) * variance / mean) if mean else 0.0

    high = quantile(total + extra, variance + extra**2, 1 - tail)
    return total - quantile(total, variance, _TAIL), high - total


def _if_not_by_luck(count: int) -> float:
    """Return the factor that lowers a bound which is given only once enough plots have objects.

    A rare class gets so far only by luck. This is the Poisson bound given that luck, over the
    usual one.
    """
    shares = np.linspace(0.01, 1, 100)
    means = shares * gammaincinv(count, _TAIL)
    is_likely = gammainc(count, means) >= _TAIL * gammainc(FEWEST_WITH_OBJECTS, means) * (1 - 1e-9)
    return float(shares[is_likely.argmax()])
