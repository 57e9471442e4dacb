"""Train, test and predict on generated scenes, in a few minutes."""

import argparse
import itertools
from pathlib import Path

from mmrs.errors import UserError

TILE = 128
SCENE = 640
CONFIG = "mhldet_plus_simd"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--work-dir",
        type=Path,
        help="a new or empty folder for the results (default: work_dirs/demo)",
    )
    add("--epochs", type=int, default=8, help="the number of epochs to train for (default: 8)")
    add("--images", type=int, default=240, help="the number of training images (default: 240)")


def run(args: argparse.Namespace) -> None:
    import mmrs.engine  # noqa: F401  (so that mmrs-lite stops before it writes anything)
    from mmrs.cli import main
    from mmrs.datasets.generated import generate_geotiff, generate_scenes

    names = itertools.chain(["demo"], (f"demo{number}" for number in itertools.count(2)))
    folder = args.work_dir or next(p for n in names if not (p := Path("work_dirs", n)).exists())
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty: choose another --work-dir")

    def step(title: str, *command: object) -> None:
        words = [str(word) for word in command]
        print(f"\n== {title}\n$ mmrs {' '.join(words)}", flush=True)
        if status := main(words):
            raise SystemExit(status)

    print("The demo's data is generated: its scores say nothing about real imagery.")
    held_out = max(args.images // 5, 1)
    data = generate_scenes(folder / "generated", args.images, held_out, held_out, TILE)
    scene = generate_geotiff(folder / "generated_scene.tif", SCENE)
    weights, layer = folder / "run" / "last.pth", folder / "detections.gpkg"
    common = ("--data", data, "--work-dir", weights.parent)
    step("Train", "train", CONFIG, *common, "--imgsz", TILE, "--epochs", args.epochs)
    step("Test on unseen scenes", "test", CONFIG, weights, *common)
    step("Detect in a GeoTIFF", "predict", weights, scene, "--out", layer)
    print(f"\nDone, on generated data. Look at the picture, or open {layer} in a GIS.")
