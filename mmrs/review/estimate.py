"""A total, and its 95% interval, from the plots that were checked.

A working model predicts each plot's count from its detections, weight and area. The checked
plots' errors, each over its chance, correct the model's total (Sarndal, Swensson and Wretman,
1992). Those errors are few and skewed, so the objects that are missed and those that are false
each get the gamma interval of Fay and Feuer (1997), which allows for one more error than was seen.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv

from mmrs.review.sampling import inclusion_probabilities

FEWEST_PLOTS = 20
FEWEST_WITH_OBJECTS = 8  # plots, without which the class's clumps are unknown
_TAIL, _UPPER_TAIL = 0.025, 0.01  # a clump that no plot showed can only raise the total
_CLUMP, _RIDGE, _MOST_LEVERAGE = 1.5, 0.05, 0.75  # chosen by simulation
_PLOTS_IN_FULL_CAUTION, _LEAST_CAUTION = 25, 0.4  # likewise
DETECTED, WEIGHT, AREA = range(3)


class Screens(NamedTuple):
    """What the screens of empty-looking plots add to a sample."""

    next_key: float = 0  # of the first screen that is not done, or 0 if none is done
    # Which of the checked plots, and of the others, have a place on some screen.
    checked: np.ndarray | bool = False
    rest: np.ndarray | bool = False
    plots: int = 0  # of the checked ones, those that came on a screen


class Sample(NamedTuple):
    """The checked random plots, and what is known of the others."""

    counts: np.ndarray
    covariates: np.ndarray  # (plots, 3): the detections, the weight and the area
    next_key: float
    rest: np.ndarray  # the covariates of the plots that have not been checked
    known: float = 0  # objects on ground that was checked by choice
    screens: Screens = Screens()

    @property
    def plots(self) -> int:
        """How many were checked one at a time."""
        return len(self.counts) - self.screens.plots

    @property
    def probabilities(self) -> np.ndarray:
        """The chance that each checked plot had of being in the sample."""
        keys = self.next_key, self.screens.next_key
        return inclusion_probabilities(self.covariates[:, WEIGHT], self.screens.checked, *keys)

    @property
    def usual_others(self) -> float:
        """How many more plots an unchecked one would stand for, on average, had it been drawn.

        The average is by area, since a sliver at an edge has little chance, but holds little too.
        Screens say nothing of the plots that are on none, so it is of the kind that is less known.
        """
        keys = self.next_key, self.screens.next_key
        chances = inclusion_probabilities(self.rest[:, WEIGHT], self.screens.rest, *keys)
        is_screened = np.broadcast_to(self.screens.rest, chances.shape) & bool(keys[1])
        kinds = (kind for kind in (is_screened, ~is_screened) if kind.any())
        return max(np.average(1 / chances[k] - 1, weights=self.rest[k, AREA]) for k in kinds)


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


class Errors(NamedTuple):
    """The errors of one sign, each over its chance. A forecast holds arrays of them."""

    total: Any
    variance: Any
    largest: Any

    @classmethod
    def of(cls, terms: np.ndarray) -> "Errors":
        """Of the positive terms, along the last axis."""
        terms = np.where(terms > 1e-9, terms, 0)
        return cls(terms.sum(-1), (terms**2).sum(-1), terms.max(-1))


def estimate(sample: Sample) -> Estimate:
    """With too few plots there is no interval, and with none no total."""
    counts, detected = sample.counts, sample.covariates[:, DETECTED]
    seen = round(sample.known + counts.sum())
    if not len(sample.rest):
        return Estimate(seen, seen, seen)
    if not sample.plots:
        return Estimate(None)
    probabilities = sample.probabilities
    coefficients, errors = fit(sample)
    others = 1 / probabilities - 1  # the unchecked plots that each stands for
    rest = max(
        0, sample.rest.sum(0) @ coefficients + others @ (counts - sample.covariates @ coefficients)
    )
    with_objects = int(np.count_nonzero(counts))
    if with_objects < FEWEST_WITH_OBJECTS and (detected > counts).sum() >= FEWEST_PLOTS:
        return _nearly_all_false(sample, seen, rest if with_objects else 0)
    if sample.plots < FEWEST_PLOTS or with_objects < FEWEST_WITH_OBJECTS:
        return Estimate(seen + round(rest))

    terms = errors * np.sqrt(others / probabilities)
    false = sample.rest[:, DETECTED].sum() / max(detected.sum(), 1)
    unseen = unseen_clump(sample) * sample.usual_others, false
    caution = caution_of(sample)
    below, above = margins(Errors.of(terms), Errors.of(-terms), unseen, caution)
    low = max(0, rest - below) * _if_not_by_luck(with_objects)
    return Estimate(seen + round(rest), seen + math.floor(low), seen + math.ceil(rest + above))


def unseen_clump(sample: Sample) -> float:
    """The objects in a miss that no plot showed: a clump, if the model is seen to miss clumps."""
    missed = np.maximum(sample.counts - sample.covariates[:, DETECTED], 0).sum()
    return max(1, _CLUMP * (missed + 1) / np.count_nonzero(sample.counts))


def _nearly_all_false(sample: Sample, seen: int, rest: float) -> Estimate:
    """The bounds of a class whose detections many plots showed to be false, and few to be real.

    The plots that hold it are a Poisson count. Each stands for an average number of unchecked
    plots, and may hold as many objects as the fullest that was seen or a typical one's detections.
    """
    counts, detected = sample.counts, sample.covariates[:, DETECTED]
    plots = gammaincinv(np.count_nonzero(counts) + 1, 1 - _UPPER_TAIL)
    objects = max(counts.max(), np.median(detected[detected > 0]))
    most = max(plots * objects * sample.usual_others, rest)
    return Estimate(seen + round(rest), seen, seen + math.ceil(most))


def fit(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return the working model's coefficients, and each plot's error had it been left out."""
    probabilities = sample.probabilities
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


def caution_of(sample: Sample, further_plots: Any = 0) -> Any:
    """The share of the largest error that is allowed for once more.

    All of it makes the interval of a large sample hold far more often than 95%. It stays so with
    no screens, where it also stands for the clumps that lie unseen on empty-looking ground.
    """
    if not sample.screens.plots:
        return 1.0
    plots = max(len(sample.counts) - np.sum(sample.screens.checked), 1) + further_plots
    return np.clip(_PLOTS_IN_FULL_CAUTION / plots, _LEAST_CAUTION, 1)


def margins(
    missed: Errors, false: Errors, unseen: tuple[Any, Any], caution: Any
) -> tuple[Any, Any]:
    """Return how far the interval reaches below the estimate, and above it.

    Args:
        unseen: A miss and a false detection that no plot showed, each over its chance.
    """
    less, more = _gamma(missed, np.maximum(caution * missed.largest, unseen[0]), _UPPER_TAIL)
    fewer_false, more_false = _gamma(false, np.maximum(caution * false.largest, unseen[1]), _TAIL)
    return np.hypot(less, more_false), np.hypot(more, fewer_false)


def _gamma(errors: Errors, extra: Any, tail: float) -> tuple[Any, Any]:
    """Return how far below and above it the errors' sum may lie, had there been one `extra`."""

    def quantile(mean: Any, variance: Any, share: float) -> Any:
        mean, variance = np.maximum(mean, 1e-12), np.maximum(variance, 1e-24)
        return gammaincinv(mean**2 / variance, share) * variance / mean

    total, variance, _ = errors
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
