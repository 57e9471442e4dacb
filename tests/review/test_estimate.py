import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmrs.layer.scenes import plot_edges
from mmrs.review import sampling
from mmrs.review.estimate import FEWEST_PLOTS, Sample, estimate
from mmrs.review.forecast import more_plots


def population(recall, seed=0, plots=1500):
    """Clumped objects, most plots empty, and misses that come in clumps too."""
    rng = np.random.default_rng(seed)
    truth = rng.poisson(rng.gamma(0.25, 10, plots))
    detected = rng.binomial(truth, rng.beta(4 * recall, 4 - 4 * recall, plots))
    detected += rng.poisson(0.1, plots)
    scores = 0.7 * detected + 0.1 * rng.binomial(truth, 0.5)
    weights = sampling.weights(scores[:, None], np.ones(plots))
    return truth, np.column_stack([detected, weights, np.ones(plots)])


def drawn(truth, covariates, size, rng):
    keys = np.append(sampling.keys(covariates[:, 1], rng), np.inf)
    own, rest = np.split(np.argsort(keys), [size])
    return Sample(truth[own], covariates[own], keys[rest[0]], covariates[rest[:-1]])


@pytest.mark.parametrize("recall", [0.9, 0.4, 0.01])
def test_totals_are_unbiased_and_intervals_hold_the_truth(recall):
    (truth, covariates), rng = population(recall), np.random.default_rng(1)
    found = [estimate(drawn(truth, covariates, 60, rng)) for _ in range(300)]
    total, low, high = np.array([each for each in found if each.low is not None]).T
    assert len(total) > 270 and abs(total.mean() / truth.sum() - 1) < 0.04
    assert np.mean((low <= truth.sum()) & (truth.sum() <= high)) >= 0.93
    # An interval could also hold by being vast.
    assert np.median(high - low) / 2 < (0.55 - 0.4 * recall) * truth.sum()


def test_a_plots_chance_is_what_the_estimator_takes_it_for():
    weights, rng = np.array([8, 4, 2, 1, 1, 1, 1, 1, 1]) / 20, np.random.default_rng(0)
    keys = np.array([sampling.keys(weights, rng) for _ in range(20_000)])
    next_key = np.sort(keys)[:, 5:6]
    stands_for = (keys < next_key) / -np.expm1(-weights * next_key)
    assert stands_for.mean(0) == pytest.approx(1, abs=0.03)


@settings(max_examples=40)
@given(st.integers(0, 1000), st.integers(0, 80), st.floats(0.01, 0.99))
def test_bounds_are_ordered_and_never_under_what_was_seen(seed, size, recall):
    truth, covariates = population(recall, seed, 80)
    sample = drawn(truth, covariates, size, np.random.default_rng(seed))._replace(known=7)
    total, low, high = estimate(sample)
    if size == 80:
        assert total == low == high == truth.sum() + 7
    elif size < FEWEST_PLOTS:
        assert low is high is None and (total is None) == (size == 0)
    elif low is not None:
        assert sample.counts.sum() + 7 <= low <= total <= high


def test_plots_with_no_error_do_not_prove_that_there_is_none():
    covariates = population(0.9)[1]
    total, low, high = estimate(drawn(covariates[:, 0], covariates, 30, np.random.default_rng(0)))
    assert low < total == covariates[:, 0].sum()
    # With a miss in one plot of twenty, 30 plots would show none over a fifth of the time.
    assert high > total + len(covariates) / 20


def test_the_plots_that_are_asked_for_give_about_that_precision():
    (truth, covariates), reached = population(0.7), []
    for seed in range(40):
        more = more_plots(drawn(truth, covariates, 40, np.random.default_rng(seed)), 0.1)
        reached.append(estimate(drawn(truth, covariates, 40 + more, np.random.default_rng(seed))))
    assert 0.07 < np.median([each.precision for each in reached]) < 0.115


@given(st.integers(1, 10**5), st.floats(0.01, 1e4))
def test_plots_cover_a_side_evenly(length, side):
    edges = plot_edges(length, side)
    assert (edges[0], edges[-1]) == (0, length)
    assert np.diff(edges).min() >= 1 and np.ptp(np.diff(edges)) <= 1
