"""Peak memory and time of prediction on a small and a large generated GeoTIFF.

    python benchmarks/scene_scale.py [--model MODEL] [--sides 3000 30000]

A stand-in that finds five boxes in every tile replaces the network, which would need hours and
would hide everything else. With --model, that network also runs on the first two batches, so that
its memory counts as it does in real use. The large scene takes 2.7 GB in the temporary folder.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import Affine
from rasterio.windows import Window

from mmrs.geometry import Objects
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends import Backend, open_backend
from mmrs.models.card import ModelCard

TILE = 1024
LAYOUTS = {
    "tiled": {"tiled": True, "blockxsize": 512, "blockysize": 512},
    "striped": {},
    "striped, compressed": {"compress": "packbits"},
}


class StandIn(Backend):
    def __init__(self, model: Path | None) -> None:
        super().__init__(ModelCard(("object",), TILE, "crop", {"test_cfg": {}}))
        self.network = open_backend(model, device="cpu") if model else None
        self.rng = np.random.default_rng(0)
        self.batches, self.network_seconds = 0, 0.0

    def __call__(self, images: np.ndarray, score_thr: float) -> list:
        self.batches += 1
        if self.network and self.batches <= 2:
            start = time.process_time()
            self.network(images, score_thr)
            self.network_seconds += time.process_time() - start
        corners = self.rng.uniform(0, TILE, (len(images), 5, 2))
        return [Objects.of(np.hstack([xy, xy + 30]), 0, 0.9) for xy in corners]


def write_scene(path: Path, side: int, layout: dict) -> None:
    rows = np.random.default_rng(0).integers(0, 256, (3, 512, side), dtype=np.uint8)
    place = {"crs": "EPSG:32631", "transform": Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)}
    shape = {"width": side, "height": side, "count": 3, "dtype": "uint8"}
    with (
        rasterio.Env(GDAL_CACHEMAX=2**27),
        rasterio.open(path, "w", **shape, **place, **layout) as f,
    ):
        for top in range(0, side, 512):
            height = min(512, side - top)
            f.write(rows[:, :height], window=Window(0, top, side, height))


def predict(scene: Path, model: Path | None) -> tuple[float, float, int]:
    """Peak MiB of this process, CPU seconds outside the network, and tiles."""
    backend = StandIn(model)
    start = time.process_time()
    predict_files(Detector(backend), [scene], scene.with_suffix(".gpkg"))
    seconds = time.process_time() - start - backend.network_seconds
    return peak_mib(), seconds, backend.batches


def peak_mib() -> float:
    # Not ru_maxrss, which a new process inherits from its parent.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, help="a checkpoint, whose network runs at 1024 px")
    parser.add_argument("--sides", type=int, nargs="+", default=[3000, 30000])
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    for name, layout in LAYOUTS.items():
        first_peak = None
        for side in args.sides:
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as fresh:
                scene = Path(folder, "scene.tif")
                write_scene(scene, side, layout)
                peak, seconds, tiles = fresh.submit(predict, scene, args.model).result()
            first_peak = first_peak or peak
            print(
                f"{name:<20}{side:>7,} px {peak:6.0f} MiB {peak / first_peak:5.2f}x "
                f"{tiles:>6} tiles {seconds / tiles * 1e3:6.1f} ms of CPU a tile"
            )


if __name__ == "__main__":
    main()
