"""CPU time on one core to augment an image with YOLOv7-tiny's recipe: mmrs against stock mmyolo.

python benchmarks/augmentation.py DATASET
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from mmrs.engine import read_data
from mmrs.engine.loops.loaders import Loaders
from mmrs.engine.plan.run import plan_run
from mmrs.settings import load_config, run_options

# isort: split
from mmengine import init_default_scope
from mmyolo.registry import DATASETS
from stock_mmyolo import stock_config

BATCH = 4


def mmrs_batches(data, size, options):
    settings = {
        "data.mode": "resize",
        "device": "cpu",
        "train_dataloader.num_workers": 0,
        **options,
    }
    cfg = load_config(
        "yolov7_tiny_simd", run_options(data.root, imgsz=size, batch=BATCH) | settings
    )
    loader = Loaders(plan_run(cfg)).training()
    for view in loader.dataset.always if loader.cache.size else ():
        loader.cache.pixels(view)
    while True:
        yield from loader
        loader.epoch += 1


def stock_batches(data, size):
    with tempfile.TemporaryDirectory() as folder:
        dataset = DATASETS.build(stock_config(data, size, Path(folder)).train_dataloader.dataset)
    while True:
        yield torch.stack(
            [dataset[i]["inputs"] for i in np.random.randint(len(dataset), size=BATCH)]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--imgsz", type=int, default=1024)
    parser.add_argument("--batches", type=int, default=40)
    args = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    np.random.seed(0)
    init_default_scope("mmyolo")

    data = read_data(load_config("yolov7_tiny_simd", run_options(data=args.data)))
    contenders = {
        "stock mmyolo": stock_batches(data, args.imgsz),
        "mmrs, cached": mmrs_batches(data, args.imgsz, {}),
        "mmrs, no cache": mmrs_batches(data, args.imgsz, {"speed.cache_gb": 0}),
    }
    seconds = dict.fromkeys(contenders, 0.0)
    for turn in range(args.batches + 1):
        for name, batches in contenders.items():
            started = time.process_time()
            next(batches)
            seconds[name] += (time.process_time() - started) if turn else 0

    print(f"{data.name} at {args.imgsz}, {args.batches * BATCH} images each")
    for name, spent in seconds.items():
        each, ratio = 1000 * spent / args.batches / BATCH, seconds["stock mmyolo"] / spent
        print(f"{name:16}{each:7.1f} ms an image{ratio:7.2f}x")


if __name__ == "__main__":
    main()
