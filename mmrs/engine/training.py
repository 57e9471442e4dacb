"""The training loop."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import product
from typing import Any

import numpy as np
import torch
from mmengine.dist import broadcast
from mmengine.hooks import EarlyStoppingHook, ParamSchedulerHook
from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop
from torch import Tensor

from mmrs.engine import calibration, statistics
from mmrs.engine.averaging import WeightAverage
from mmrs.engine.logs import diverged
from mmrs.engine.metric import headline, with_mmdet_names
from mmrs.loading.training import Batch

VALIDATIONS_PER_RUN = 30


@LOOPS.register_module()
class DetectionTrainLoop(EpochBasedTrainLoop):
    """After each epoch, scores the averaged weights and calls the hooks' `after_epoch_scored`."""

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_epochs: int,
        val_interval: int | str = "auto",
        ema: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if val_interval == "auto":
            val_interval = max(max_epochs // VALIDATIONS_PER_RUN, 1)
        super().__init__(runner, dataloader, max_epochs, val_interval=val_interval, **kwargs)
        self.ema = ema
        self.average: WeightAverage | None = None
        self._last_batches: list[Tensor] = []

    def start_at(self, epoch: int) -> None:
        """Call once the model has its starting weights."""
        self._epoch, self._iter = epoch, epoch * len(self.dataloader)
        self.average = WeightAverage(self.runner.detector, **self.ema) if self.ema else None

    def replay_history(self) -> None:
        """Bring upstream's schedulers and early stopping to where a resumed run left them."""
        runner, kinds = self.runner, (ParamSchedulerHook, EarlyStoppingHook)
        hooks = [hook for hook in runner.hooks if isinstance(hook, kinds)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of steps that the optimiser did not take
            for row, hook in product(runner.history, hooks):
                for index in range(len(self.dataloader)):
                    hook.after_train_iter(runner, index)
                hook.after_train_epoch(runner)
                if row.get("AP") is not None:
                    hook.after_val_epoch(runner, with_mmdet_names(row, runner.data.protocol))

    def run(self) -> torch.nn.Module:
        runner = self.runner
        runner.call_hook("before_train")
        while self._epoch < self._max_epochs and not self.stop_training:
            self.dataloader.epoch = self._epoch
            runner.detector.set_epoch(self._epoch, self._max_epochs)
            # For dropout and the like in users' modules: a resumed epoch draws the same numbers.
            torch.manual_seed(
                int(np.random.default_rng([runner.seed, self._epoch, runner.rank]).integers(2**63))
            )
            started = time.perf_counter()
            self.run_epoch()
            row = {
                "epoch": self._epoch,
                **runner.epoch_losses,
                "seconds": time.perf_counter() - started,
            }
            weights = self._weights()
            with self._scoring_weights():
                averaged = self._weights()
                scores = self._validate() if self._validation_is_due() else {}
            runner.history.append(row | headline(scores))
            runner.call_hook(
                "after_epoch_scored", weights=weights, averaged=averaged, scores=scores
            )
        runner.call_hook("after_train")
        return runner.model

    def run_iter(self, idx: int, data_batch: Batch) -> None:
        wrapper = self.runner.optim_wrapper
        wrapper.start_batch(idx, len(self.dataloader))
        super().run_iter(idx, data_batch)
        batches, pixels = len(self.dataloader), data_batch["inputs"]
        if batches - idx <= statistics.batches_to_replay(batches, pixels):
            self._last_batches.append(pixels)
        if self.average and wrapper.step_is_due:
            self.average.update()

    def _weights(self) -> dict[str, Tensor]:
        weights = {n: t.to("cpu", copy=True) for n, t in self.runner.detector.state_dict().items()}
        if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
            raise diverged(self.runner, f"{broken[0]} is no longer finite")
        return weights

    @contextmanager
    def _scoring_weights(self) -> Iterator[None]:
        batches, self._last_batches = self._last_batches, []
        if (
            not self._validation_is_due()
        ):  # on little data, a full replay would be a fifth of the run
            batches = batches[-max(len(self.dataloader) // 10, 2) :]
        with (
            self.average.applied() if self.average else nullcontext(),
            statistics.fresh_statistics(self.runner.detector, batches),
        ):
            # Each rank has its own BatchNorm statistics, and the checkpoint holds the first's.
            for buffer in self.runner.detector.buffers():
                broadcast(buffer)
            yield

    def _validation_is_due(self) -> bool:
        self._decide_current_val_interval()
        is_due = self._epoch >= self.val_begin and self._epoch % self.val_interval == 0
        is_last = self._epoch == self._max_epochs or self.stop_training
        return self.runner.val_loop is not None and (is_due or is_last)

    def _validate(self) -> dict[str, Any]:
        runner = self.runner
        runner.val_loop.run()
        metric = runner.val_loop.metric
        if metric.matcher:  # on the first rank, which saves the card
            runner.card = calibration.with_thresholds(runner.card, metric.matcher)
        return metric.scores
