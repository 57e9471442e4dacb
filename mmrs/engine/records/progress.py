"""How a run is going: a bar on a terminal, and the time that it should take."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine.hooks import Hook
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner

_WARM_STEPS, _TIMED_STEPS = 3, 8
_PROGRESS, _SECONDS_BETWEEN_LINES = "Epoch(train)", 30
_ROUTINE = ("Epoch(", "Exp name:")  # mmengine's lines, which the log file keeps


def quieten(console: logging.Handler) -> None:
    """On a terminal, the log keeps only what the bar does not show.

    Elsewhere, as in a job's output file, a line of progress in every so often is enough.
    """
    console.setFormatter(logging.Formatter("%(message)s"))
    pause, shown = math.inf if sys.stdout.isatty() else _SECONDS_BETWEEN_LINES, time.monotonic()

    def is_shown(record: logging.LogRecord) -> bool:
        nonlocal shown
        if not (message := record.getMessage()).startswith(_ROUTINE):
            return True
        if is_due := message.startswith(_PROGRESS) and time.monotonic() > shown + pause:
            shown = time.monotonic()
        return is_due

    console.addFilter(is_shown)


@contextmanager
def showing_progress(runner: "Runner") -> Iterator[None]:
    is_shown = sys.stdout.isatty() and runner.rank == 0
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[figures]}")
    bar = Progress(*columns, TimeRemainingColumn(), console=Console(), disable=not is_shown)
    runner.register_hook(_ProgressHook(bar), priority="LOWEST")
    try:
        yield
    finally:
        if bar.live.is_started:
            bar.stop()


class _ProgressHook(Hook):
    def __init__(self, bar: Progress) -> None:
        self.bar, self.steps = bar, 0
        self.ends: list[float] = []  # of the first steps

    def before_train(self, runner: "Runner") -> None:
        self.task = self.bar.add_task("", total=runner.max_iters, completed=runner.iter, figures="")

    def after_train_iter(
        self, runner: "Runner", batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.steps += 1
        if self.steps <= _WARM_STEPS + _TIMED_STEPS:
            self.ends.append(time.monotonic())
        if self.steps == _WARM_STEPS + _TIMED_STEPS:
            # The median, since a batch that captures a CUDA graph takes many times as long.
            seconds = np.median(np.diff(self.ends[_WARM_STEPS - 1 :]))
            minutes = seconds * (runner.max_iters - runner.iter) / 60
            length = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{max(minutes, 1):.0f} min"
            runner.logger.info(f"Expected time: about {length}, not counting validation")
        if self.steps == min(_WARM_STEPS + _TIMED_STEPS, runner.max_iters):
            self.bar.start()  # once the log has said its last
        self.bar.update(
            self.task, advance=1, description=f"Epoch {runner.epoch + 1}/{runner.max_epochs}"
        )

    def after_epoch_scored(self, runner: "Runner", **scored: Any) -> None:
        figures = f"loss {runner.history[-1]['loss']:.3g}"
        if (ap50 := runner.scored.get("last", {}).get("AP50")) is not None:
            figures += f", AP50 {ap50:.3f}"
        self.bar.update(self.task, figures=figures)
