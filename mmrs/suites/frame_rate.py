"""Frames per second of a network alone, which does not depend on its weights."""

import statistics
import time
from collections.abc import Mapping
from typing import Any

import torch

from mmrs.devices import exact_convolutions
from mmrs.engine.provenance import device_name
from mmrs.inference.folding import fold
from mmrs.models.detector import build_detector

WARM_UP_SECONDS = 0.2
TIMED_SECONDS = 1.0


def frames_per_second(model_cfg: Mapping[str, Any], size: int, device: torch.device) -> float:
    """From the median pass over one image, folded and laid out as `mmrs predict` runs it."""
    model = fold(build_detector(model_cfg)).to(device).to(memory_format=torch.channels_last)
    image = torch.rand(1, size, size, model.input_channels, device=device).permute(0, 3, 1, 2)

    def time_passes(seconds: float) -> list[float]:
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            model(image, mode="tensor")
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            times.append(time.perf_counter() - start)
        return times

    with torch.inference_mode(), exact_convolutions():
        time_passes(WARM_UP_SECONDS)
        return 1 / statistics.median(time_passes(TIMED_SECONDS))


def conditions(device: torch.device) -> dict[str, Any]:
    """What a figure of `frames_per_second` is to be quoted with."""
    on_gpu = device.type == "cuda"
    threads = torch.get_num_threads()
    suffix = "" if on_gpu else f", {threads} thread{'s' * (threads > 1)}"
    return {
        "device": device_name(device) + suffix,
        "precision": "fp32",
        "batch": 1,
        "nms": False,
        "torch": str(torch.__version__),
    }
