"""Peak memory of a job against its number of detections.

    python benchmarks/scene_crowd.py [--tiles 10 34] [--suffixes .gpkg .csv]

A stand-in that finds a grid of 1,024 cars in every tile replaces the network. A scene of 34 tiles
square then has a million detections.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scene_scale import LAYOUTS, peak_mib, write_scene

from mmrs.geometry import Objects
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends import Backend
from mmrs.models.card import ModelCard

TILE, OVERLAP, PITCH = 256, 16, 8


class CarPark(Backend):
    def __call__(self, images: np.ndarray, score_thr: float) -> list:
        corners = np.mgrid[:TILE:PITCH, :TILE:PITCH].reshape(2, -1).T + 1
        return [Objects.of(np.hstack([corners, corners + 6]), 0, 0.9)] * len(images)


def predict(scene: Path, suffix: str) -> tuple[int, float, float]:
    card = ModelCard(("car",), TILE, "crop", {"test_cfg": {}})
    detector = Detector(CarPark(card), overlap=OVERLAP)
    summary = predict_files(detector, [scene], scene.with_suffix(suffix))
    return summary.detections, peak_mib(), time.process_time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiles", type=int, nargs="+", default=[10, 34])
    parser.add_argument("--suffixes", nargs="+", default=[".gpkg"])
    args = parser.parse_args()
    for tiles in args.tiles:
        with tempfile.TemporaryDirectory() as folder:
            scene = Path(folder, "scene.tif")
            write_scene(scene, tiles * (TILE - OVERLAP) + OVERLAP, LAYOUTS["tiled"])
            for suffix in args.suffixes:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    found, peak, seconds = fresh.submit(predict, scene, suffix).result()
                print(f"{suffix:<9}{found:>10,} detections {peak:5.0f} MiB {seconds:5.1f} s of CPU")


if __name__ == "__main__":
    main()
