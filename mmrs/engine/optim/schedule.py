"""The learning rate, as a function of how far the run has come."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmrs.errors import UserError

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner


@HOOKS.register_module()
@dataclass(eq=False)
class ScheduleHook(Hook):
    """Warm-up, then a decay. It keeps no state, so resuming is exact.

    Milestones and the decay's ends are shares of the run. Warm-up takes at most a third of it.
    A step here is an optimiser step or, where accumulation has a ramp, a batch.
    """

    priority = "HIGHEST"

    shape: str = "linear"  # or "cosine", or "steps": a tenth at each milestone
    final_factor: float = 0.01
    milestones: tuple[float, ...] = ()
    decay_from: float = 0.0
    decay_until: float = 1.0
    every_step: bool = False  # or the decay changes once an epoch, as in the YOLO recipes
    warmup_epochs: float = 3
    warmup_steps: int | None = None  # replaces warmup_epochs
    least_warmup_steps: int | None = None  # by default 100, and never over a tenth of the run
    warmup_power: float = 1
    warmup_momentum: float | None = None
    warmup_bias_lr: float | None = None

    def __post_init__(self) -> None:
        if self.shape not in ("linear", "cosine", "steps"):
            raise UserError(f"a schedule's shape is linear, cosine or steps, not {self.shape!r}")
        if self.decay_from >= self.decay_until:
            raise UserError("a schedule's decay_from must come before its decay_until")

    def decay(self, progress: float) -> float:
        if self.shape == "steps":
            return 0.1 ** sum(progress >= milestone - 1e-9 for milestone in self.milestones)
        done = min(max(progress - self.decay_from, 0) / (self.decay_until - self.decay_from), 1)
        left = 1 - done if self.shape == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.final_factor + (1 - self.final_factor) * left

    def warmup_length(self, steps_per_epoch: int, max_epochs: int) -> float:
        total = steps_per_epoch * max_epochs
        length = (
            self.warmup_epochs * steps_per_epoch if self.warmup_steps is None else self.warmup_steps
        )
        least = min(self.least_warmup_steps or 100, total / 10)
        return min(max(length, least), total // 3) if length else 0

    def warmth(self, step: int, steps_per_epoch: int, max_epochs: int) -> float:
        """Return how far warm-up has come, from 0 at the first step to 1."""
        length = self.warmup_length(steps_per_epoch, max_epochs)
        return min(step / length, 1) ** self.warmup_power if length else 1.0

    def before_train(self, runner: "Runner") -> None:
        self.initial = [dict(group) for group in runner.optim_wrapper.optimizer.param_groups]

    def before_train_iter(self, runner: "Runner", batch_idx: int, data_batch: Any = None) -> None:
        wrapper = runner.optim_wrapper
        plan = wrapper.accumulation
        batches_per_step = 1 if plan.ramp else plan.batches_per_step
        per_epoch = math.ceil(plan.batches / batches_per_step)
        step = runner.epoch * per_epoch + batch_idx // batches_per_step
        warmth = self.warmth(step, per_epoch, runner.max_epochs)
        epochs = step / per_epoch if self.every_step else runner.epoch
        decay = self.decay(epochs / runner.max_epochs)
        for group, initial in zip(wrapper.optimizer.param_groups, self.initial, strict=True):
            # A bias whose learning rate is 0 is frozen, in warm-up too.
            start = (initial["lr"] and group.get("holds_biases") and self.warmup_bias_lr) or 0.0
            group["lr"] = start + warmth * (initial["lr"] * decay - start)
            if "momentum" in group and (cold := self.warmup_momentum) is not None:
                group["momentum"] = cold + warmth * (initial["momentum"] - cold)
