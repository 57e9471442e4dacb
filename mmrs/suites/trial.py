"""A few steps of a run, in a process of their own, to learn its time and its memory."""

import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
import torch
from mmengine.hooks import Hook

from mmrs.datasets.parsing.text import load_json
from mmrs.devices import timing_kernels
from mmrs.engine import Runner
from mmrs.engine.records.logs import require_log_packages
from mmrs.files import write_json
from mmrs.settings import load_config
from mmrs.suites.plan import Run
from mmrs.suites.pool import Task, run_tasks
from mmrs.suites.results import SLOW_IMPORTS

# Only the run's length; also its time and memory; also how much of a GPU it leaves to others.
Depth = Literal["length", "time", "load"]
_WARM_BATCHES, _TIMED_BATCHES, _PROFILED_BATCHES = 3, 8, 3


def try_run(config: Path, run: Run, device: str, depth: Depth) -> dict[str, Any]:
    """Return what was measured, or the `problem` for which the trial failed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        work = partial(_take_steps, config, run.options, depth, folder)
        tasks = [Task(run.name, work, folder / "log")]
        if failures := run_tasks(tasks, [device], lambda _: None, SLOW_IMPORTS):
            return {"action": "fail", "problem": failures[run.name]}
        return load_json(folder / "trial.json")


def _take_steps(
    config: Path, options: Mapping[str, Any], depth: Depth, folder: Path, device: str
) -> None:
    cfg = load_config(config, {**options, "device": device, "work_dir": str(folder / "run")})
    require_log_packages(cfg.pop("visualizer", None))  # a trial is kept out of trackers
    runner, watch = Runner.from_cfg(cfg), _Stopwatch(depth)
    runner.register_hook(watch, priority="LOWEST")
    with suppress(_Enough):
        runner.train()
    trial = {"epochs": runner.max_epochs, **runner.provenance["optimizer"]}
    if depth != "length":
        # The median, since a batch that captures a CUDA graph takes many times as long.
        seconds = float(np.median(watch.seconds[_WARM_BATCHES:] or watch.seconds))
        trial |= {
            "hours": seconds * runner.max_iters / 3600,
            "memory_gb": _peak_memory(runner.device) / 2**30,
            "device": runner.provenance["hardware"]["device"],
        }
    if watch.kernel_seconds:
        free = torch.cuda.mem_get_info(runner.device)[0] + torch.cuda.memory_reserved(runner.device)
        trial |= {"busy": float(np.median(watch.kernel_seconds)) / seconds, "free_gb": free / 2**30}
    write_json(folder / "trial.json", trial)


class _Enough(Exception):
    pass


class _Stopwatch(Hook):
    """Times each batch with the wait for it, then the kernels of a few more, and ends the run."""

    def __init__(self, depth: Depth) -> None:
        self.depth = depth
        self.seconds: list[float] = []
        self.kernel_seconds: list[float] = []
        self.kernels: Mapping[str, float] | None = None
        self.profiling = ExitStack()

    def before_train_epoch(self, runner: Runner) -> None:
        if self.depth == "length":
            raise _Enough
        self.since = time.perf_counter()

    def before_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if len(self.seconds) < _WARM_BATCHES + _TIMED_BATCHES:
            return
        if self.depth == "time" or len(self.kernel_seconds) == _PROFILED_BATCHES:
            raise _Enough
        self.kernels = self.profiling.enter_context(timing_kernels())

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if self.kernels is not None:
            self.profiling.close()
            self.kernel_seconds.append(sum(self.kernels.values()))
            return
        if runner.device.type == "cuda":
            torch.cuda.synchronize(runner.device)
        self.seconds.append(time.perf_counter() - self.since)
        self.since += self.seconds[-1]


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
