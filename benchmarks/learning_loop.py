"""From no model to a total within 10%, in a simulated review of real labels.

Usage: learning_loop.py WORK_DIR DATASET... [--images 60] [--audits 300]

Each dataset has one class, and its images are the scenes. The reviewer drives the page's own
session: finds two plots with objects, goes on until 50 objects are learned, maps, and checks plots
and screens until the interval is within 10%. A click adds or rejects one mark. "Unaided" is the
marks that twenty plots take with no proposals, as before a whole fine-tuning.

Further reviews of that map are then drawn in memory, to see how often the interval holds. One
reviewer makes no mistake. The other is led by the marks, and overlooks a fifth of what they lack.
"""

import argparse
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


class Reviewer:
    def __init__(self, session, truth):
        self.session, self.truth = session, truth
        self.clicks, self.plots, self.seconds = 0, 0, []

    def objects_in(self, cell):
        scene = self.session.plots.layer.scene_of(cell)
        truth = self.truth[Path(scene.info.source).name]
        return truth[holds(scene.ground_of(cell), truth.boxes.centres)]

    def check(self, cell=None):
        """The next plot or screen. Returns False if there is none."""
        started = time.process_time()
        step = self.session.step(cell)
        if screen := step["screen"]:
            opened = [p["number"] for p in screen["plots"] if len(self.objects_in(p["cell"]))]
            self.session.see_screen(screen["number"], screen["version"], opened)
            self.clicks += len(opened)
        if not (plot := step["plot"]):
            return bool(screen)
        if self.session.assistant.learning.taught and not step["layer"]["has_model"]:
            self.seconds.append(time.process_time() - started)
        marks, truth = (
            [m for m in plot["marks"] if m["state"] == "kept"],
            self.objects_in(plot["cell"]),
        )
        corners = np.reshape([mark["corners"] for mark in marks], (-1, 4, 2))
        pairs = pair_by_centres(Objects.of(Boxes.around(corners)), truth)
        missed = np.delete(truth.boxes.corners, pairs[pairs >= 0], 0).tolist()
        marks = [mark for mark, pair in zip(marks, pairs, strict=True) if pair >= 0]
        marks += [{"id": None, "name": "object", "corners": each, "score": None} for each in missed]
        self.session.save(plot["cell"], plot["version"], marks, True)
        self.clicks, self.plots = self.clicks + len(missed) + int((pairs < 0).sum()), self.plots + 1
        if not step["layer"]["has_model"]:
            self.session.assistant.learning.wait()  # a person takes longer over a plot than a fit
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
    return "{:.0%} and {:.0%}".format(*np.nanmean(held, 0))


def simulate(dataset, folder, images, audits):
    records = [r for r in mmrs.read_dataset(dataset, skip_missing=True).all_records if len(r.boxes)]
    records = records[:: -(-len(records) // images)]
    truth = {record.path.name: record.counted for record in records}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_empty_layer([r.path for r in records], folder / "layer.gpkg", ["object"], Listener())
    session = Session(folder / "layer.gpkg")
    session.begin_learning()
    reviewer, assistant = Reviewer(session, truth), session.assistant
    cells = session.plots.layer.order.cells.tolist()
    unaided = sum(len(reviewer.objects_in(cell)) for cell in cells[:FEWEST_PLOTS])
    found = (cell for cell in cells[::-1] if len(reviewer.objects_in(cell)) > 1)
    while reviewer.plots < 3 or assistant.learning.taught.objects.sum() < ENOUGH_TO_MAP:
        # Where random plots are mostly empty, a person goes and looks.
        is_chosen = reviewer.plots < 2 or unaided < 2 * FEWEST_PLOTS
        reviewer.check(next(found) if is_chosen else None)
    before = reviewer.clicks, reviewer.plots

    assistant.begin_map()
    while assistant.mapping.is_running and not assistant.mapping.is_ready:
        time.sleep(0.1)
    assistant.finish_map()
    assistant.learning.close()  # this review keeps its first map
    population, lacked = population_of(session, truth)
    while reviewer.check() and reviewer.plots < MOST_PLOTS:
        row = session.counts.read()["classes"]["object"]
        if row["low"] is not None and row["high"] - row["low"] <= 2 * PRECISION * row["estimate"]:
            break
    session.close()
    print(
        f"| {dataset.name} | {sum(map(len, truth.values())):,} | {row['estimate']:,} "
        f"({row['low']:,} to {row['high']:,}) | {before[0]} in {before[1]} | {unaided} "
        f"| {reviewer.clicks - before[0]} in {reviewer.plots - before[1]} "
        f"| {1000 * np.median(reviewer.seconds):.0f} | {coverage(population, lacked, 0, audits)} "
        f"| {coverage(population, lacked, OVERLOOKED, audits)} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--images", type=int, default=60)
    parser.add_argument("--audits", type=int, default=300)
    args = parser.parse_args()
    print(
        "| Set | Labelled | Estimate | Clicks in plots, to the map | Unaided | After the map "
        "| ms to proposals | Held at 40 plots, and on stopping | Led by the marks |"
    )
    for dataset in args.datasets:
        simulate(dataset, args.work / dataset.name, args.images, args.audits)


if __name__ == "__main__":
    main()
