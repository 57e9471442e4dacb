import runpy
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmrs.layer.scenes import plot_edges
from mmrs.review import sampling
from mmrs.review.estimate import FEWEST_PLOTS, Sample, Screens, estimate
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


def test_a_sliver_of_a_plot_does_not_widen_the_interval():
    sample = drawn(*population(0.9), 60, np.random.default_rng(0))
    sliver = sample.rest.min(0) * [0, 1e-4, 1e-4]
    with_it = sample._replace(rest=np.vstack([sample.rest, sliver]))
    assert estimate(with_it).high <= estimate(sample).high + 1


@pytest.fixture(scope="module")
def simulation():
    return SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/counting.py"))


@pytest.mark.parametrize(("has_screens", "least", "most"), [(True, 0.9, 1), (False, 0, 0.5)])
def test_screens_find_car_parks_that_the_model_cannot_see(simulation, has_screens, least, most):
    rng = np.random.default_rng(2)
    survey, held = simulation.survey_with(50, 0, 0, rng), []
    for _ in range(80):
        samples = islice(simulation.review(survey, 0, rng, has_screens), FEWEST_PLOTS - 1, None)
        _, low, high = estimate(simulation.first_to_reach(islice(samples, 15), 0.2))
        held.append(low <= survey.truth.sum() <= high)
    assert least <= np.mean(held) <= most


def test_with_screens_each_plot_stands_for_as_many_as_its_chance_says(simulation):
    rng = np.random.default_rng(0)
    survey, sums = simulation.survey_with(0, 0, 0, rng, plots=600), []
    for stop in rng.integers(8, 25, 500):
        sample = next(islice(simulation.review(survey, 0, rng), stop, None))
        sums.append(np.bincount(sample.screens.checked, 1 / sample.probabilities))
    expected = np.bincount(survey.detected[:, 0] == 0)
    assert np.mean(sums, 0) == pytest.approx(expected, rel=0.04)


def test_the_forecast_is_near_the_need(simulation):
    rng = np.random.default_rng(0)
    survey = simulation.survey_with(0, 0, 0, rng, plots=2000)
    reviews = (simulation.review(survey, 0, rng) for _ in range(60))
    ratios = np.array([simulation.forecast_over_need(each, 25, 0.05) for each in reviews])
    assert np.mean((ratios >= 0.5) & (ratios <= 2)) >= 0.8


def test_known_ground_that_is_left_after_the_last_screen_hardly_moves_the_forecast():
    sample = drawn(*population(0.7), 30, np.random.default_rng(0))
    is_known = np.zeros(len(sample.rest), bool)
    is_known[np.flatnonzero(sample.rest[:, 0] == 0)[:6]] = True
    forecasts = [
        more_plots(sample._replace(screens=Screens(np.inf, np.zeros(30, bool), rest)), 0.1)
        for rest in (is_known, np.zeros_like(is_known))
    ]
    assert forecasts[0] == pytest.approx(forecasts[1], rel=0.05) and forecasts[0] > 20


def test_one_edit_moves_the_forecast_little():
    (truth, covariates), changes = population(0.7), []
    for seed in range(8):
        sample = drawn(truth, covariates, 30, np.random.default_rng(seed))
        for edit in np.eye(30):
            edited = sample._replace(counts=sample.counts + edit)
            changes.append(more_plots(edited, 0.1) / more_plots(sample, 0.1))
    assert np.mean(np.abs(np.log(changes)) < np.log(1.25)) > 0.9
    assert min(changes) > 0.6 and max(changes) < 1.7
