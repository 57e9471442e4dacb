"""Overfit a few real images through the runner, to show that an architecture and its loss learn.

    python benchmarks/overfit.py DATASET mhldet_simd scm_yolo_simd --images 8 --imgsz 256
    python benchmarks/overfit.py DATASET yolov8_n_simd --images 4 --largest --adamw 0.002

Augmentation and the weight average are off, and the images that are scored are those trained on.
The figures say nothing about accuracy on other images.
"""

import argparse
import dataclasses
import json
import math
import tempfile
import time

import torch

from mmrs.config import load_config, run_options
from mmrs.datasets import LabelledData, Roles
from mmrs.engine import Runner, read_data

# Few and long, since each ends with a checkpoint.
EPOCHS = 10


def few_images(data: LabelledData, args: argparse.Namespace) -> LabelledData:
    records = [record for record in data.records("train") if len(record.boxes)]
    if args.largest:
        records = [record for record in records if len(record.boxes) >= 3]
        records.sort(key=lambda record: -record.sizes.min() / max(record.width, record.height))
    records = records[: args.images]
    repeats = math.ceil(args.steps * args.batch / EPOCHS / len(records))
    splits = {"train": records * repeats, "val": records}
    return dataclasses.replace(data, splits=splits, roles=Roles(("train",), ("val",), ("val",)))


def overfit(name: str, args: argparse.Namespace, work_dir: str) -> dict:
    options = run_options(args.data, EPOCHS, args.imgsz, args.batch, args.seed, work_dir)
    cfg = load_config(name, {**options, "data.mode": "resize", "log_level": "ERROR"})
    cfg.augmentation = {}
    cfg.train_cfg.update(ema=None, val_interval=EPOCHS)
    cfg.train_dataloader.num_workers = cfg.val_dataloader.num_workers = 0
    cfg.default_hooks.param_scheduler.warmup_epochs = 1
    if "scale_range" in cfg.model.data_preprocessor:
        cfg.model.data_preprocessor.scale_range = (1, 1)
    if args.adamw:
        cfg.optim_wrapper.optimizer = dict(type="AdamW", lr=args.adamw, weight_decay=0.0)
        cfg.auto_scale_lr = None
        cfg.default_hooks.param_scheduler = dict(type="ScheduleHook", warmup_epochs=1)

    data, started = few_images(read_data(cfg), args), time.process_time()
    runner = Runner.from_cfg(cfg, data)
    runner.train()
    first, last = runner.history[0], runner.history[-1]
    result = {
        "config": name,
        "boxes": sum(len(record.boxes) for record in data.records("val")),
        "steps": runner.iter,
        "first_loss": first["loss"],
        "last_loss": last["loss"],
        "AP50": last["AP50"],
        "AP": last["AP"],
        "cpu_seconds": time.process_time() - started,
    }
    fusions = [p.detach() for n, p in runner.detector.named_parameters() if ".fusions." in n]
    if fusions:
        result["largest_cbcc_change"] = (torch.cat(fusions) - 1).abs().max().item()
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--images", type=int, default=8)
    parser.add_argument("--imgsz", type=int, default=256)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--largest",
        action="store_true",
        help="of the images with 3 objects or more, take those whose smallest is largest",
    )
    parser.add_argument(
        "--adamw", type=float, metavar="LR", help="use AdamW in place of the recipe's optimiser"
    )
    args = parser.parse_args()
    for name in args.configs:
        with tempfile.TemporaryDirectory() as work_dir:
            result = overfit(name, args, work_dir)
        rounded = {k: round(v, 4) if isinstance(v, float) else v for k, v in result.items()}
        print(json.dumps(rounded), flush=True)


if __name__ == "__main__":
    main()
