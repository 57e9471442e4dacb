"""Accuracy with the batched augmentation and with mmyolo's transforms, on the same seeds.

python benchmarks/augmentation_accuracy.py DATASET --imgsz 256 --epochs 30
"""

import argparse
import statistics
from pathlib import Path

from mmrs.cli.cfg_options import add_cfg_options, parse_cfg_options
from mmrs.engine import train
from mmrs.paths import CONFIG_ROOT
from mmrs.settings import load_config, run_options

# isort: split
from mmengine import Config


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--config", default="yolov7_tiny_simd")
    parser.add_argument("--imgsz", type=int)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--work-dir", type=Path, default="work_dirs/augmentation_accuracy")
    add_cfg_options(parser)
    args = parser.parse_args()

    recipes = {"batched": "yolov7.py", "per_image": "yolov7_per_image.py"}
    scores = {name: [] for name in recipes}
    for seed in range(args.seeds):
        for name, recipe in recipes.items():
            folder = args.work_dir / name / f"seed{seed}"
            options = run_options(args.data, args.epochs, args.imgsz, seed=seed, work_dir=folder)
            quiet = {"resume": True, "log_level": "WARNING", "train_cfg.val_interval": args.epochs}
            cfg = load_config(args.config, options | quiet | parse_cfg_options(args))
            cfg.augmentation = Config.fromfile(CONFIG_ROOT / "_base_/recipes" / recipe).augmentation
            scores[name].append(train(cfg).scored["last"])
            print(f"{name}, seed {seed}: AP50 {100 * scores[name][-1]['AP50']:.1f}", flush=True)

    for name, runs in scores.items():
        for key in ("AP50", "AP"):
            values = [100 * run[key] for run in runs]
            print(
                f"{name:10}{key:5}{statistics.mean(values):6.1f} ± {statistics.stdev(values):.1f}"
            )


if __name__ == "__main__":
    main()
