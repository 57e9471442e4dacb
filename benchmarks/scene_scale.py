"""Peak memory and time of prediction on a small and a large generated GeoTIFF.

    python benchmarks/scene_scale.py [--model MODEL] [--sides 3000 30000]
    python benchmarks/scene_scale.py --chips [--model MODEL]
    python benchmarks/scene_scale.py --finding

A stand-in that finds five boxes in every tile replaces the network, which would need hours and
would hide everything else. With --model, that network also runs on the first two batches, so that
its memory counts as it does in real use. The large scene takes 2.7 GB in the temporary folder.

--chips times the whole command on one scene of 8,192 px and on its 1,024 chips, with a real model.
--finding times finding the scenes among 2,000 and 20,000 files of each maker.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import Affine
from rasterio.windows import Window

from mmrs.geometry import Objects
from mmrs.imagery.deliveries.finding import find_scenes
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends import Backend, open_backend
from mmrs.models.card import ModelCard

TILE, CHIP = 1024, 256
# The four files of each maker's scene, by its number.
DELIVERIES = {
    "Planet": [
        f"20240615_{{:06}}_24ab_{end}"
        for end in ("3B_AnalyticMS.tif", "3B_udm2.tif", "metadata.json", "3B_Visual.tif")
    ],
    "Sentinel-2": [f"T31UES_20240615T{{:06}}_B0{band}.jp2" for band in "2348"],
    "Landsat": [f"LC09_L2SP_{{:06}}_20240615_20240616_02_T1_SR_B{band}.TIF" for band in "2345"],
    "Pleiades": ["{}/DIM_A.XML", "{}/IMG.TIF", "{}/PREVIEW_A.JPG", "{}/ICON_A.JPG"],
}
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

    def __call__(self, images: np.ndarray, score_thr: float, thresholds: object = None) -> list:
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


def write_chips(scene: Path, folder: Path) -> None:
    folder.mkdir()
    with rasterio.open(scene) as whole:
        for y, x in np.mgrid[: whole.height : CHIP, : whole.width : CHIP].reshape(2, -1).T.tolist():
            window = Window(x, y, CHIP, CHIP)
            place = {"crs": whole.crs, "transform": whole.window_transform(window)}
            shape = {"width": CHIP, "height": CHIP, "count": 3, "dtype": "uint8"}
            with rasterio.open(folder / f"{y}_{x}.tif", "w", **shape, **place) as chip:
                chip.write(whole.read(window=window))


def run_command(model: str | Path, scene: Path) -> tuple[float, float]:
    """CPU seconds and peak MiB of `mmrs predict`."""
    words = ["-m", "mmrs", "predict", str(model), str(scene), "--out", f"{scene}.gpkg"]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *words], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"mmrs predict failed on {scene}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare_chips(model: str | Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scene, chips = Path(folder, "scene.tif"), Path(folder, "chips")
        write_scene(scene, 32 * CHIP, {})
        write_chips(scene, chips)
        runs = np.array([[run_command(model, each) for each in (scene, chips)] for _ in range(3)])
    medians = np.median(runs, axis=0)
    for name, (seconds, peak) in zip(("one scene", "1,024 chips"), medians, strict=True):
        print(f"{name:<12}{seconds:6.1f} s of CPU {seconds / medians[0, 0]:5.2f}x {peak:6.0f} MiB")


def time_finding() -> None:
    for maker, names in DELIVERIES.items():
        seconds = []
        for count in (2_000, 20_000):
            with tempfile.TemporaryDirectory() as folder:
                files = [Path(folder, x.format(n)) for n in range(count // 4) for x in names]
                for file in files:
                    file.parent.mkdir(exist_ok=True)
                    file.write_text('{"item_type": "PSScene"} <DATA_FILE_PATH href="IMG.TIF"/>')
                start = time.process_time()
                assert len(find_scenes(files).scenes) == count // 4
                seconds.append(time.process_time() - start)
        print(f"{maker:<12}{seconds[1]:6.2f} s of CPU, {seconds[1] / seconds[0]:4.1f}x for 10x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, help="a checkpoint, whose network runs at 1024 px")
    parser.add_argument("--sides", type=int, nargs="+", default=[3000, 30000])
    parser.add_argument("--chips", action="store_true")
    parser.add_argument("--finding", action="store_true")
    args = parser.parse_args()
    if args.chips:
        return compare_chips(args.model or "overhead")
    if args.finding:
        return time_finding()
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
