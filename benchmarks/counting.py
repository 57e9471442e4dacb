"""How often a count's interval holds the truth, and how wide it is, in simulated reviews.

Usage: counting.py DATA --common CLASS [--rare CLASS ...] [--model MODEL] [--image-gsd METRES]

The labels are real, and the reviewer makes no mistake. Three detectors are generated from the
labels, with their errors in clumps as real ones are: good (F1 0.9), poor and useless. MODEL adds a
real one, all of whose classes count as the common one.
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np

from mmrs import Detector
from mmrs.datasets.reading import survey
from mmrs.geometry import Objects
from mmrs.inference.job.record import nearest_to_tile
from mmrs.layer.scenes import plot_edges
from mmrs.review import sampling
from mmrs.review.estimate import FEWEST_PLOTS, Sample, estimate

SIZES = (30, 60, 100)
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
    sure = job.merged([v._replace(found=v.found[~v.found.ignored]) for v in views])
    return [
        Objects.of(o.boxes, 0, o.scores)
        for o in (sure, Objects.concatenate([sure, *low_confidence]))
    ]


def review(population, label, rng):
    """Return a function from a number of plots to the estimate."""
    truth, weights = population.truth[:, label], population.weights
    covariates = np.column_stack([population.detected[:, label], weights, np.ones(len(truth))])
    keys = np.append(sampling.keys(weights, rng), np.inf)
    order = np.argsort(keys)

    def after(count):
        own, rest = order[:count], order[count:-1]
        return estimate(Sample(truth[own], covariates[own], keys[order[count]], covariates[rest]))

    return after


def uniform_plots(truth, half_width):
    """Return the plots that simple random sampling needs, by the usual formula."""
    needed = (1.96 * truth.std(ddof=1) / truth.mean() / half_width) ** 2
    return needed / (1 + needed / len(truth))


def report(name, population, label, audits):
    total, rng, cells = population.truth[:, label].sum(), np.random.default_rng(0), []
    reviews = [review(population, label, rng) for _ in range(audits)]
    for size in SIZES:
        given = np.array([e for after in reviews if (e := after(size)).low is not None]).reshape(
            -1, 3
        )
        holds = np.mean((given[:, 1] <= total) & (total <= given[:, 2]))
        cells.append(f"{holds:.0%} ({1 - len(given) / audits:.0%})".replace("nan%", "-"))
        if size == 60:
            half = np.median(given[:, 2] - given[:, 1]) / 2 / total
    stopped = []
    for after, wanted in zip(
        reviews[: audits // 4], np.resize([0.1, 0.2, 0.3], audits), strict=False
    ):
        if np.isfinite(half) and half < 0.6:
            steps = map(
                after,
                [*range(FEWEST_PLOTS, min(250, len(population.truth))), len(population.truth)],
            )
            last = next(
                each for each in steps if (each.precision or 0) <= wanted and each.low is not None
            )
            stopped.append(last.low <= total <= last.high)
    share = 60 / uniform_plots(population.truth[:, label], half)
    cells += [f"{np.mean(stopped):.0%}", f"{half:.0%}", f"{share:.2f}"]
    print(
        "|", name, "|", " | ".join(cells).replace("nan%", "-").replace("nan", "-"), "|", flush=True
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--common", required=True)
    parser.add_argument("--rare", nargs="*", default=[])
    parser.add_argument("--model")
    parser.add_argument("--image-gsd", type=float)
    parser.add_argument("--point-size", type=float)
    parser.add_argument("--audits", type=int, default=1000)
    args = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # of the mean of no intervals
    names = [args.common, *args.rare]
    data = survey(args.data, point_size=args.point_size)[0].only(names).with_classes(names)
    records = data.records("test")
    side = np.median(np.concatenate([r.counted.boxes.areas[r.labels == 0] for r in records])) ** 0.5
    truth = np.vstack([in_plots(r, side, r.counted, len(names)) for r in records]).astype(int)
    rng = np.random.default_rng(0)
    found = {name: generated(truth, *rates, rng) for name, rates in GENERATED.items()}
    if args.model:
        detector = Detector(args.model, image_gsd=args.image_gsd)
        detector.keeps_low_confidence, parts = True, []
        for record in records:
            sure, every = predicted(detector, record)
            parts.append(
                [in_plots(record, side, *each) for each in ((sure, 1), (every, 1, every.scores))]
            )
        found[args.model] = [np.vstack(each) for each in zip(*parts, strict=True)]
    print(f"{len(truth):,} plots, with {dict(zip(names, truth.sum(0).tolist(), strict=True))}")
    print("| Detector, class | Held (withheld) at 30 | 60 | 100 | Stopping early |", end=" ")
    print("Half-width at 60 | Plots against uniform |")
    for name, (detected, scores) in found.items():
        population = Population(truth, detected, sampling.weights(scores, np.ones(len(truth))))
        for label in range(detected.shape[1]):
            report(f"{name}, {names[label]}", population, label, args.audits)


if __name__ == "__main__":
    main()
