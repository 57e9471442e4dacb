"""The training loop."""

import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine.dist import broadcast
from mmengine.hooks import EarlyStoppingHook, ParamSchedulerHook
from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop
from torch import Tensor

from mmrs.engine.graphs.eligibility import why_not_graphed
from mmrs.engine.graphs.step import GraphedStep
from mmrs.engine.loops import calibration, precise_bn
from mmrs.engine.loops.metric import headline, with_mmdet_names
from mmrs.engine.optim.ema import ModelEma
from mmrs.engine.optim.schedule import ScheduleHook
from mmrs.engine.records.logs import diverged
from mmrs.loading.training import Batch

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner

VALIDATIONS_PER_RUN = 30


@LOOPS.register_module()
class DetectionTrainLoop(EpochBasedTrainLoop):
    """After each epoch, scores the averaged weights and calls the hooks' `after_epoch_scored`.

    Args:
        ema: The settings of `ModelEma`, or None to keep none.
        batch_norm: Saved weights get BatchNorm statistics that are "recomputed" for them, or in a
            long run "averaged" along with them. "frozen" ones stay those of the starting weights.
        patience: Stop once this share of the run has passed with no better validation.
    """

    stop_training: bool

    def __init__(
        self,
        runner: "Runner",
        dataloader: Any,
        max_epochs: int,
        val_interval: int | str = "auto",
        ema: dict[str, Any] | None = None,
        batch_norm: str | None = None,
        patience: float | None = None,
        **kwargs: Any,
    ) -> None:
        if val_interval == "auto":
            val_interval = max(max_epochs // VALIDATIONS_PER_RUN, 1)
        super().__init__(runner, dataloader, max_epochs, val_interval=val_interval, **kwargs)
        self.ema, self.batch_norm, self.patience = ema, batch_norm, patience
        self.average: ModelEma | None = None
        self.graphed: GraphedStep | None = None
        self._last_batches: list[Tensor] = []

    def start_at(self, epoch: int) -> None:
        """Call once the model has its starting weights."""
        self._epoch, self._iter = epoch, epoch * len(self.dataloader)
        self.runner.detector.keeps_statistics = self.batch_norm == "frozen"
        self.average = ModelEma(self.runner.detector, **self.ema) if self.ema else None
        self._plan_steps()

    def _plan_steps(self) -> None:
        runner, length = self.runner, (len(self.dataloader), self._max_epochs)
        schedules = [hook for hook in runner.hooks if isinstance(hook, ScheduleHook)]
        wrapper = runner.optim_wrapper
        wrapper.plan(*length, schedules[0].warmup_length(*length) if schedules else 0)
        runner.provenance["optimizer"] = summary = wrapper.summary
        line = "Optimiser: {steps:,} steps of {images_per_step} images"
        if "reduced_from" in summary:
            line += ". With the recipe's {reduced_from} images, this run would have too few steps"
        runner.logger.info(line.format(**summary))
        is_averaged = self.average and self.batch_norm == "averaged"
        self._recomputes_statistics = not (is_averaged and wrapper.accumulation.is_long)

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
        self.graphed = self._graphed_step()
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
            if scores and not self._is_last_epoch() and self._has_stopped_gaining():
                runner.logger.info(
                    "Stopping early, since the validation score has stopped improving"
                )
                self.stop_training = True
            runner.call_hook(
                "after_epoch_scored", weights=weights, averaged=averaged, scores=scores
            )
        if self.graphed and self.graphed.is_on:
            replays, batches = self.graphed.replays, self.graphed.batches
            runner.logger.info(f"{replays:,} of {batches:,} batches were replayed as CUDA graphs")
        self.graphed = None  # which frees their memory
        runner.call_hook("after_train")
        return runner.model

    def _graphed_step(self) -> GraphedStep | None:
        runner, cfg, loader = self.runner, self.runner.cfg, self.dataloader
        wanted = cfg.speed.get("graph", "auto")
        if wanted is True and runner.device.type != "cuda":
            runner.logger.info("Training without CUDA graphs, since there is no GPU")
        if not wanted or runner.device.type != "cuda":
            return None
        is_partly_labelled = loader.dataset.is_partly_labelled
        why_not = partial(
            why_not_graphed, runner.detector, cfg, runner.world_size, is_partly_labelled
        )
        shape = loader.batch_size, runner.card.imagery.channels, cfg.img_scale, cfg.img_scale
        log = runner.logger.info
        return GraphedStep(runner.detector, runner.optim_wrapper, shape, why_not, log)

    def run_iter(self, idx: int, data_batch: Batch) -> None:
        runner, wrapper = self.runner, self.runner.optim_wrapper
        wrapper.start_batch(self._epoch, idx)
        runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        losses = self.graphed(data_batch, begins_epoch=idx == 0) if self.graphed else None
        if losses is None:
            losses = runner.model.train_step(data_batch, optim_wrapper=wrapper)
        runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=losses)
        self._iter += 1

        batches, pixels = len(self.dataloader), data_batch["inputs"]
        is_replayed = batches - idx <= precise_bn.batches_to_replay(batches, pixels)
        if is_replayed and self._recomputes_statistics:
            self._last_batches.append(pixels)
        if self.average and wrapper.step_is_due:
            self.average.update()

    def _weights(self) -> dict[str, Tensor]:
        weights = {n: t.to("cpu", copy=True) for n, t in self.runner.detector.state_dict().items()}
        if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
            raise diverged(self.runner, f"{broken[0]} is no longer finite")
        return weights

    def _batches_to_replay(self) -> Iterable[Tensor]:
        """The pixels that BatchNorm's statistics are recomputed from, if any."""
        batches, self._last_batches = self._last_batches, []
        if batches and self._is_last_epoch() and self.runner.optim_wrapper.accumulation.is_long:
            return precise_bn.final_batches(self.dataloader)
        if self._validation_is_due():
            return batches
        # On little data, a full replay would be a fifth of the run.
        return batches[-max(len(self.dataloader) // 10, 2) :]

    @contextmanager
    def _scoring_weights(self) -> Iterator[None]:
        runner = self.runner
        # In fp32 the replay would be a tenth of a CPU's run.
        casting = runner.optim_wrapper.casting if runner.device.type == "cpu" else nullcontext
        with (
            self.average.applied() if self.average else nullcontext(),
            precise_bn.fresh_statistics(runner.detector, self._batches_to_replay(), casting),
        ):
            # Each rank has its own BatchNorm statistics, and the checkpoint holds the first's.
            for buffer in runner.detector.buffers():
                broadcast(buffer)
            yield

    def _validation_is_due(self) -> bool:
        self._decide_current_val_interval()
        is_due = self._epoch >= self.val_begin and self._epoch % self.val_interval == 0
        return self.runner.val_loop is not None and (is_due or self._is_last_epoch())

    def _has_stopped_gaining(self) -> bool:
        # A run that has found nothing yet has not begun to gain.
        scored = [row for row in self.runner.history if row.get("AP")]
        if not (self.patience and scored):
            return False
        best = max(scored, key=lambda row: row["AP"])
        return self._epoch - best["epoch"] >= self.patience * self._max_epochs

    def _is_last_epoch(self) -> bool:
        return self._epoch == self._max_epochs or self.stop_training

    def _validate(self) -> dict[str, Any]:
        runner = self.runner
        runner.val_loop.run()
        metric = runner.val_loop.metric
        if metric.matcher:  # on the first rank, which saves the card
            card = calibration.after_validation(runner, metric.matcher)
            runner.card = replace(card, undercounted=list(metric.scores["unlabelled"]))
        return metric.scores
