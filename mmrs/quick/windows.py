"""Choosing the parts of a dataset that the quick learner sees, and reading them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise, product
from typing import NamedTuple

import numpy as np

from mmrs.datasets import Record
from mmrs.geometry import Boxes
from mmrs.imagery import Imagery, Window, open_scene
from mmrs.imagery.description import Pair
from mmrs.quick.examples import Example, with_context

_SIDE = 448  # input pixels
_MOST_PIXELS, _MOST_EMPTY_PIXELS = 20e6, 4e6  # of the parts that have objects, and of the others


class Part(NamedTuple):
    image: int
    window: Window
    pixels: float  # at the network's scale
    counts: np.ndarray  # of each class


def read_examples(
    records: Sequence[Record],
    zooms: Sequence[Pair],
    classes: Sequence[str],
    imagery: Imagery,
    rng: np.random.Generator,
) -> list[Example]:
    """Return all of a small dataset, or a sample of a large one that favours its rare classes."""
    parts = [
        part
        for image, (record, zoom) in enumerate(zip(records, zooms, strict=True))
        for part in _parts_of(image, record, zoom, len(classes))
    ]
    examples = []
    for image, its_parts in groupby(choose_parts(parts, rng), lambda part: part.image):
        record = records[image]
        unlabelled = [label for label, name in enumerate(classes) if name in record.unlabelled]
        with open_scene(record.path, imagery.bands, imagery.stretch) as scene:
            for part in its_parts:
                box = Boxes.from_xywh(part.window)
                window = with_context(box.envelopes[0], scene, zooms[image])
                example = Example.read(scene, window, zooms[image], record.objects, box.corners)
                examples.append(replace(example, unlabelled=unlabelled))
    # The learner scores only the last ones, so each class's fullest goes among them.
    counts = np.array([np.bincount(e.objects.labels, minlength=len(classes)) for e in examples])
    is_fullest = np.isin(np.arange(len(examples)), counts.argmax(0))
    return [examples[index] for index in np.lexsort((rng.random(len(examples)), is_fullest))]


def choose_parts(parts: Sequence[Part], rng: np.random.Generator) -> list[Part]:
    """Return those that the learner has time for, in their order."""
    counts, pixels = np.array([p.counts for p in parts]), np.array([p.pixels for p in parts])
    weights = np.sqrt(counts / np.maximum(counts.sum(0), 1)).sum(1)
    order = np.argsort(rng.exponential(size=len(parts)) / np.where(weights, weights, 1))
    is_chosen = np.zeros(len(parts), bool)
    for is_empty, most in ((False, _MOST_PIXELS), (True, _MOST_EMPTY_PIXELS)):
        rows = order[(weights[order] == 0) == is_empty]
        is_chosen[rows] = pixels[rows].cumsum() <= most
    return [parts[row] for row in np.flatnonzero(is_chosen).tolist()]


def part_edges(window: Window, zoom: Pair) -> list[list[int]]:
    """Return the columns and the rows that cut a window into equal parts of the network's size."""
    return [
        np.unique(
            np.linspace(start, start + length, math.ceil(length * factor / _SIDE) + 1).round()
        )
        .astype(int)
        .tolist()
        for start, length, factor in zip(window[:2], window[2:], zoom, strict=True)
    ]


def _parts_of(image: int, record: Record, zoom: Pair, classes: int) -> Iterator[Part]:
    """Cut an image, or each of its checked plots, into equal parts."""
    centres, labels = record.counted.boxes.centres, record.counted.labels
    for window in dict.fromkeys(record.plots) or [(0, 0, record.width, record.height)]:
        xs, ys = part_edges(window, zoom)
        counts = np.histogramdd([*centres.T, labels], [xs, ys, [*range(classes + 1)]])[0]
        spans = product(*(enumerate(pairwise(edges)) for edges in (xs, ys)))
        for (column, (x1, x2)), (row, (y1, y2)) in spans:
            pixels = (x2 - x1) * (y2 - y1) * zoom[0] * zoom[1]
            yield Part(image, (x1, y1, x2 - x1, y2 - y1), pixels, counts[column, row])
