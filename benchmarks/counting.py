"""How often a count's interval holds the truth, and how wide it is, in simulated reviews.

Usage: counting.py DATA --common CLASS [--rare CLASS ...] [--model MODEL] [--image-gsd METRES]
       counting.py

The labels are real, and the reviewer makes no mistake, on a plot or on a screen. Three detectors
are generated from the labels, with their errors in clumps as real ones are: good (F1 0.9), poor and
useless. MODEL adds a real one, all of whose classes count as the common one. With no DATA, the
survey is generated too: 5,000 plots, with car parks that the detector hardly sees, or clutter.
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

import mmrs
from mmrs.datasets.reading import survey
from mmrs.geometry import Objects
from mmrs.inference.job.record import nearest_to_tile
from mmrs.layer.scenes import plot_edges
from mmrs.review import sampling
from mmrs.review.estimate import FEWEST_PLOTS, Sample, Screens, estimate
from mmrs.review.forecast import more_plots

SIZES = (30, 60, 100)
PRECISIONS = (0.1, 0.2, 0.3)  # at which reviews stop early, in turn
MOST_PLOTS = 400
# Recall, and false alarms for each object.
GENERATED = {"good": (0.9, 0.1), "poor": (0.4, 0.1), "useless": (0, 0.5)}


class Population(NamedTuple):
    truth: np.ndarray  # (plots, classes)
    detected: np.ndarray
    weights: np.ndarray


def in_plots(record, side, objects, classes, values=1):
    lines = [plot_edges(length, side) for length in (record.width, record.height)]
    points = np.column_stack([objects.boxes.centres, objects.labels])
    bins, values = [*lines, np.arange(classes + 1)], np.broadcast_to(values, len(points))
    return np.histogramdd(points, bins, weights=values)[0].reshape(-1, classes)


def generated(truth, recall, false_alarms, rng):
    """Return the counts and the sums of scores."""
    if not recall:
        detected = rng.poisson(false_alarms * truth.mean(0), truth.shape)
        return detected, 0.5 * detected + 0.1 * rng.poisson(truth.mean(0), truth.shape)
    found = rng.binomial(truth, rng.beta(4 * recall, 4 * (1 - recall), truth.shape))
    alike = false_alarms * (0.7 * truth + 0.3 * truth.mean(0)) * rng.gamma(1, 1, truth.shape)
    false, low_confidence = (
        rng.poisson(alike),
        rng.binomial(truth - found, 0.6) + rng.poisson(2 * alike),
    )
    return found + false, 0.7 * found + 0.45 * false + 0.12 * low_confidence


def predicted(detector, record):
    """Return the detections and the low-confidence ones, all of class 0."""
    job = detector.prepare(record.path)
    with job.scene:
        views = [v for batch in detector.view(job.read()) for v in batch if v.found is not None]
    middles = [np.unique(job.tiles[:, axis::2].mean(1)) for axis in (0, 1)]
    low_confidence = [nearest_to_tile(v.found[v.found.ignored], v.box, middles) for v in views]
    sure = job.merged(views)
    return [
        Objects.of(o.boxes, 0, o.scores)
        for o in (sure, Objects.concatenate([sure, *low_confidence]))
    ]


def survey_with(parks, parks_recall, clutter, rng, plots=5000):
    """Half its plots have no detection. A car park has 50 to 90 cars, and clutter 60 false ones."""
    truth, recall = rng.negative_binomial(0.3, 0.3 / 2.3, plots), np.full(plots, 0.9)
    places = rng.choice(plots, parks, replace=False)
    truth[places], recall[places] = rng.integers(50, 90, parks), parks_recall
    found, false = rng.binomial(truth, recall), rng.poisson(0.1, plots)
    false[rng.choice(plots, clutter, replace=False)] += 60
    faint = 0.15 * rng.binomial(truth - found, 0.5 * (recall > 0)) + 0.06 * rng.poisson(0.5, plots)
    weights = sampling.weights((0.75 * found + 0.55 * false + faint)[:, None], np.ones(plots))
    return Population(truth[:, None], (found + false)[:, None], weights)


def review(population, label, rng, has_screens=True) -> Iterator[Sample]:
    """Yield the sample after each plot that is checked by itself, with screens as on the page."""
    truth, weights = population.truth[:, label].astype(float), population.weights
    covariates = np.column_stack([population.detected[:, label], weights, np.ones(len(truth))])
    keys = sampling.keys(weights, rng)
    order, looks_empty = np.argsort(keys), ~population.detected.any(1) & has_screens
    screened, size = order[looks_empty[order]], sampling.SCREEN_SIZE
    is_checked = np.zeros(len(truth), bool)
    plots = screens = with_objects = 0
    for plot in (plot for plot in order if not is_checked[plot]):
        is_checked[plot], plots = True, plots + 1
        while screens * size < len(screened) and sampling.is_screen_next(
            plots, screens, with_objects
        ):
            shown = screened[screens * size : (screens + 1) * size]
            with_objects += population.truth[shown[~is_checked[shown]]].any(1).sum()
            is_checked[shown], screens = True, screens + 1
        is_left = ~is_checked
        screen_key = keys[screened[screens * size :]].min(initial=np.inf) if screens else 0
        yield Sample(
            truth[is_checked],
            covariates[is_checked],
            keys[is_left].min(initial=np.inf),
            covariates[is_left],
            screens=Screens(
                screen_key, looks_empty[is_checked], looks_empty[is_left], is_checked.sum() - plots
            ),
        )


def first_to_reach(samples, precision):
    """Return the first sample that shows this precision, or else the last."""
    for sample in samples:
        reached = estimate(sample).precision
        if (reached is not None and reached <= precision) or sample.plots >= MOST_PLOTS:
            break
    return sample


def forecast_over_need(samples, plots, precision):
    """The forecast after so many plots, over the further plots that were then needed."""
    start = next(islice(samples, plots - 1, None))
    if not (forecast := more_plots(start, precision)):
        return np.nan
    return forecast / (first_to_reach(samples, precision).plots - plots)


def uniform_plots(truth, half_width):
    """Return the plots that simple random sampling needs, by the usual formula."""
    needed = (1.96 * truth.std(ddof=1) / truth.mean() / half_width) ** 2
    return needed / (1 + needed / len(truth))


def report(name, population, label, audits, has_screens):
    total, rng = population.truth[:, label].sum(), np.random.default_rng(0)
    found, screened = {size: [] for size in SIZES}, []

    def new_review():
        return review(population, label, rng, has_screens)

    for _ in range(audits):
        for sample in islice(new_review(), max(SIZES)):
            if sample.plots in SIZES and (result := estimate(sample)).low is not None:
                found[sample.plots].append(result[1:])
            if sample.plots == 60:
                screened.append(sample.screens.plots)
    cells = []
    for bounds in found.values():
        low, high = np.reshape(bounds, (-1, 2)).T
        cells.append(
            f"{np.mean((low <= total) & (total <= high)):.0%} ({1 - len(low) / audits:.0%})"
        )
    half = np.median(np.diff(np.reshape(found[60], (-1, 2)))) / 2 / total
    stopped, ratios = [], []
    for audit in range(audits // 4 if half < 0.6 else 0):
        samples = islice(new_review(), FEWEST_PLOTS - 1, None)
        last = estimate(first_to_reach(samples, PRECISIONS[audit % 3]))
        stopped.append(last.low <= total <= last.high)
        # At 20, 30 or 40 plots, for the precision that about 100 give.
        ratios.append(forecast_over_need(new_review(), 20 + 10 * (audit % 3), 0.75 * half))
    ratios = np.array(ratios)[np.isfinite(ratios)]
    share = 60 / uniform_plots(population.truth[:, label], half)
    cells += [
        f"{np.mean(stopped):.0%}",
        f"{half:.1%}",
        f"{np.median(screened):.0f}",
        f"{share:.2f}",
    ]
    cells.append(f"{np.mean((ratios >= 0.5) & (ratios <= 2)):.0%}")
    print(
        "|", name, "|", " | ".join(cells).replace("nan%", "-").replace("nan", "-"), "|", flush=True
    )


def generated_surveys():
    kinds = {
        "50 car parks unseen": (50, 0, 0),
        "10 car parks unseen": (10, 0, 0),
        "50 car parks, a tenth seen": (50, 0.1, 0),
        "20 plots of clutter": (0, 0, 20),
        "neither": (0, 0, 0),
    }
    for name, kind in kinds.items():
        yield name, survey_with(*kind, np.random.default_rng(1)), 0


def labelled_surveys(args):
    names = [args.common, *args.rare]
    data = survey(args.data, point_size=args.point_size)[0].only(names).with_classes(names)
    records = data.records("test")
    side = np.median(np.concatenate([r.counted.boxes.areas[r.labels == 0] for r in records])) ** 0.5
    truth = np.vstack([in_plots(r, side, r.counted, len(names)) for r in records]).astype(int)
    rng = np.random.default_rng(0)
    found = {name: generated(truth, *rates, rng) for name, rates in GENERATED.items()}
    if args.model:
        detector = mmrs.Detector(args.model, image_gsd=args.image_gsd)
        detector.keeps_low_confidence, parts = True, []
        for record in records:
            sure, every = predicted(detector, record)
            parts.append(
                [in_plots(record, side, *each) for each in ((sure, 1), (every, 1, every.scores))]
            )
        found[args.model] = [np.vstack(each) for each in zip(*parts, strict=True)]
    print(f"{len(truth):,} plots, with {dict(zip(names, truth.sum(0).tolist(), strict=True))}")
    for name, (detected, scores) in found.items():
        population = Population(truth, detected, sampling.weights(scores, np.ones(len(truth))))
        for label in range(detected.shape[1]):
            yield f"{name}, {names[label]}", population, label


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", nargs="?")
    parser.add_argument("--common", default="object")
    parser.add_argument("--rare", nargs="*", default=[])
    parser.add_argument("--model")
    parser.add_argument("--image-gsd", type=float)
    parser.add_argument("--point-size", type=float)
    parser.add_argument("--audits", type=int, default=1000)
    parser.add_argument("--no-screens", action="store_true", help="as a GIS user may review")
    args = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # of the mean of no intervals
    surveys = list(labelled_surveys(args) if args.data else generated_surveys())
    print(
        "| Survey | Held (withheld) at 30 | 60 | 100 | Stopping early | Half-width at 60", end=" "
    )
    print("| On screens | Plots against uniform | Forecasts within a factor of two |")
    for name, population, label in surveys:
        report(name, population, label, args.audits, not args.no_screens)


if __name__ == "__main__":
    main()
