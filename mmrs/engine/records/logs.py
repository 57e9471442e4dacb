"""Losses for the log, read from the device only when a line is about to be printed."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import torch
from mmengine.dist import all_reduce
from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.registry import HOOKS
from torch import Tensor

from mmrs.errors import UserError
from mmrs.settings.upstream_hooks import bare_type

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner

_PACKAGES = {
    f"{name}VisBackend": name.lower()
    for name in ("Tensorboard", "Wandb", "MLflow", "ClearML", "Neptune", "DVCLive", "Aim")
}


def require_log_packages(visualizer: Any) -> None:
    """mmengine imports a back end's package only once the run has begun."""
    backends = visualizer.get("vis_backends") if isinstance(visualizer, Mapping) else None
    for kind in map(bare_type, backends or ()):
        if (package := _PACKAGES.get(kind)) and not find_spec(package):
            raise UserError(f"{kind} needs a package that is not installed: pip install {package}")


@HOOKS.register_module()
class LossLogHook(RuntimeInfoHook):
    """Also stops the run at a non-finite loss, and leaves each epoch's means with the runner."""

    def before_train(self, runner: "Runner") -> None:
        super().before_train(runner)
        intervals = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]
        self.interval = min(intervals, default=50)

    def before_train_epoch(self, runner: "Runner") -> None:
        super().before_train_epoch(runner)
        self.unread: list[Tensor] = []
        self.read: list[Tensor] = []
        # Each new value copies the whole history, which late in a run would outweigh the step.
        for name, history in runner.message_hub.log_scalars.items():
            if name.startswith("train/"):
                history.max_length = max(len(runner.train_dataloader), 1000)

    def after_train_iter(
        self, runner: "Runner", batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.unread.append(torch.stack([value.detach().float() for value in outputs.values()]))
        is_last = self.end_of_epoch(runner.train_dataloader, batch_idx)
        if not (is_last or self.every_n_inner_iters(batch_idx, self.interval)):
            return
        losses = torch.stack(self.unread)
        all_reduce(losses, op="mean")
        losses, self.unread = losses.cpu(), []
        _require_finite(runner, list(outputs), losses, first_batch=batch_idx + 2 - len(losses))
        for row in losses.tolist():
            for name, value in zip(outputs, row, strict=True):
                runner.message_hub.update_scalar(f"train/{name}", value)
        self.read.append(losses)
        if is_last:
            means = torch.cat(self.read).mean(0).tolist()
            runner.epoch_losses = dict(zip(outputs, means, strict=True))


def _require_finite(runner: "Runner", names: list[str], losses: Tensor, first_batch: int) -> None:
    finite = losses.isfinite()
    if finite.all():
        return
    row = int((~finite.all(1)).nonzero()[0])
    parts = [
        f"{n} is {v}"
        for n, v, ok in zip(names, losses[row].tolist(), finite[row], strict=True)
        if not ok
    ]
    raise diverged(runner, f"at batch {first_batch + row}, {', '.join(parts)}")


def diverged(runner: "Runner", symptom: str) -> UserError:
    advice = "lower optim_wrapper.optimizer.lr"
    if runner.optim_wrapper.amp_dtype:
        advice = f"use --no-amp, or {advice}"
    return UserError(
        f"training diverged in epoch {len(runner.history) + 1}: {symptom}. No checkpoint was "
        f"changed. To try again, {advice}."
    )
