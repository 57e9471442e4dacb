"""What a run leaves in its folder: checkpoints, metrics and pictures."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch import Tensor

from mmrs.engine.loops.calibration import calibrated
from mmrs.engine.loops.metric import MMDET_NAMES
from mmrs.engine.records.work_folder import BEST, EPOCHS, LAST, METRICS
from mmrs.errors import UserError
from mmrs.files import write_json
from mmrs.geometry import Objects
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint, plain, read_checkpoint
from mmrs.plots.curves import plot_history
from mmrs.plots.detections import draw_boxes, save_sheet

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner

METRICS_VERSION = 4
IMAGES_IN_PICTURE = 16
SECONDS_BETWEEN_PLOTS = 60
_BEST_BY: dict[str | None, str] = {
    None: "AP",
    "auto": "AP",
    **{name: ours for ours, theirs in MMDET_NAMES.items() for name in (ours, f"coco/{theirs}")},
}


@HOOKS.register_module()
@dataclass(eq=False)
class RunFilesHook(Hook):
    """Saves after every epoch. last.pth is the record, from which a resumed run redoes the rest.

    The settings are those of mmengine's `CheckpointHook`.
    """

    priority = "VERY_LOW"

    interval: int = -1  # epochs between copies of last.pth, named epoch_N.pth
    max_keep_ckpts: int = -1  # of those; given alone, it makes the interval 1
    save_best: str | None = "AP"
    save_optimizer: bool = True  # in the copies
    save_param_scheduler: bool = True
    save_last: bool = True  # a copy of the final epoch too
    by_epoch: bool = True
    rule: str = "greater"

    def __post_init__(self) -> None:
        if not self.by_epoch or self.rule != "greater":
            raise UserError("checkpoints are saved by epoch, and the best has the greater score")
        if self.save_best not in list(_BEST_BY):
            raise UserError(f"save_best is AP, AP50 or AP75, not {self.save_best!r}")
        if self.max_keep_ckpts > 0 and self.interval < 1:
            self.interval = 1

    def before_train(self, runner: "Runner") -> None:
        self.plotted = time.monotonic()

    @master_only
    def before_train_iter(self, runner: "Runner", batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter == 0:
            _draw_batch(data_batch, runner.card, Path(runner.work_dir, "train_batch.png"))

    @master_only
    def after_epoch_scored(
        self,
        runner: "Runner",
        weights: dict[str, Tensor],
        averaged: dict[str, Tensor],
        scores: dict[str, Any],
    ) -> None:
        folder, average = Path(runner.work_dir), runner.train_loop.average
        if is_stopped := runner.train_loop.stop_training and runner.epoch < runner.max_epochs:
            runner.provenance["stopped_early"] = True
        run, key = {**runner.provenance, "epoch": runner.epoch}, _BEST_BY[self.save_best]
        is_last = is_stopped or runner.epoch == runner.max_epochs
        images = runner.plan.trained_on, runner.plan.validated_on
        checkpoint = Checkpoint(runner.card, averaged, run, None, *images)
        if is_final := bool(scores) and is_last:
            checkpoint = calibrated(checkpoint, runner)
            runner.card = checkpoint.card
        try:
            if scores:
                last, best = {"epoch": runner.epoch, **scores}, runner.scored.get("best")
                runner.scored["last"] = last
                if best is None or (last[key] or 0) >= (best[key] or 0):
                    runner.scored["best"] = last
                    checkpoint.save(folder / BEST)
                elif is_final and (folder / BEST).exists():
                    calibrated(read_checkpoint(folder / BEST), runner).save(folder / BEST)
            training = {
                "weights": weights,
                "average_steps": average.steps if average else 0,
                "optimizer": runner.optim_wrapper.state_dict(),
                "history": plain(runner.history),
                "scored": plain(runner.scored),
            }
            whole = replace(checkpoint, training=training)
            if self.interval > 0 and (
                runner.epoch % self.interval == 0 or (is_last and self.save_last)
            ):
                self._keep(whole if self.save_optimizer else checkpoint, folder, runner.epoch)
            whole.save(folder / LAST)
            _write_metrics(runner)
            if time.monotonic() > self.plotted + SECONDS_BETWEEN_PLOTS:
                _plot(runner)
                self.plotted = time.monotonic()
        except OSError as error:
            raise UserError(
                f"cannot write to {folder}: {error.strerror or error}. The checkpoints there are "
                "undamaged. Fix the cause, then run the same command with --resume."
            ) from error

    def _keep(self, checkpoint: Checkpoint, folder: Path, epoch: int) -> None:
        paths = [folder / EPOCHS.replace("*", str(n)) for n in range(1, epoch + 1)]
        checkpoint.save(paths[-1])
        if self.max_keep_ckpts > 0:
            for path in [path for path in paths if path.exists()][: -self.max_keep_ckpts]:
                path.unlink()

    @master_only
    def after_train(self, runner: "Runner") -> None:
        _write_metrics(runner)
        _plot(runner)


def _plot(runner: "Runner") -> None:
    plot_history(runner.history, runner.work_dir, "".join(runner.card.origin_notes))


def _write_metrics(runner: "Runner") -> None:
    roles, scored = runner.data.roles, runner.scored
    on_test = bool(set(roles.val) & set(roles.test))
    content = {
        "format_version": METRICS_VERSION,
        "run": runner.provenance,
        "history": runner.history,
        "last": scored.get("last"),
        "best": {**scored["best"], "selected_on_test": on_test} if "best" in scored else None,
    }
    write_json(Path(runner.work_dir, METRICS), content, indent=1)


def _draw_batch(batch: dict[str, Any], card: ModelCard, path: Path) -> None:
    images = batch["inputs"][:IMAGES_IN_PICTURE].permute(0, 2, 3, 1).cpu().numpy().astype(np.uint8)
    rows = batch["data_samples"]["bboxes_labels"].numpy()
    objects = [rows[rows[:, 0] == index] for index in range(len(images))]
    pairs = zip(images, objects, strict=True)
    save_sheet(
        [
            draw_boxes(
                card.imagery.as_picture(image), Objects.of(own[:, 2:], own[:, 1]), card.classes
            )
            for image, own in pairs
        ],
        path,
    )
