"""Speed: of a network alone, which does not depend on its weights, and of a trained detector."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import torch

from mmrs.devices import exact_convolutions
from mmrs.engine.records.provenance import device_name
from mmrs.inference.backends import Backend
from mmrs.inference.backends.folding import fold
from mmrs.models.detector import build_detector
from mmrs.text import counted

WARM_UP_SECONDS = 0.2
TIMED_SECONDS = 1.0


def frames_per_second(model_cfg: Mapping[str, Any], size: int, device: torch.device) -> float:
    """Time the median pass over one image, folded and laid out as `mmrs predict` runs it."""
    model = fold(build_detector(model_cfg)).to(device).to(memory_format=torch.channels_last)
    image = torch.rand(1, size, size, model.input_channels, device=device).permute(0, 3, 1, 2)

    def run() -> None:
        model(image, mode="tensor")
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    with torch.inference_mode(), exact_convolutions():
        return 1 / _median_seconds(run)


def latency(backend: Backend, images: Sequence[np.ndarray]) -> float:
    """Median milliseconds from one input's pixels on the host to its boxes there, after NMS."""
    turns, score_thr = cycle(images), float(backend.card.score_thresholds().min())
    return 1000 * _median_seconds(lambda: backend(next(turns)[None], score_thr), len(images))


def _median_seconds(run: Callable[[], Any], least_passes: int = 1) -> float:
    for seconds, passes in ((WARM_UP_SECONDS, 1), (TIMED_SECONDS, least_passes)):
        times: list[float] = []
        while sum(times) < seconds or len(times) < passes:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def conditions(device: torch.device) -> dict[str, Any]:
    """What a figure of `frames_per_second` is to be quoted with."""
    suffix = "" if device.type == "cuda" else f", {counted(torch.get_num_threads(), 'thread')}"
    return {
        "device": device_name(device) + suffix,
        "precision": "fp32",
        "batch": 1,
        "torch": str(torch.__version__),
    }
