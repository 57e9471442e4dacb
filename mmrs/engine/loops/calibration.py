"""Choosing the thresholds that a run's checkpoints predict with."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mmrs.datasets import Record
from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.results_files import match_found
from mmrs.evaluation.thresholds import counting_thresholds, cut_after
from mmrs.geometry.selection import one_class_each
from mmrs.inference import Detector
from mmrs.inference.backends import Backend
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.models.card import ModelCard
from mmrs.models.checkpoints import Checkpoint
from mmrs.models.heads import HeatmapHead
from mmrs.models.heatmap import USUAL_THRESHOLD

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner

# A threshold from one or two scenes suits only them, so training images make up these numbers.
ENOUGH_IMAGES, ENOUGH_LABELS = 8, 200
# Tiles to look at, as shares of the images trained on. Each costs about 3% of the training.
_SHARE_FOR_THRESHOLDS, _SHARE_FOR_TTA = 0.1, 0.01
_MOST_TILES_FOR_TTA = 400
# A factor from a tile or two may miscount by half, so a short run spends up to this share on more.
_SHARE_FOR_TTA_IF_SHORT = 1 / 6


def with_thresholds(card: ModelCard, matcher: Matcher) -> ModelCard:
    chosen = counting_thresholds(matcher)
    return replace(card, thresholds=[chosen[name] for name in card.classes] if chosen else None)


def after_validation(runner: "Runner", matcher: Matcher) -> ModelCard:
    """Return the run's card, with the thresholds of the weights that were just scored."""
    card = runner.card
    if _knows_its_threshold(runner) and not _are_enough(runner.data.records("val")):
        return replace(card, thresholds=[USUAL_THRESHOLD] * len(card.classes))
    return with_thresholds(card, matcher)


def _knows_its_threshold(runner: "Runner") -> bool:
    """A heatmap's scores mean the same in every run. Its training images would mislead."""
    return isinstance(runner.detector.bbox_head, HeatmapHead)


def calibrated(checkpoint: Checkpoint, runner: "Runner") -> Checkpoint:
    """Add the final thresholds and the TTA factor, which are measured when the run ends."""
    if checkpoint.card.thresholds is None:
        return checkpoint
    card, model = checkpoint.card, copy.deepcopy(runner.detector)
    model.load_state_dict(checkpoint.state_dict)
    backend = TorchBackend(model, card, str(runner.device))
    image_gsd = runner.cfg.data.get("image_gsd") if card.imagery.gsd else None
    images_seen = runner.iter * runner.cfg.train_dataloader.batch_size * runner.world_size
    records = runner.data.records("val")
    if not (_are_enough(records) or _knows_its_threshold(runner)):
        detector = Detector(
            backend, image_gsd=image_gsd, score_thr=card.test_cfg["score_thr"], for_scoring=True
        )
        records = _topped_up(
            records, runner.data.records("train"), detector, images_seen * _SHARE_FOR_THRESHOLDS
        )
        found = [detector(record.path).objects for record in records]
        backend.card = card = with_thresholds(card, match_found(records, found, card.classes))
    tiles = min(images_seen * _SHARE_FOR_TTA, _MOST_TILES_FOR_TTA)
    tiles = max(tiles, min(images_seen * _SHARE_FOR_TTA_IF_SHORT, ENOUGH_IMAGES))
    factor = tta_factor_of(backend, records, image_gsd, tiles)
    return replace(checkpoint, card=replace(card, tta_factor=factor))


def _are_enough(records: list[Record]) -> bool:
    return len(records) >= ENOUGH_IMAGES and sum(len(r.boxes) for r in records) >= ENOUGH_LABELS


def _topped_up(
    records: list[Record], others: list[Record], detector: Detector, tiles: float
) -> list[Record]:
    records = list(records)
    for index in np.random.default_rng(0).permutation(len(others))[: int(tiles)]:
        if _are_enough(records):
            break
        prepared = detector.prepare(others[index].path)
        prepared.scene.close()
        if len(prepared.tiles) <= tiles:
            records.append(others[index])
            tiles -= len(prepared.tiles)
    return records


def tta_factor_of(
    backend: Backend, records: list[Record], image_gsd: float | None, tiles: float
) -> float:
    """The factor at which augmented prediction finds as many objects as plain.

    Both look at the same tiles, so a few busy ones are enough.
    """
    plain = Detector(backend, image_gsd=image_gsd, for_scoring=True)
    least = plain.thresholds.min() / 8  # an object may show in only one of the eight views
    augmented = Detector(backend, image_gsd=image_gsd, tta=True, score_thr=least, for_scoring=True)
    count, ratios = 0, []
    for record in sorted(records, key=lambda record: -len(record.boxes)):
        prepared = plain.prepare(record.path)
        prepared.keep_busiest(record.counted, int(tiles) + 1)
        with prepared.scene:
            count += len(one_class_each(plain.run([prepared])[0].objects))
            found = augmented.run([prepared])[0].objects
        found = found[one_class_each(found)]
        ratios.append(found.scores / plain.thresholds[found.labels])
        if (tiles := tiles - len(prepared.tiles)) <= 0:
            break
    scores = np.concatenate(ratios)
    return min(cut_after(scores, count), 1.0) if count and len(scores) else 1.0
