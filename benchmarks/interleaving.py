"""Timing contenders in turn, so that a change in the machine's load falls on all of them."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def median_seconds(
    contenders: Mapping[str, Callable], rounds: int, on_gpu: bool = False
) -> dict[str, float]:
    """After one round to warm up. With one CPU thread it is CPU time, and otherwise wall time."""
    clock = time.process_time if torch.get_num_threads() == 1 and not on_gpu else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            start = clock()
            contender()
            seconds[name].append(clock() - start)
    return {name: statistics.median(values[1:]) for name, values in seconds.items()}
