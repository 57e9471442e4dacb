"""What follows from a run's data: its card, and the settings that depend on it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from mmengine import Config

from mmrs.datasets import LabelledData
from mmrs.datasets.pixels import Surveyed, fit_pixels
from mmrs.datasets.scale import PAPER_FORMATS, Learned, fit_scale
from mmrs.errors import for_caller
from mmrs.evaluation import detection_cap
from mmrs.imagery.description import Pair
from mmrs.models.card import ModelCard
from mmrs.models.card_text import describe_boxes, describe_imagery, describe_terms


class FittedCard(NamedTuple):
    card: ModelCard  # whose `model` and `anchors` are still to come
    zooms: list[Pair] | None  # of each training image, if they are cropped
    lines: list[str]  # for the log


def follow_data(
    cfg: Config,
    data: LabelledData,
    files: list[Surveyed],
    start: ModelCard | None = None,
    resumed: ModelCard | None = None,
) -> FittedCard:
    """Make a training run's card, given that of its starting weights or of the run it continues."""
    records = data.records("train")
    sizes = [file.pixel_size for file in files]
    origin: Any = {"started_from": start.started_from, "terms": start.terms} if start else {}
    # The starter suits any imagery, and a paper's protocol holds whatever the weights.
    if data.format in PAPER_FORMATS or (start and start.about):
        start = None
    if resumed:
        card, reason = resumed, "as the run began"
    else:
        imagery = fit_pixels(files, cfg.data, start.imagery if start else None)
        settings = {**cfg.data, "zoom": cfg.get("crop_zoom")}
        learned = _learned(start) if start else None
        mode, reason, gsd, image_gsd, zoom = fit_scale(
            data, sizes, cfg.img_scale, settings, learned
        )
        imagery = replace(imagery, gsd=gsd, image_gsd=image_gsd, zoom=zoom)
        side = int(np.median([max(record.width, record.height) for record in records]))
        card = ModelCard(
            data.classes,
            cfg.img_scale,
            mode,
            {},
            image_side=side,
            imagery=imagery,
            boxes=cfg.get("boxes", "upright"),
            point_size=records[0].point_size,
            **origin,
        )
    zooms = list(map(card.imagery.zoom_of, sizes)) if card.mode == "crop" else None
    lines = [
        f"Mode: {card.mode} at {cfg.img_scale} px ({reason})",
        f"Boxes: {describe_boxes(card)}",
        *(f"{name}: {text}" for name, text in describe_imagery(card.imagery).items()),
    ]
    if zooms:
        sides = (r.counted.boxes.sides * zoom for r, zoom in zip(records, zooms, strict=True))
        if larger := sum(int((own.max(1) > cfg.img_scale).sum()) for own in sides):
            advice = for_caller("a larger --gsd or --imgsz would show them whole")
            lines.append(f"{larger:,} objects are larger than a tile, and may be missed: {advice}")
    if card.terms:
        lines.append(describe_terms(card))
    if card.imagery.gsd and (unknown := sizes.count(None)):
        lines.append(f"{unknown} images of unknown resolution are assumed to be like the others")
    return FittedCard(card, zooms, lines)


def _learned(card: ModelCard) -> Learned:
    return Learned(card.mode, card.img_scale, card.image_side, card.zoom, card.imagery.gsd)


def follow_labels(cfg: Config, data: LabelledData) -> list[str]:
    """Set the config's detection cap."""
    lines = [f"Data: {data.name}, {len(data.classes)} classes, in {data.root}", *data.notes]
    # A paper's dataset has its own protocol, and one cap for every model.
    if data.protocol == "auto":
        most = max(len(record.boxes) for record in data.all_records)
        if detection_cap(most) > cfg.detections.max_per_img:
            cfg.detections.max_per_img = detection_cap(most)
            lines.append(
                f"Keeping {detection_cap(most)} detections an image, for up to {most} objects"
            )
    return lines


def large_side(sides: np.ndarray, is_rotated: bool) -> float:
    """Return the side of an upright square that 99% of these boxes fit within, at any angle."""
    return float(np.percentile(np.hypot(*sides.T) if is_rotated else sides.max(1), 99))
