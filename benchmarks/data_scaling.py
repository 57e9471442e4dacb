"""Whether `mmrs data check` grows in proportion to the dataset, in CPU time and peak memory.

    python benchmarks/data_scaling.py [--images 5000] [--formats yolo coco] [--against DIR]

It generates a dataset and one ten times as large, with 20 boxes on each image. The images are
tiny, so that labels, and not decoding, set the figures. The time of checking 20 images, which is
mostly imports, is taken off both times. Peaks of memory do not add up, so they are compared whole.
`--against` also runs another checkout of mmrs on the same files.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

BOXES_PER_IMAGE = 20
HERE = Path(__file__).resolve().parents[1]


def write_yolo(root: Path, images: int) -> None:
    random = np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    (root / "classes.txt").write_text("boat\ncar\nplane\n")
    for index in range(images):
        pixels = random.integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(root / "images" / f"view{index}.jpg")
        rows = random.uniform(
            [0, 0.2, 0.2, 0.05, 0.05], [3, 0.8, 0.8, 0.4, 0.4], (BOXES_PER_IMAGE, 5)
        )
        lines = (
            "{:.0f} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(c // 1, *box) for c, *box in rows.tolist()
        )
        (root / "labels" / f"view{index}.txt").write_text("".join(lines))


def run_data(checkout: Path, *arguments: object) -> np.ndarray:
    """CPU seconds and peak megabytes of one `mmrs data` command."""
    command = [sys.executable, "-m", "mmrs", "data", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=checkout)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return np.array([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024])


def measure(images: int, formats: list[str], checkouts: list[Path]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_yolo(root / "yolo", images)
        if "coco" in formats:
            run_data(HERE, "export", root / "yolo", root / "coco")
            (root / "coco" / "images").symlink_to(root / "yolo" / "images")
        sheet = ("--sheet", root / "sheet.jpg")
        return {
            f"{format} in {checkout}": run_data(checkout, "check", root / format, *sheet)
            for format in formats
            for checkout in checkouts
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=5000, help="in the smaller dataset")
    parser.add_argument("--formats", nargs="+", choices=("yolo", "coco"), default=["yolo", "coco"])
    parser.add_argument("--against", type=Path, nargs="*", default=[], metavar="DIR")
    args = parser.parse_args()
    counts = (20, args.images, 10 * args.images)
    costs = [measure(images, args.formats, [HERE, *args.against]) for images in counts]
    for format in costs[0]:
        for images, cost in zip(counts, costs, strict=True):
            seconds, megabytes = cost[format]
            print(f"{format}  {images:7,} images  {seconds:6.1f} CPU s  {megabytes:6.0f} MB")
        base, small, large = (cost[format] for cost in costs)
        time, memory = (large[0] - base[0]) / (small[0] - base[0]), large[1] / small[1]
        print(f"{format}  ten times the data: {time:.1f}x the time, {memory:.1f}x the memory")


if __name__ == "__main__":
    main()
