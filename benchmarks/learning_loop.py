"""For few_plots.py: from no model to a total within 10%, in a simulated review of real labels.

A dataset's images are the scenes. The reviewer drives the page's own session: finds two plots with
objects, goes on until 50 objects are learned, maps, and checks plots and screens until the interval
is within 10%. A click adds or rejects one mark, or opens a plot from a screen. The unaided reviewer
marks twenty plots with no proposals before the map, as one would for a whole fine-tuning.

Further reviews of the first map are then drawn in memory, to see how often the interval holds. One
reviewer makes no mistake. The other is led by the marks, and overlooks a fifth of what they lack.
"""

import os
import shutil
import time
from itertools import islice
from pathlib import Path

import numpy as np
from counting import Population, first_to_reach, review

import mmrs
from mmrs.geometry import Boxes, Objects
from mmrs.geometry.ground import holds
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer
from mmrs.quick.scoring import pair_by_centres
from mmrs.review.assistant import ENOUGH_TO_MAP
from mmrs.review.estimate import FEWEST_PLOTS, estimate
from mmrs.review.session import Session

PRECISION, MOST_PLOTS, OVERLOOKED = 0.1, 300, 0.2
COLUMNS = (
    "| Set | Labelled | Estimate | Clicks to the map + after it | Unaided | Plots "
    "| ms from Enter to proposals: median; most | Held at 40 plots; on stopping | If led by marks |"
)


class Reviewer:
    def __init__(self, session, truth, is_aided):
        self.session, self.truth, self.is_aided = session, truth, is_aided
        self.clicks = self.plots = self.marked = 0
        self.seconds, self.entered = [], 0.0

    def objects_in(self, cell):
        scene = self.session.plots.layer.scene_of(cell)
        truth = self.truth[Path(scene.info.source).name]
        return truth[holds(scene.ground_of(cell), truth.boxes.centres)]

    def check(self, cell=None):
        """The next plot or screen. Returns False if there is none."""
        learning = self.session.assistant.learning
        had_head, step = bool(learning.taught), self.session.step(cell)
        if self.is_aided and not step["layer"]["has_model"]:
            # By the clock, since the fit that Enter began is running on the same core.
            self.seconds += [time.perf_counter() - self.entered] * had_head
            learning.wait()  # a person takes longer over a plot than a fit
            step = step if had_head else self.session.step(cell)  # as the page does
        if screen := step["screen"]:
            opened = [p["number"] for p in screen["plots"] if len(self.objects_in(p["cell"]))]
            self.session.see_screen(screen["number"], screen["version"], opened)
            self.clicks += len(opened)
        if not (plot := step["plot"]):
            return bool(screen)
        sees_marks, truth = (
            self.is_aided or step["layer"]["has_model"],
            self.objects_in(plot["cell"]),
        )
        marks = [mark for mark in plot["marks"] if mark["state"] == "kept" and sees_marks]
        corners = np.reshape([mark["corners"] for mark in marks], (-1, 4, 2))
        pairs = pair_by_centres(Objects.of(Boxes.around(corners)), truth)
        missed = np.delete(truth.boxes.corners, pairs[pairs >= 0], 0).tolist()
        marks = [mark for mark, pair in zip(marks, pairs, strict=True) if pair >= 0]
        marks += [{"id": None, "name": "object", "corners": each, "score": None} for each in missed]
        self.entered = time.perf_counter()
        self.session.save(plot["cell"], plot["version"], marks, True)
        self.clicks, self.plots = self.clicks + len(missed) + int((pairs < 0).sum()), self.plots + 1
        self.marked += len(truth)
        return True


def population_of(session, truth):
    """The map's plots off known ground, and how many objects the map lacks in each."""
    with session.opened():
        layer, known = session.plots.layer, session.plots.coverage().known
    counts = np.zeros((3, layer.cell_count))
    for scene in layer.scenes:
        objects = truth[Path(scene.info.source).name]
        pairs = pair_by_centres(scene.detections, objects)
        lacked = objects[~np.isin(np.arange(len(objects)), pairs)]
        for row, each in zip(counts, (objects, scene.detections, lacked), strict=True):
            centres = each.boxes.centres
            np.add.at(
                row,
                scene.cell_of(
                    centres[~holds(known[scene], centres)] if scene in known else centres
                ),
                1,
            )
    objects, detected, lacked = counts[:, layer.order.weights > 0, None].astype(int)
    return Population(objects, detected, layer.order.weights[layer.order.weights > 0]), lacked


def coverage(population, lacked, overlooked, audits):
    """The shares of intervals that hold, after 40 plots and on stopping at the precision."""
    rng, total, held = np.random.default_rng(0), population.truth.sum(), []
    for _ in range(audits):
        seen = population._replace(truth=population.truth - rng.binomial(lacked, overlooked))
        fixed = [*islice(review(seen, 0, rng), 40)][-1]
        early = first_to_reach(islice(review(seen, 0, rng), FEWEST_PLOTS - 1, None), PRECISION)
        results = map(estimate, (fixed, early))
        held.append([np.nan if r.low is None else r.low <= total <= r.high for r in results])
    return "{:.0%}; {:.0%}".format(*np.nanmean(held, 0))


def to_the_map(records, folder, is_aided):
    """Return a reviewer who has marked enough, and whose session has mapped all the ground."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_empty_layer([r.path for r in records], folder / "layer.gpkg", ["object"], Listener())
    session = Session(folder / "layer.gpkg")
    session.begin_learning()
    reviewer = Reviewer(session, {r.path.name: r.counted for r in records}, is_aided)
    cells = session.plots.layer.order.cells.tolist()
    found = (cell for cell in cells[::-1] if len(reviewer.objects_in(cell)) > 1)
    # Where random plots are mostly empty, a person goes and looks.
    are_rare = np.mean([len(reviewer.objects_in(cell)) for cell in cells[:FEWEST_PLOTS]]) < 2
    while reviewer.plots < (3 if is_aided else FEWEST_PLOTS) or reviewer.marked < ENOUGH_TO_MAP:
        reviewer.check(next(found) if reviewer.plots < 2 or are_rare else None)

    assistant = session.assistant
    assistant.begin_map()
    while assistant.mapping.is_running and not assistant.mapping.is_ready:
        time.sleep(0.1)
    assistant.finish_map()
    assistant.learning.close()  # this review keeps its first map
    return reviewer


def to_the_total(reviewer):
    """Return the count, and the clicks before and after the map."""
    before = reviewer.clicks
    while reviewer.check() and reviewer.plots < MOST_PLOTS:
        row = reviewer.session.counts.read()["classes"]["object"]
        if row["low"] is not None and row["high"] - row["low"] <= 2 * PRECISION * row["estimate"]:
            break
    reviewer.session.close()
    return row, f"{before} + {reviewer.clicks - before}"


def simulate(dataset, folder, images, audits):
    """Return a row of COLUMNS."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    records = [r for r in mmrs.read_dataset(dataset, skip_missing=True).all_records if len(r.boxes)]
    records = records[:: -(-len(records) // images)]
    reviewer = to_the_map(records, folder / "aided", is_aided=True)
    population, lacked = population_of(reviewer.session, reviewer.truth)
    row, clicks = to_the_total(reviewer)
    cells = (
        dataset.name,
        f"{sum(len(record.counted) for record in records):,}",
        f"{row['estimate']:,} ({row['low']:,} to {row['high']:,})",
        clicks,
        to_the_total(to_the_map(records, folder / "unaided", is_aided=False))[1],
        reviewer.plots,
        f"{1000 * np.median(reviewer.seconds):.0f}; {1000 * max(reviewer.seconds):.0f}",
        *(coverage(population, lacked, overlooked, audits) for overlooked in (0, OVERLOOKED)),
    )
    return f"| {' | '.join(map(str, cells))} |"
