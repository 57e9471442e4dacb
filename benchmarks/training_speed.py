"""Training speed over whole epochs, against stock mmyolo, Ultralytics and the bare network.

    python benchmarks/training_speed.py DATASET --ultralytics OTHER_ENV/bin/python

Each contender has a process of its own. Its first epoch, which fills caches, is not
counted, and nor is validation. On a GPU all of them use mixed precision. On a CPU each has its
defaults, and one thread is timed by CPU time, which other work on the machine disturbs less.
With little time on a GPU, use `gpu_checks.py`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from mmrs.engine import Runner, read_data
from mmrs.engine.speed import cpu_has_bfloat16, keeping_freed_memory
from mmrs.models import build_detector
from mmrs.settings import load_config, model_settings, run_options

# isort: split
import mmengine
from stock_mmyolo import stock_config

ON_GPU = torch.cuda.is_available()
clock = time.perf_counter if ON_GPU or torch.get_num_threads() > 1 else time.process_time
PEERS = {"Ultralytics YOLOv8n": "yolov8n.yaml", "Ultralytics YOLO26n": "yolo26n.yaml"}
VARIANTS = {"mmrs": {}, "mmrs in fp32": {"speed.amp": False}}


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return clock()


class Stopwatch(mmengine.hooks.Hook):
    images = seconds = waiting = 0.0

    def before_train_epoch(self, runner):
        if runner.epoch == 1:
            self.images = self.seconds = self.waiting = 0.0
        self.started = self.idle_since = now()

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.waiting += clock() - self.idle_since
        self.images += len(data_batch["inputs"])

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.idle_since = clock()

    def after_train_epoch(self, runner):
        self.seconds += now() - self.started


def timed(runner):
    watch = Stopwatch()
    runner.register_hook(watch, priority="LOWEST")
    runner.train()
    return {"speed": watch.images / watch.seconds, "waiting": watch.waiting / watch.seconds}


def run_mmrs(cfg, options):
    cfg.merge_from_dict(options)
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    return timed(Runner.from_cfg(cfg))


def stock_runner(cfg):
    stock = stock_config(read_data(cfg), cfg.img_scale, Path(cfg.work_dir))
    stock.model.backbone, stock.model.neck = cfg.model.backbone, cfg.model.neck
    stock.train_dataloader.update(
        batch_size=cfg.train_dataloader.batch_size, num_workers=min(8, os.cpu_count())
    )
    stock.train_cfg.update(max_epochs=cfg.train_cfg.max_epochs, dynamic_intervals=None)
    stock.optim_wrapper.type = "AmpOptimWrapper" if ON_GPU else "OptimWrapper"
    return mmengine.runner.Runner.from_cfg(stock)


def run_bare(cfg):
    """Forward and backward on one fixed batch, with no loss, optimiser or data."""
    torch.backends.cudnn.benchmark = True
    device, layout = "cuda" if ON_GPU else "cpu", {"memory_format": torch.channels_last}
    model = build_detector(model_settings(cfg)).to(device).to(**layout)
    batch, steps = cfg.train_dataloader.batch_size, 50 if ON_GPU else 8
    images = torch.rand(batch, 3, cfg.img_scale, cfg.img_scale, device=device).to(**layout)
    for step in range(-5, steps):
        if step == 0:
            started = now()
        with torch.autocast(device, enabled=ON_GPU or cpu_has_bfloat16()):
            outputs = torch.utils._pytree.tree_leaves(model(images, mode="tensor"))
        sum(output.float().mean() for output in outputs).backward()
        model.zero_grad()
    return {"speed": steps * batch / (now() - started)}


def run_ultralytics(cfg, python, network, seconds=0):
    """For all epochs but the first, or else for so many seconds."""
    folder, data = Path(cfg.work_dir), read_data(cfg)
    for number, record in enumerate(data.records("train")):
        objects, size = record.counted, [record.width, record.height]
        boxes = np.hstack([objects.boxes.centres / size, objects.boxes.sides / size])
        (folder / f"{number}{record.path.suffix}").symlink_to(record.path)
        np.savetxt(folder / f"{number}.txt", np.column_stack([objects.labels, boxes]), "%g")
    description = {"path": str(folder), "train": ".", "val": ".", "names": data.classes}
    (folder / "data.yaml").write_text(json.dumps(description))
    sizes = (cfg.img_scale, cfg.train_dataloader.batch_size, cfg.train_cfg.max_epochs)
    script = Path(__file__).with_name("ultralytics_peer.py")
    offline = {**os.environ, "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder)}
    return last_json([python, script, folder, network, *sizes, seconds], cwd=folder, env=offline)


def measure(contender, name, options, ultralytics):
    with tempfile.TemporaryDirectory() as folder:
        cfg = load_config(name, options | {"work_dir": folder})
        if contender in PEERS:
            return run_ultralytics(cfg, ultralytics, PEERS[contender])
        if contender == "bare network":
            with keeping_freed_memory(torch.device("cuda" if ON_GPU else "cpu")):
                result = run_bare(cfg)
        elif contender == "stock mmyolo":
            result = timed(stock_runner(cfg))
        else:
            result = run_mmrs(cfg, VARIANTS[contender])
    peak_ram = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {**result, "peak": torch.cuda.max_memory_reserved() if ON_GPU else peak_ram}


def last_json(command, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, **options
    )
    if result.returncode:
        return {"error": result.stderr.strip().splitlines()[-1:]}
    return json.loads(result.stdout.splitlines()[-1])


def write_crowded_data(folder, images, size, objects):
    """Noise with random tiny boxes, in YOLO format: good for timing only."""
    rng = np.random.default_rng(0)
    (folder / "classes.txt").write_text("\n".join("abcdefgh"))
    for number in range(images):
        cv2.imwrite(
            str(folder / f"{number}.jpg"), rng.integers(256, size=(size, size, 3), dtype="u1")
        )
        centres, sides = (
            rng.uniform(0.1, 0.9, (objects, 2)),
            rng.uniform(6, 20, (objects, 2)) / size,
        )
        rows = np.column_stack([rng.integers(8, size=objects), centres, sides])
        np.savetxt(folder / f"{number}.txt", rows, "%g")


def report(title, results):
    print(f"\n{title}")
    for name, result in results.items():
        if "error" in result:
            print(f"  {name:27}failed: {result['error']}")
            continue
        line = f"  {name:27}{result['speed']:8.1f} images/s{result['peak'] / 2**30:6.1f} GiB"
        if "waiting" in result:
            line += f"{result['waiting']:5.0%} waiting for data"
        for other, theirs in results.items():
            if name in VARIANTS and other != name and "speed" in theirs:
                line += f", {result['speed'] / theirs['speed']:.2f}x {other}"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--ultralytics", metavar="PYTHON", help="of an environment that has it")
    models = ["mhldet_simd", "mhldet_plus_simd", "yolov7_tiny_simd", "scm_yolo_aitod"]
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--imgsz", type=int, help="default: each config's own")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument(
        "--crowded", type=int, nargs=2, default=(360, 500), metavar=("IMAGES", "OBJECTS")
    )
    args = parser.parse_args()

    for name in args.models:
        contenders = ["bare network", *VARIANTS]
        options = run_options(os.path.abspath(args.data), epochs=args.epochs, imgsz=args.imgsz)
        with tempfile.TemporaryDirectory() as folder:
            if name == "scm_yolo_aitod":
                write_crowded_data(
                    Path(folder), args.crowded[0], args.imgsz or 800, args.crowded[1]
                )
                options["data.root"] = folder
            elif name != "mhldet_plus_simd":
                contenders.append("stock mmyolo")
            if args.ultralytics and name != "scm_yolo_aitod":
                contenders += PEERS
            jobs = {c: json.dumps([c, name, options, args.ultralytics]) for c in contenders}
            results = {
                c: last_json([sys.executable, __file__, "--job", job]) for c, job in jobs.items()
            }
        report(f"{name} on {torch.cuda.get_device_name() if ON_GPU else 'the CPU'}", results)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        print(json.dumps(measure(*json.loads(sys.argv[2]))))
    else:
        main()
