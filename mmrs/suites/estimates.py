"""What a suite's runs would cost, from a few timed steps of each."""

import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from mmengine.hooks import Hook

from mmrs.datasets.parsing.text import load_json
from mmrs.engine import Runner
from mmrs.engine.records.logs import require_log_packages
from mmrs.files import write_json
from mmrs.settings import load_config
from mmrs.suites.plan import Entry, Run
from mmrs.suites.pool import Task, run_tasks
from mmrs.suites.running import SLOW_IMPORTS
from mmrs.suites.suite import Variant

_WARM_BATCHES, _TIMED_BATCHES = 3, 8


def describe_plan(
    entries: Mapping[Variant, Entry], device: str, is_timed: bool, say: Callable[[str], None]
) -> list[dict[str, Any]]:
    """A row for each run. One that has training to do gets its length and, if timed, its cost."""
    rows: list[dict[str, Any]] = []
    for variant, entry in entries.items():
        training = [run for run in entry.runs if run.action in ("train", "resume")]
        trial = _try(entry.path, training[0], device, is_timed, say) if training else {}
        for run in entry.runs:
            rows.append({"run": run.name, "action": run.action, "problem": run.problem})
            if run in training:
                rows[-1] |= _remaining(trial, len(run.history()))
        if not entry.runs:
            action = "skip" if entry.problem else "measure"
            rows.append({"run": variant.name, "action": action, "problem": entry.problem})
    return rows


def _remaining(trial: dict[str, Any], epochs_done: int) -> dict[str, Any]:
    if "hours" not in trial:
        return trial
    return trial | {"hours": trial["hours"] * (1 - epochs_done / trial["epochs"])}


def _try(
    config: Path, run: Run, device: str, is_timed: bool, say: Callable[[str], None]
) -> dict[str, Any]:
    """Time a few steps in a process of their own, so that the peak memory is this run's."""
    say(f"Trying {run.name} on {device}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        work = partial(_take_steps, config, run.options, is_timed, folder)
        tasks = [Task(run.name, work, folder / "log")]
        if failures := run_tasks(tasks, [device], lambda _: None, SLOW_IMPORTS):
            return {"action": "fail", "problem": failures[run.name]}
        return load_json(folder / "trial.json")


def _take_steps(
    config: Path, options: Mapping[str, Any], is_timed: bool, folder: Path, device: str
) -> None:
    cfg = load_config(config, {**options, "device": device, "work_dir": str(folder / "run")})
    require_log_packages(cfg.pop("visualizer", None))  # a trial is kept out of trackers
    runner, watch = Runner.from_cfg(cfg), _Stopwatch(is_timed)
    runner.register_hook(watch, priority="LOWEST")
    with suppress(_Enough):
        runner.train()
    trial = {"epochs": runner.max_epochs, **runner.provenance["optimizer"]}
    if is_timed:
        seconds = np.mean(watch.seconds[_WARM_BATCHES:] or watch.seconds)
        trial |= {
            "hours": float(seconds * runner.max_iters / 3600),
            "memory_gb": _peak_memory(runner.device) / 2**30,
            "device": runner.provenance["hardware"]["device"],
        }
    write_json(folder / "trial.json", trial)


class _Enough(Exception):
    pass


class _Stopwatch(Hook):
    """Times each batch with the wait for it, and then ends the run."""

    def __init__(self, is_timed: bool) -> None:
        self.is_timed = is_timed
        self.seconds: list[float] = []

    def before_train_epoch(self, runner: Any) -> None:
        if not self.is_timed:
            raise _Enough
        self.since = time.perf_counter()

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if runner.device.type == "cuda":
            torch.cuda.synchronize(runner.device)
        self.seconds.append(time.perf_counter() - self.since)
        self.since += self.seconds[-1]
        if len(self.seconds) == _WARM_BATCHES + _TIMED_BATCHES:
            raise _Enough


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
