"""MHLDet+'s training time over MHLDet's, in one process and in alternating epochs.

Usage: training_time.py DATASET IMGSZ
"""

import sys
import tempfile

from mmrs.engine import Runner
from mmrs.settings import load_config, run_options

data, size = sys.argv[1], int(sys.argv[2])
seconds = {"mhldet_simd": 0.0, "mhldet_plus_simd": 0.0}
for name in (*seconds, *reversed(seconds)):
    with tempfile.TemporaryDirectory() as folder:
        options = run_options(data, epochs=1, imgsz=size, work_dir=folder)
        cfg = load_config(name, options | {"log_level": "ERROR"})
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        runner = Runner.from_cfg(cfg)
        # Decoding would add the same time to both, and flatter the ratio.
        for _ in runner.train_dataloader:
            pass
        runner.train()
        seconds[name] += runner.history[0]["seconds"] / 2
original, plus = seconds.values()
print(f"MHLDet {original:.1f} s an epoch, MHLDet+ {plus:.1f} s: {plus / original:.2f}x")
