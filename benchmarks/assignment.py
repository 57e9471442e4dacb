"""Assignment and loss against stock mmyolo's, on the CPU: time, peak memory and scaling.

    OMP_NUM_THREADS=1 python benchmarks/assignment.py

Batches are 4 generated images of 15 classes, with objects 8 to 48 pixels a side and random head
outputs. Times are CPU seconds for assignment, loss and the gradient of the head's outputs. Each
case runs in a process of its own, so that its peak memory can be read. Stock needs about 9 GB.
"""

import math
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import psutil
import torch
from mmengine import ConfigDict, init_default_scope
from mmyolo.registry import MODELS

from mmrs.datasets.anchors import fit_anchors
from mmrs.models.heads import upstream
from mmrs.settings import load_config, model_settings

BATCH, CLASSES, STRIDES = 4, 15, (8, 16, 32)
SIDES = (8, 48)
# Head, objects an image, and input size.
COMPARED = [
    *(("YOLOv7", objects, 1024) for objects in (30, 500, 1500)),
    *(("YOLOv5", objects, 1024) for objects in (30, 1500)),
    *(("YOLOv8", objects, 1024) for objects in (30, 300)),
]
# The same density to within 3%.
SCALED = [(150, 320), (1500, 1024), (15000, 3232)]


def generated_targets(objects: int, size: int) -> torch.Tensor:
    count = BATCH * objects
    sides = torch.empty(count, 2).uniform_(*map(math.log, SIDES)).exp()
    corners = torch.rand(count, 2) * (size - sides)
    images, labels = torch.arange(count)[:, None] // objects, torch.randint(CLASSES, (count, 1))
    return torch.cat([images, labels, corners, corners + sides], 1)


def random_maps(channels: int, size: int) -> list[torch.Tensor]:
    return [torch.randn(BATCH, channels, size // s, size // s, requires_grad=True) for s in STRIDES]


def anchor_loss(kind: str, stock: bool, fitted: bool, targets: torch.Tensor, size: int) -> Callable:
    anchors = model_settings(load_config("yolov7_tiny_coco_anchors_simd")).bbox_head.anchors
    if fitted:
        anchors = fit_anchors((targets[:, 4:] - targets[:, 2:4]).numpy(), len(STRIDES), 0).tolist()
    module = dict(type=f"{kind}HeadModule", num_classes=CLASSES, in_channels=[8, 8, 8])
    maps = random_maps(3 * (5 + CLASSES), size)
    if not stock:
        ours = MODELS.build(dict(type=f"Batched{kind}Head", head_module=module, anchors=anchors))
        return lambda: ours.loss(maps, targets)

    priors = dict(type="mmdet.YOLOAnchorGenerator", base_sizes=anchors, strides=STRIDES)
    extra = {"simota_candidate_topk": 10} if kind == "YOLOv7" else {}
    head = MODELS.build(
        dict(type=f"{kind}Head", head_module=module, prior_generator=priors, **extra)
    )

    def loss() -> dict:
        levels = [head.head_module.forward_single(level, lambda x: x) for level in maps]
        return upstream.loss(
            head, tuple(zip(*levels, strict=True)), targets, (BATCH, 3, size, size)
        )

    return loss


def task_aligned_loss(stock: bool, targets: torch.Tensor, size: int) -> Callable:
    model = model_settings(load_config("yolov8_n_simd"))
    if stock:
        model.train_cfg.assigner.update(type="BatchTaskAlignedAssigner", num_classes=CLASSES)
    head = MODELS.build(ConfigDict(model.bbox_head, train_cfg=model.train_cfg))
    classes, distances, bins = (random_maps(channels, size) for channels in (CLASSES, 4, 64))

    def loss() -> dict:
        outputs = classes, [d.abs() + 0.5 for d in distances], [b.flatten(2).mT for b in bins]
        return upstream.loss(head, outputs, targets, (BATCH, 3, size, size))

    return loss


def measure(kind: str, objects: int, size: int, stock: bool, fitted: bool) -> tuple[float, float]:
    """Median CPU seconds of a step, and the gigabytes that it adds at its peak."""

    def prepare(objects: int, size: int) -> Callable:
        torch.manual_seed(0)
        targets = generated_targets(objects, size)
        if kind == "YOLOv8":
            return task_aligned_loss(stock, targets, size)
        return anchor_loss(kind, stock, fitted, targets, size)

    sum(prepare(5, 64)().values()).backward()  # loads the code, which is not the step's memory
    loss, seconds = prepare(objects, size), []
    before = psutil.Process().memory_info().rss
    while len(seconds) < 7 and sum(seconds) < 2:
        started = time.process_time()
        sum(loss().values()).backward()
        seconds.append(time.process_time() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return statistics.median(seconds), (peak - before) / 1e9


def isolated(*case: object, stock: bool = False, fitted: bool = False) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, *case, stock, fitted).result()


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    init_default_scope("mmyolo")
    row("Head", "Objects an image", "mmyolo, s", "mmrs, s", "Ratio", "mmyolo, GB", "mmrs, GB")
    row(*["---"] * 7)
    for case in COMPARED:
        (stock, stock_gb), (ours, our_gb) = isolated(*case, stock=True), isolated(*case)
        times = f"{stock:.3f}", f"{ours:.3f}", f"{stock / ours:.1f}x"
        row(*case[:2], *times, f"{stock_gb:.2f}", f"{our_gb:.2f}")

    print()
    row("YOLOv7's anchors", "Objects an image", "Input", "mmrs, s", "Over the row above", "GB")
    row(*["---"] * 6)
    for fitted in (False, True):
        previous = None
        for objects, size in SCALED:
            seconds, gigabytes = isolated("YOLOv7", objects, size, fitted=fitted)
            growth = f"{seconds / previous:.1f}x" if previous else ""
            anchors = "fitted" if fitted else "COCO's"
            row(anchors, objects, size, f"{seconds:.3f}", growth, f"{gigabytes:.2f}")
            previous = seconds


if __name__ == "__main__":
    main()
