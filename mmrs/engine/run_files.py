"""What a run leaves in its folder: checkpoints, metrics and pictures."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from torch import Tensor

from mmrs.engine.calibration import calibrated
from mmrs.engine.work_folder import BEST, LAST, METRICS
from mmrs.errors import UserError
from mmrs.files import write_json
from mmrs.geometry import Objects
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint, plain, read_checkpoint
from mmrs.models.starter import origin_note
from mmrs.plots.curves import plot_history
from mmrs.plots.detections import draw_boxes, save_sheet

METRICS_VERSION = 2
IMAGES_IN_PICTURE = 16
SECONDS_BETWEEN_PLOTS = 60


@HOOKS.register_module()
class RunFilesHook(Hook):
    """Saves after every epoch. last.pth is the record, from which a resumed run redoes the rest."""

    priority = "VERY_LOW"

    def before_train(self, runner: Any) -> None:
        self.plotted = time.monotonic()

    @master_only
    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter == 0:
            _draw_batch(data_batch, runner.card, Path(runner.work_dir, "train_batch.png"))

    @master_only
    def after_epoch_scored(
        self,
        runner: Any,
        weights: dict[str, Tensor],
        averaged: dict[str, Tensor],
        scores: dict[str, Any],
    ) -> None:
        folder, average = Path(runner.work_dir), runner.train_loop.average
        run = {**runner.provenance, "epoch": runner.epoch}
        checkpoint = Checkpoint(runner.card, averaged, run, trained_on=runner.trained_on)
        if is_final := bool(scores) and runner.epoch == runner.max_epochs:
            checkpoint = calibrated(checkpoint, runner)
            runner.card = checkpoint.card
        try:
            if scores:
                last, best = {"epoch": runner.epoch, **scores}, runner.scored.get("best")
                runner.scored["last"] = last
                if best is None or (last["AP"] or 0) >= (best["AP"] or 0):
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
            replace(checkpoint, training=training).save(folder / LAST)
            _write_metrics(runner)
            if time.monotonic() > self.plotted + SECONDS_BETWEEN_PLOTS:
                _plot(runner)
                self.plotted = time.monotonic()
        except OSError as error:
            raise UserError(
                f"cannot write to {folder}: {error.strerror or error}. The checkpoints there are "
                "whole. Free some space, then run the same command with --resume."
            ) from error

    @master_only
    def after_train(self, runner: Any) -> None:
        _write_metrics(runner)
        _plot(runner)


def _plot(runner: Any) -> None:
    plot_history(runner.history, runner.work_dir, "".join(origin_note(runner.card.started_from)))


def _write_metrics(runner: Any) -> None:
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
