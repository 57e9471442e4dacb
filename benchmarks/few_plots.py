"""Learning a new object from about 50 examples: F1 and CPU time, beside a pretrained YOLO26n.

Usage: few_plots.py WORK_DIR DATASET... [--peer yolo26n-obb.pt] [--methods quick,train,review]

Each dataset has one class. Plots of eight objects across are drawn from its training images until
they hold 50 objects. Every method learns the same plots, by its own command and on one thread, and
is scored on windows of other images: F1 by centres, at its own threshold. The peer needs
Ultralytics on the path, and the DOTA weights that Ultralytics publishes.

`review` is the whole loop on the page's server, on at most --images of each dataset: its clicks,
its waits and its intervals. learning_loop.py describes it.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import learning_loop
import numpy as np
from PIL import Image

import mmrs
from mmrs.geometry import Objects
from mmrs.imagery import read_image
from mmrs.quick.scoring import pair_by_centres

LEARNED, SCORED = 50, 700  # objects
PLOT, WINDOW, BORDER = 8, 14, 0.4  # in typical objects. Labels are unreliable in the border.


def draw(records, side, objects, most, rng):
    """Squares around objects, each from another image, until they hold so many."""
    weights, drawn = np.sqrt([len(record.boxes) for record in records]), []
    count = min(np.count_nonzero(weights), most)
    for index in rng.choice(len(records), count, replace=False, p=weights / weights.sum()):
        record = records[index]
        extent = np.array([record.width, record.height])
        size, centre = extent.clip(max=int(side)), rng.choice(record.counted.boxes.centres)
        x, y = np.clip(centre - rng.uniform(0.1, 0.9, 2) * size, 0, extent - size).astype(int)
        own = record.counted.moved(-x, -y)
        own = own[((own.boxes.centres >= 0) & (own.boxes.centres < size)).all(1)].inside(*size)
        drawn.append((read_image(record.path)[y : y + size[1], x : x + size[0]], own))
        if len(drawn) >= 3 and sum(len(each) for _, each in drawn) >= objects:
            break
    return drawn


def write(folder, drawn):
    """As a YOLO dataset, which every method reads."""
    shutil.rmtree(folder, ignore_errors=True)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("object\n")
    for number, (pixels, objects) in enumerate(drawn):
        name = "".join(chr(ord("a") + int(digit)) for digit in f"{number:02}")  # of its own scene
        Image.fromarray(pixels).save(folder / "images" / f"{name}.png")
        rows = np.hstack([objects.boxes.centres, objects.boxes.sides]) / (pixels.shape[1::-1] * 2)
        np.savetxt(folder / "labels" / f"{name}.txt", rows, "0 %.6f %.6f %.6f %.6f")


def cpu_seconds(command, log):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with log.open("w") as file:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run(
            list(map(str, command)), stdout=file, stderr=file, env=environment, check=True
        )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def f1(found, windows, border):
    hits = total = 0
    for own, (pixels, truth) in zip(found, windows, strict=True):
        ends = np.array(pixels.shape[1::-1]) - border
        is_inner, counts = (
            ((o.boxes.centres > border) & (o.boxes.centres < ends)).all(1) for o in (truth, own)
        )
        pairs = pair_by_centres(own, truth)
        counts[pairs >= 0] = is_inner[pairs[pairs >= 0]]
        hits, total = hits + (counts & (pairs >= 0)).sum(), total + counts.sum() + is_inner.sum()
    return 2 * hits / total


def learn(method, folder, windows, peer):
    """Return a method's detections in each window, and the seconds that it took to learn."""
    run, log = folder / method, folder / f"{method}.log"
    shutil.rmtree(run, ignore_errors=True)
    if method == "peer":
        script = Path(__file__).with_name("few_plots_peer.py")
        cpu_seconds([sys.executable, script, peer, folder / "plots", folder / "windows", run], log)
        results = json.loads((run / "results.json").read_text())
        return [Objects.of(boxes, 0, scores) for boxes, scores in results["found"]], results[
            "seconds"
        ]
    command = [sys.executable, "-m", "mmrs", "train", "--data", folder / "plots", "--work-dir", run]
    seconds = cpu_seconds(command + ["--quick"] * (method == "quick"), log)
    detector = mmrs.Detector(next(run.glob("*.onnx")), mode="crop")
    return [each.objects for each in detector([pixels for pixels, _ in windows])], seconds


def compare(methods, args):
    rows = {method: [] for method in methods}
    for dataset in args.datasets:
        splits = mmrs.read_dataset(dataset, skip_missing=True).splits
        trained, *_, scored = (splits[name] for name in ("train", "val", "test") if name in splits)
        side = np.median(np.sqrt(np.concatenate([r.counted.boxes.areas for r in trained])))
        windows = draw(scored, WINDOW * side, SCORED, 24, np.random.default_rng(9))
        for seed in range(args.seeds):
            folder = args.work.resolve() / f"{dataset.name}_{seed}"
            write(
                folder / "plots",
                plots := draw(trained, PLOT * side, LEARNED, 16, np.random.default_rng(seed)),
            )
            write(folder / "windows", windows)
            objects = sum(len(own) for _, own in plots)
            line = f"{dataset.name}, {objects} objects in {len(plots)} plots:"
            for method in methods:
                found, seconds = learn(method, folder, windows, args.peer)
                rows[method].append((f1(found, windows, BORDER * side), seconds))
                line += "  {} {:.2f} in {:.1f} s".format(method, *rows[method][-1])
            print(line, flush=True)
    for method, own in rows.items():
        (score, seconds), worst = np.mean(own, 0), np.min(own, 0)[0]
        ratio = f", {seconds / np.mean(rows['peer'], 0)[1]:.2f} of the peer's" if args.peer else ""
        print(f"{method}: mean F1 {score:.3f}, worst {worst:.2f}, in {seconds:.1f} s{ratio}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--peer", type=os.path.abspath)
    parser.add_argument("--methods", default="quick,train,review")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--images", type=int, default=150)
    parser.add_argument("--audits", type=int, default=200)
    args = parser.parse_args()
    asked = args.methods.split(",")
    if methods := [m for m in ("quick", "train") if m in asked] + ["peer"] * bool(args.peer):
        compare(methods, args)
    if "review" in asked:
        print(learning_loop.COLUMNS)
        for dataset in args.datasets:
            folder = args.work / f"{dataset.name}_review"
            print(learning_loop.simulate(dataset, folder, args.images, args.audits), flush=True)


if __name__ == "__main__":
    main()
