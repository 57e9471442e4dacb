"""What rotated boxes cost, against upright ones, and how well a model has learned their angles.

    python benchmarks/rotated.py step DATASET [--imgsz 256]
    python benchmarks/rotated.py scene
    python benchmarks/rotated.py angles DATASET CHECKPOINT

`scene` times MHLDet+'s network on one tile, and all the rest of a job on a generated scene, where a
stand-in gives five boxes for each object of a car park.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np
from interleaving import median_seconds
from scene_scale import LAYOUTS, TILE, write_scene

from mmrs.datasets import read_dataset
from mmrs.datasets.parsing.shapes import centred, rotated_corners
from mmrs.datasets.rotation import rotated
from mmrs.engine import Runner
from mmrs.geometry import Boxes, RotatedBoxes
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends import Backend, open_backend
from mmrs.models.card import ModelCard
from mmrs.settings import load_config, run_options

KINDS = ("upright", "rotated")


def step(data: Path, imgsz: int, folder: Path) -> None:
    def stepper(kind: str) -> Callable:
        options = run_options(data, imgsz=imgsz, work_dir=folder / kind)
        runner = Runner.from_cfg(load_config("mhldet_plus_simd", options | {"boxes": kind}))
        optimiser = runner.build_optim_wrapper(runner.optim_wrapper)
        batches = chain.from_iterable(repeat(runner.train_dataloader))
        runner.model.init_weights()
        return lambda: runner.model.train_step(next(batches), optimiser)

    seconds = median_seconds({kind: stepper(kind) for kind in KINDS}, 20)
    print(seconds, f"{seconds['rotated'] / seconds['upright']:.2f}x")


class CarPark(Backend):
    def __init__(self, card: ModelCard, kind: str) -> None:
        super().__init__(ModelCard(("car",), TILE, "crop", card.model, boxes=kind))
        rng, places = np.random.default_rng(0), range(20, TILE, 32)
        corners = [
            rotated_corners(centred(*rng.normal((x, y), 0.4), 24, 10), 0.6)
            for x in places
            for y in places
            for _ in range(5)
        ]
        boxes = RotatedBoxes(corners)
        self.boxes = boxes if kind == "rotated" else Boxes(boxes.envelopes)
        self.scores, self.tiles = rng.uniform(0.3, 1, (len(boxes), 1)).astype(np.float32), 0

    def decode(self, images: np.ndarray, score_thr: float) -> Iterator:
        self.tiles += len(images)
        return repeat((self.boxes, self.scores), len(images))


def scene(folder: Path) -> None:
    network, tile = open_backend("overhead", device="cpu"), np.zeros((1, TILE, TILE, 3), np.uint8)
    (a_tile,) = median_seconds({"": partial(network, tile, 0.25)}, 3).values()
    for count in (6, 12):
        # Tiles that are 800 px apart see the same cars where they overlap.
        write_scene(path := folder / f"{count}.tif", TILE + 800 * count, LAYOUTS["tiled"])
        for kind in KINDS:
            backend, start = CarPark(network.card, kind), time.process_time()
            found = predict_files(Detector(backend), [path], folder / f"{kind}{count}.gpkg", False)
            seconds = time.process_time() - start
            print(
                f"{kind}: {found.detections:,} objects, {seconds:.1f} s, "
                f"and {backend.tiles * a_tile:.1f} s in the network"
            )


def angles(data: Path, checkpoint: Path) -> None:
    def degrees(boxes: Boxes) -> np.ndarray:
        x, y = (boxes.corners[:, 1] - boxes.corners[:, 0]).T
        return np.degrees(np.arctan2(y, x))

    dataset, detector = read_dataset(data), Detector(checkpoint)
    for role in ("train", "val"):
        errors = {name: [] for name in dataset.classes}
        for record in map(rotated, dataset.records(role)):
            labels, found = record.counted.boxes.squared(), detector(record.path).objects.boxes
            gaps = np.full(len(labels), 45.0)  # the worst, for one that is missed
            if len(found):
                iou = labels.overlap(found)
                own = np.abs((degrees(labels) - degrees(found)[iou.argmax(1)] + 45) % 90 - 45)
                gaps = np.where(iou.max(1) > 0.3, own, gaps)
            for label, gap in zip(record.labels, gaps, strict=True):
                errors[dataset.classes[label]].append(gap)
        for name, own in errors.items():
            print(f"{role} {name}: median {np.median(own):.1f} degrees, of {len(own)} objects")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=("step", "scene", "angles"))
    parser.add_argument("paths", type=Path, nargs="*")
    parser.add_argument("--imgsz", type=int, default=256)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if args.command == "step":
            step(*args.paths, args.imgsz, Path(temporary))
        elif args.command == "scene":
            scene(Path(temporary))
        else:
            angles(*args.paths)
