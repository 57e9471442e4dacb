"""Fine-tunes Ultralytics' DOTA-trained YOLO26n for few_plots.py, on about 580 samples."""

import json
import sys
import time
from pathlib import Path

from PIL import Image
from ultralytics import YOLO

SAMPLES, SIZE, BATCH = 580, 256, 4

weights, (plots, windows, out) = sys.argv[1], map(Path, sys.argv[2:])
learned, scored = (sorted(folder.glob("images/*.png")) for folder in (plots, windows))
out.mkdir()
description = {"path": str(plots), "train": "images", "val": "images", "names": ["object"]}
(out / "data.yaml").write_text(json.dumps(description))
trained = YOLO("yolo26n.yaml")
trained.train(
    data=str(out / "data.yaml"),
    project=str(out),
    pretrained=weights,
    imgsz=SIZE,
    epochs=round(SAMPLES / len(learned)),
    batch=BATCH,
    nbs=BATCH,
    cache="ram",
    val=False,
    plots=False,
    save=False,  # but for the last epoch
)
seconds, model, found = time.process_time(), YOLO(trained.trainer.last), []
zoom = SIZE / max(Image.open(learned[0]).size)
for window in scored:
    size = 32 * round(zoom * max(Image.open(window).size) / 32)
    (result,) = model.predict(window, imgsz=size, max_det=1000, verbose=False)
    found.append([result.boxes.xyxy.tolist(), result.boxes.conf.tolist()])
(out / "results.json").write_text(json.dumps({"found": found, "seconds": seconds}))
