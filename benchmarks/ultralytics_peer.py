"""Times an Ultralytics model for training_speed.py, which runs this in Ultralytics' Python."""

import json
import os
import resource
import sys
import time

import torch
from ultralytics import YOLO

(folder, network), (size, batch, epochs) = sys.argv[1:3], map(int, sys.argv[3:])
is_one_thread = os.environ.get("OMP_NUM_THREADS") == "1" and not torch.cuda.is_available()
starts, spans = [], []


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.process_time() if is_one_thread else time.perf_counter()


def end_epoch(trainer):
    spans.append(now() - starts[-1])
    if len(spans) == epochs:
        peak_ram = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak = torch.cuda.max_memory_reserved() or peak_ram
        speed = len(trainer.train_loader.dataset) * (epochs - 1) / sum(spans[1:])
        print("\n" + json.dumps({"speed": speed, "peak": peak}), flush=True)
        os._exit(0)  # before its final validation


model = YOLO(network)
model.add_callback("on_train_epoch_start", lambda trainer: starts.append(now()))
model.add_callback("on_train_epoch_end", end_epoch)
model.train(
    data=f"{folder}/data.yaml",
    project=folder,
    imgsz=size,
    batch=batch,
    epochs=epochs,
    cache="ram",
    close_mosaic=0,
    pretrained=False,
    val=False,
    plots=False,
)
