"""The weights that a run starts from, or that a test scores."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmrs.datasets.anchors import fit_anchors, input_sizes
from mmrs.engine.provenance import continued
from mmrs.engine.work_folder import BEST, LAST
from mmrs.errors import UserError
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import describe_model, load_exactly, load_matching, read_checkpoint
from mmrs.settings import flatten


def fine_tune(runner: Any, path: str) -> None:
    # The head's priors, for the layers that other classes leave unmatched.
    for part in (runner.detector.neck, runner.detector.bbox_head):
        part.init_weights()
    skipped = load_matching(runner.detector, path)
    layers = dict.fromkeys(name.rpartition(".")[0] for name in skipped)
    runner.logger.info(f"Starting from {path}. Skipped layers: {', '.join(layers) or 'none'}")


def fit_to_labels(runner: Any) -> None:
    """Fit the anchors, and count the training boxes that the model can never match."""
    head, cfg = runner.detector.bbox_head, runner.cfg
    sizes = input_sizes(runner.data.records("train"), cfg.img_scale, cfg.data.mode)
    if not len(sizes):
        raise UserError(f"the training images of {runner.data.root} have no boxes")
    if getattr(head, "fits_anchors", False):
        head.set_anchors(fit_anchors(sizes, len(head.anchors), runner.seed))
        anchors = " ".join(f"{w:.1f}x{h:.1f}" for w, h in head.anchors.view(-1, 2).tolist())
        runner.logger.info(f"Anchors fitted to the training boxes: {anchors}")
    unmatched = runner.detector.count_unmatched(sizes)
    runner.logger.log(
        logging.WARNING if unmatched else logging.INFO,
        f"{unmatched} of {len(sizes)} training boxes have a size that this model cannot match",
    )


def resume_from(runner: Any, path: Path) -> None:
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
    if loop.average:
        loop.average.restore(checkpoint.state_dict, state["average_steps"])
    for line in (f"Resuming after epoch {done}", *runner.provenance["changes"]):
        runner.logger.info(line)


def load_for_scoring(runner: Any, path: str | Path) -> ModelCard:
    """Returns the checkpoint's card, with the input size and NMS that the config asks for."""
    checkpoint = read_checkpoint(path)
    load_exactly(runner.detector, checkpoint.state_dict, path)
    if checkpoint.card.classes != runner.data.classes:
        raise UserError(f"{path} detects {checkpoint.card.classes}, not {runner.data.classes}")
    # Weights can fit a network that is not theirs: SimAM and activations have none.
    theirs, ours = _network(checkpoint.card.model), _network(describe_model(runner.cfg.model))
    for key in sorted({*theirs, *ours}):
        if theirs.get(key) != ours.get(key):
            raise UserError(
                f"{path} was trained with model.{key} = {theirs.get(key)}, and this config has "
                f"{ours.get(key)}. Its own config is {checkpoint.run.get('config')}."
            )
    cfg = runner.cfg
    return replace(checkpoint.card, img_scale=cfg.img_scale, model=describe_model(cfg.model))


def _network(model: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide what the weights compute."""
    parts = {part: model.get(part) for part in ("data_preprocessor", "backbone", "neck")}
    settings = flatten(json.loads(json.dumps(parts)))
    return {key: value for key, value in settings.items() if key != "backbone.weights"}
