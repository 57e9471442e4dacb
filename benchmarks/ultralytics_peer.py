"""Times Ultralytics' YOLOv8n for training_speed.py, which runs this in Ultralytics' environment."""

import json
import os
import resource
import sys
import time

import torch
from ultralytics import YOLO

folder, (size, batch, epochs) = sys.argv[1], map(int, sys.argv[2:])
starts, spans = [], []


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def end_epoch(trainer):
    spans.append(now() - starts[-1])
    if len(spans) == epochs:
        peak_ram = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = torch.cuda.max_memory_reserved() or peak_ram
        speed = len(trainer.train_loader.dataset) * (epochs - 1) / sum(spans[1:])
        print("\n" + json.dumps({"speed": speed, "peak": peak}), flush=True)
        os._exit(0)  # before its final validation


model = YOLO("yolov8n.yaml")
model.add_callback("on_train_epoch_start", lambda trainer: starts.append(now()))
model.add_callback("on_train_epoch_end", end_epoch)
model.train(
    data=f"{folder}/data.yaml",
    project=folder,
    imgsz=size,
    batch=batch,
    nbs=batch,
    epochs=epochs,
    cache="ram",
    close_mosaic=0,
    pretrained=False,
    val=False,
    plots=False,
)
