"""Whether the GPU memory that training reserves stays flat over 35 short epochs.

    python benchmarks/gpu_memory.py [IMGSZ]

Torch hands out 32 streams in turn, so memory that is stranded with a stream grows for 32 epochs.
"""

import sys
import tempfile
from pathlib import Path

import torch

from mmrs.datasets.generated import generate_scenes
from mmrs.engine import Runner
from mmrs.settings import load_config, run_options

# isort: split
from mmengine.hooks import Hook

EPOCHS, SETTLED_BY, MOST_GROWTH = 35, 3, 64 * 2**20


class Watch(Hook):
    def before_train(self, runner):
        self.reserved = []

    def after_train_epoch(self, runner):
        self.reserved.append(torch.cuda.memory_reserved(runner.device))


def main(imgsz=1024):
    with tempfile.TemporaryDirectory() as folder:
        data = generate_scenes(Path(folder, "generated"), train=32, val=1, test=0, size=128)
        options = run_options(
            data, epochs=EPOCHS, imgsz=imgsz, work_dir=Path(folder, "run"), device="cuda"
        )
        cfg = load_config("mhldet_simd", options | {"log_level": "ERROR", "data.mode": "resize"})
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        runner, watch = Runner.from_cfg(cfg), Watch()
        runner.register_hook(watch)
        runner.train()
    print("Reserved MiB after each epoch:", *(size >> 20 for size in watch.reserved))
    growth = max(watch.reserved) - max(watch.reserved[:SETTLED_BY])
    print(f"Growth after epoch {SETTLED_BY}: {growth >> 20} MiB")
    return int(growth > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
