"""Training with no config on 3,000 samples, from the starter or from scratch.

Usage: transfer.py ucas|airbus|ssdd DATASET WORK_DIR overhead|none SEED

The run plans its own input size and scale. Boxes are upright. The last epoch is scored on images
that played no part in the run.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import mmrs
from mmrs.datasets import coco_labels, read_dataset, scale
from mmrs.files import write_json

SAMPLES = 3000

kind, source, work, start = sys.argv[1], sys.argv[2], Path(sys.argv[3]), sys.argv[4]
data, seed = read_dataset(source), int(sys.argv[5])
trained, scored = data.records("train"), data.records("test")
if kind == "airbus":
    scenes = sorted({*trained, *scored}, key=lambda record: record.name)
    trained, scored = scenes[:6], scenes[6:]
elif kind == "ssdd":
    trained = [trained[index] for index in np.random.default_rng(0).permutation(len(trained))[:100]]

for split, records in (("train", trained), ("val", scored)):
    (folder := work / kind / "data" / split).mkdir(parents=True, exist_ok=True)
    named = [replace(r, name=r.path.name, image_id=n) for n, r in enumerate(records)]
    for record in named:
        shutil.copyfile(record.path, folder / record.name)
    write_json(folder / "labels.json", coco_labels(named, data.classes))

scale.CPU = scale.CPU._replace(samples=(SAMPLES, SAMPLES))
run = mmrs.train(
    data=work / kind / "data",
    work_dir=work / kind / f"{start}_{seed}",
    seed=seed,
    weights=start,
    device="cpu",
    cfg_options={"speed.amp": "bfloat16", "train_cfg.val_interval": 1000},
)
figures = ", ".join(f"{key} {100 * run.scores[key]:.1f}" for key in ("AP50", "AP"))
print(f"{kind} from {start}, seed {seed}: {figures} on {run.scores['labels']} objects")
