"""A job's scenes, as the sampling frame of its layer describes them."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets.records import content_digest, trained_windows
from mmrs.geometry import Objects
from mmrs.imagery.bands import Bands
from mmrs.imagery.description import Pair, pixel_size
from mmrs.imagery.remote import is_url
from mmrs.inference.detector import Detector
from mmrs.inference.job.searching import Input
from mmrs.models.card_text import describe_terms

_USUAL_OBJECT = 32  # input pixels, for a model that does not say


def describe_job(detector: Detector) -> dict[str, Any]:
    card, bands = detector.card, detector.bands
    return {
        "classes": detector.classes,
        "geometry": "points" if card.point_size else card.boxes,
        "model": detector.model_name,
        "terms": describe_terms(card),
        "precision": detector.backend.precision,
        "thresholds": {name: min(own.values()) for name, own in detector.class_thresholds.items()},
        "areas": detector.aoi.names if detector.aoi else [""],
        "bands": asdict(bands) if isinstance(bands, Bands) else bands,
        "stretch": detector.stretch and asdict(detector.stretch),
    }


def describe_scene(detector: Detector, image: Input, zoom: Pair) -> tuple[Path | None, dict]:
    """Return its file, and what a review must know of it. Sizes are in its own pixels."""
    card, place, source = detector.card, image.footprint.place, image.footprint.source
    side = card.object_side or _USUAL_OBJECT
    if (pixel := pixel_size(place, detector.image_gsd)) and card.imagery.gsd:
        side *= card.imagery.gsd * zoom[0] / pixel[0]
    elif pixel and card.point_size and not card.object_side:
        side = card.point_size * zoom[0] / pixel[0]
    file, trained = None if is_url(source) else Path(source), detector.backend.trained_on
    windows = (
        trained_windows(content_digest(file), trained, place.width, place.height)
        if file and trained
        else []
    )
    return file, {
        "source": image.name,
        "size": [place.width, place.height],
        "transform": place.transform and place.transform[:6],
        "crs": place.crs.to_wkt(version="WKT2_2019") if place.crs else None,
        "date": str(image.footprint.taken or ""),
        "object": [side / each for each in zoom],
        "trained": windows,
    }


def nearest_to_tile(found: Objects, box: np.ndarray, middles: list[np.ndarray]) -> Objects:
    """Return those that no other tile's middle is nearer to, along either axis."""
    is_own = np.ones(len(found), bool)
    for axis, others in enumerate(middles):
        own = box[axis::2].mean()
        low = others[others < own].max(initial=-math.inf)
        high = others[others > own].min(initial=math.inf)
        centres = found.boxes.centres[:, axis]
        is_own &= ((low + own) / 2 <= centres) & (centres < (own + high) / 2)
    return found[is_own]
