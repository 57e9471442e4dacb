"""Times an Ultralytics model for training_speed.py, which runs this in Ultralytics' Python."""

import json
import multiprocessing
import os
import resource
import sys
import time

import torch
from ultralytics import YOLO

(folder, network), (size, batch, epochs) = sys.argv[1:3], map(int, sys.argv[3:6])
timed = float(sys.argv[6])  # if not 0, it stops with the epoch that passes so many seconds
is_one_thread = os.environ.get("OMP_NUM_THREADS") == "1" and not torch.cuda.is_available()
starts, spans = [], []


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.process_time() if is_one_thread else time.perf_counter()


def report(images, seconds):
    peak_ram = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = torch.cuda.max_memory_reserved() or peak_ram
    print("\n" + json.dumps({"speed": images / seconds, "peak": peak}), flush=True)
    for worker in multiprocessing.active_children():  # which would hold the pipe open
        worker.kill()
    os._exit(0)  # before its final validation


def end_epoch(trainer):
    spans.append(now() - starts[-1])
    if len(spans) == epochs or 0 < timed < sum(spans[1:]):
        report(len(trainer.train_loader.dataset) * (len(spans) - 1), sum(spans[1:]))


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
    warmup_epochs=0,  # so that it sums gradients over 64 images, as in most of a full run
    pretrained=False,
    val=False,
    plots=False,
)
