"""The weights that a run starts from, or that a test scores."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrs.datasets.anchors import fit_anchors
from mmrs.datasets.scale import input_sides
from mmrs.engine.loops.linear_probe import fit_class_rows
from mmrs.engine.plan.card import large_side
from mmrs.engine.plan.stored import SMALL_JOBS
from mmrs.engine.records.provenance import continued
from mmrs.engine.records.work_folder import BEST, LAST
from mmrs.errors import UserError
from mmrs.imagery import Imagery
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import (
    Checkpoint,
    Weights,
    check_network,
    describe_model,
    load_exactly,
    read_checkpoint,
)
from mmrs.models.detector import build_detector
from mmrs.models.heads import AnchorFreeHead
from mmrs.models.necks.quick import WithHiddenLayer
from mmrs.models.transfer import for_bands, for_boxes, for_classes, load_matching
from mmrs.settings import model_settings

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner


def from_scratch(detector: Any) -> None:
    try:
        detector.init_weights()
    except OSError as error:
        raise UserError(
            f"the weights that the model's init_cfg names did not load ({error}). Name a local "
            "file there or, to train from scratch, set init_cfg=None."
        ) from error


def fine_tune(runner: "Runner", starting: Weights, path: str | Path) -> None:
    # The head's priors, for the layers that other classes leave unmatched.
    for part in (runner.detector.neck, runner.detector.bbox_head):
        part.init_weights()
    model, card = runner.detector, runner.card
    weights, start = dict(starting.tensors), starting.card
    had = start.imagery if start else Imagery()
    weights |= for_bands(model, weights, had, card.imagery)
    weights |= for_boxes(model, weights)
    if start and start.classes != card.classes:
        one_more = model_settings(runner.cfg, len(card.classes) + 1, card.imagery.channels)
        weights |= for_classes(model, build_detector(one_more), weights, start, card.classes)
        shared = [name for name in card.classes if name in start.classes]
        runner.logger.info(f"Classes that the starting weights know: {', '.join(shared) or 'none'}")
    layers = dict.fromkeys(name.rpartition(".")[0] for name in load_matching(model, weights, path))
    # A small job's class rows read a layer that the whole network lacks.
    keeps_rows = "bbox_head.head_module.class_preds.0" not in layers or not _is_small(starting)
    known = (start.classes if start else card.classes) if keeps_rows else ()
    new = [label for label, name in enumerate(card.classes) if name not in known]
    is_quick = isinstance(model.neck, WithHiddenLayer) and card.imagery.channels == 3
    if is_quick and card.boxes == "upright" and (layers or len(new) == len(card.classes)):
        from mmrs.engine.loops.quick_start import fit_quick_head  # which imports OpenVINO

        runner.logger.info(f"Starting from {path}, with the head that --quick would fit")
        return fit_quick_head(runner)
    runner.logger.info(f"Starting from {path}. Skipped layers: {', '.join(layers) or 'none'}")
    if new and isinstance(model.bbox_head, AnchorFreeHead):
        fit_class_rows(model, runner.train_dataloader, new)


def _is_small(weights: Weights) -> bool:
    return weights.run.get("config") in SMALL_JOBS.values()


def fit_to_labels(runner: "Runner") -> None:
    """Fit the anchors, and count the training boxes that the model can never match."""
    head = runner.detector.bbox_head
    sizes = input_sides(runner.data, runner.cfg.img_scale, runner.plan.zooms)
    if getattr(head, "fits_anchors", False):
        head.set_anchors(fit_anchors(sizes, len(head.anchors), runner.seed))
        anchors = " ".join(f"{w:.1f}x{h:.1f}" for w, h in head.anchors.view(-1, 2).tolist())
        runner.logger.info(f"Anchors fitted to the training boxes: {anchors}")
    runner.card = replace(
        runner.card,
        anchors=head.anchors.tolist() if hasattr(head, "anchors") else None,
        object_side=float(np.median(np.sqrt(sizes.prod(1)))),
        large_side=large_side(sizes, runner.card.boxes == "rotated"),
    )
    unmatched = runner.detector.count_unmatched(sizes)
    runner.logger.log(
        logging.WARNING if unmatched else logging.INFO,
        f"{unmatched} of {len(sizes)} training boxes have a size that this model cannot match",
    )


def resume_from(runner: "Runner", path: Path) -> None:
    checkpoint = read_checkpoint(path)
    if checkpoint.training is None:
        raise UserError(f"{path} holds only weights: resume from {LAST}, or use --weights")
    state, loop = checkpoint.training, runner.train_loop
    runner.provenance = continued(checkpoint.run, runner.provenance, path)
    if (done := len(state["history"])) > runner.max_epochs:
        raise UserError(f"{path} has done {done} epochs, more than {runner.max_epochs}")
    runner.history, runner.scored = state["history"], state["scored"]
    if not Path(runner.work_dir, BEST).exists():
        runner.scored.pop("best", None)
    load_exactly(runner.detector, state["weights"], path)
    runner.optim_wrapper.load_state_dict(state["optimizer"])
    loop.start_at(done)
    loop.replay_history()
    if checkpoint.run.get("stopped_early"):
        loop.stop_training = runner.provenance["stopped_early"] = True
    if loop.average:
        loop.average.restore(checkpoint.state_dict, state["average_steps"])
    for line in (f"Resuming after epoch {done}", *runner.provenance["changes"]):
        runner.logger.info(line)


def load_for_scoring(runner: "Runner", checkpoint: Checkpoint, path: str | Path) -> ModelCard:
    """Load the weights, and return their card with the input size and NMS of the run's config."""
    if checkpoint.state_dict:
        load_exactly(runner.detector, checkpoint.state_dict, path)
    elif runner.cfg.img_scale != checkpoint.card.img_scale:
        raise UserError(f"{path} was exported at {checkpoint.card.img_scale} px: drop --imgsz.")
    if checkpoint.card.classes != runner.plan.card.classes:
        raise UserError(f"{path} detects {checkpoint.card.classes}, not {runner.data.classes}")
    cfg, card = runner.cfg, checkpoint.card
    if not card.describes_network:
        return replace(card, model={**card.model, "test_cfg": {**card.test_cfg, **cfg.detections}})
    check_network(card, cfg.model, path)
    imagery = card.imagery
    if card.mode == "resize" and imagery.gsd:
        imagery = replace(imagery, gsd=imagery.gsd * (card.img_scale / cfg.img_scale))
    return replace(card, img_scale=cfg.img_scale, model=describe_model(cfg.model), imagery=imagery)
