"""`mmrs predict overhead` from file to file, as ratios within one run.

Usage: predict_speed.py IMAGES [--earlier CHECKOUT] [--ultralytics PYTHON] [--only NAME ...]

IMAGES is a folder of overhead photos, from which the scenes are pieced together. CHECKOUT holds an
earlier mmrs, and PYTHON has ultralytics, sahi and openvino. Times are on the clock, so nothing else
should run. To take the path of a processor without VNNI, set ONEDNN_MAX_CPU_ISA=AVX2.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import cycle, product
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import rasterio
from rasterio.windows import Window

GSD, CHIPS = 0.3, 1000
EARLIER_CHIPS = 40  # it takes a third of a second for each, so its time for all is extrapolated


def write_scene(path, side, pieces, origin=0):
    grid = rasterio.Affine(GSD, 0, 500_000 + origin, 0, -GSD, 5_700_000)
    profile = dict(width=side, height=side, count=3, dtype="uint8", crs="EPSG:32631")
    # A JPEG file is a tenth of the size, and as much memory is needed to read it.
    profile |= dict(compress="jpeg" if side > 10_000 else "deflate", tiled=True, zlevel=1)
    with rasterio.open(path, "w", transform=grid, **profile) as scene:
        for y, x in product(range(0, side, 256), repeat=2):
            piece = next(pieces)[:, : side - y, : side - x]
            scene.write(piece, window=Window(x, y, *piece.shape[:0:-1]))
    return path


def timed(command, cores=1, folder=None):
    """Return the seconds, the peak memory in MB and the output."""
    allowed = sorted(os.sched_getaffinity(0))[-cores:]
    settings = {**os.environ, "OMP_NUM_THREADS": str(cores)}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)
    start = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    assert not status, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("images", type=Path)
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--ultralytics")
    parser.add_argument("--only", nargs="+", default=["small", "scene", "chips", "memory"])
    args = parser.parse_args()
    photos = (cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in args.images.rglob("*.jpg"))
    small = [cv2.resize(each, (341, 256), interpolation=cv2.INTER_AREA) for each in photos]
    pieces = cycle([each[:, :256].transpose(2, 0, 1).copy() for each in small])

    def predict(source, *flags, cores=1, checkout=None):
        out = Path(work, "found.gpkg")
        command = [sys.executable, "-m", "mmrs", "predict", "overhead", source, "--out", out]
        seconds, peak, text = timed([*command, "--json", "--overwrite", *flags], cores, checkout)
        return seconds, peak, json.loads(text)["detections"]

    def row(work, ours, theirs):
        print(f"| {work} | {ours:.1f} s | {theirs:.1f} s | {theirs / ours:.1f}x |", flush=True)

    print("| Work | mmrs | Against | Ratio |\n|---|--:|--:|--:|")
    with TemporaryDirectory() as work:
        one = write_scene(Path(work, "small.tif"), 1500, pieces)
        for checkout in {None, args.earlier}:
            predict(one, checkout=checkout)  # compiles the modules
        if "small" in args.only and args.earlier:
            row("A 1,500 px scene", predict(one)[0], predict(one, checkout=args.earlier)[0])
        if "scene" in args.only:
            scene = write_scene(Path(work, "scene.tif"), 10_000, pieces)
            (seconds, peak, count), (slow, _, exact) = predict(scene), predict(scene, "--exact")
            row(f"A 10,000 px scene, against --exact: {count:,} and {exact:,} found", seconds, slow)
            row("The same, two cores against one", predict(scene, cores=2)[0], seconds)
            if args.earlier:
                row(
                    "The same, against the earlier",
                    seconds,
                    predict(scene, checkout=args.earlier)[0],
                )
            if args.ultralytics:
                peer = [args.ultralytics, Path(__file__).with_name("sahi_peer.py").resolve(), work]
                forms = timed(peer, folder=work)[2].split()[-2:]
                # Its command cuts 512 px slices. Its function cuts 2,500 px ones, and shrinks them.
                for side, whose in ((512, "command"), (0, "function")):
                    commands = ([*peer, form.decode(), scene, side] for form in forms)
                    best = min(timed(command, folder=work)[0] for command in commands)
                    row(f"The same, against YOLO26n in SAHI's {whose}", seconds, best)
            print(f"| Its peak memory | {peak:.0f} MB | | |")
        if "chips" in args.only and args.earlier:
            for name, count in (("all", CHIPS), ("some", EARLIER_CHIPS), ("one", 1)):
                Path(work, name).mkdir()
                for n in range(count):
                    write_scene(Path(work, name, f"{n}.tif"), 256, pieces, origin=n * 1000 * GSD)
            first, some = (
                predict(Path(work, n), checkout=args.earlier)[0] for n in ("one", "some")
            )
            earlier = first + (some - first) * (CHIPS - 1) / (EARLIER_CHIPS - 1)
            row(f"{CHIPS:,} chips of 256 px", predict(Path(work, "all"))[0], earlier)
        if "memory" in args.only:
            peak = predict(write_scene(Path(work, "large.tif"), 30_000, pieces), cores=2)[1]
            print(f"| Peak memory on 30,000 px, with two cores | {peak:.0f} MB | | |")


if __name__ == "__main__":
    main()
