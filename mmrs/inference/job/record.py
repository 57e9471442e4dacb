"""A job and its scenes, as a layer's record of the search describes them."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmrs.datasets.records import content_digest, trained_windows
from mmrs.geometry import Georeference, Objects
from mmrs.imagery import Stretch
from mmrs.imagery.bands import Bands
from mmrs.imagery.description import Pair, pixel_size
from mmrs.imagery.remote import is_url
from mmrs.inference.detector import Detector
from mmrs.inference.job.searching import Input
from mmrs.layer.schema import FORMAT_VERSION, Job, SceneInfo
from mmrs.models.card_text import describe_terms

if TYPE_CHECKING:
    from mmrs.inference.area import AreaOfInterest

USUAL_OBJECT = 32  # input pixels, for a model that does not say


def describe_job(detector: Detector) -> Job:
    card, thresholds = detector.card, detector.class_thresholds
    return Job(
        classes=list(detector.classes),
        geometry="points" if card.point_size else card.boxes,
        model=detector.model_name,
        terms=describe_terms(card),
        precision=detector.backend.precision,
        thresholds={name: min(merged.values()) for name, merged in thresholds.items()},
        format_version=FORMAT_VERSION,
        **describe_reading(detector.aoi, detector.bands, detector.stretch),
    )


def describe_reading(
    aoi: "AreaOfInterest | None", bands: Any, stretch: Stretch | None
) -> dict[str, Any]:
    """The fields of a `Job` by which the review page shows what the model saw."""
    return {
        "areas": aoi.names if aoi else [""],
        "bands": asdict(bands) if isinstance(bands, Bands) else bands,
        "stretch": stretch and asdict(stretch),
    }


def typical_object(detector: Detector, place: Georeference, zoom: Pair) -> list[float]:
    """The model's, as a width and height in a scene's own pixels. The detections may correct it."""
    card, side = detector.card, detector.card.object_side or USUAL_OBJECT
    if (pixel := pixel_size(place, detector.image_gsd)) and card.imagery.gsd:
        side *= card.imagery.gsd * zoom[0] / pixel[0]
    elif pixel and card.point_size and not card.object_side:
        side = card.point_size * zoom[0] / pixel[0]
    return [side / factor for factor in zoom]


def describe_scene(
    image: Input, object_sides: Sequence[float] = (), trained_on: Sequence[str] = ()
) -> tuple[Path | None, SceneInfo]:
    """Its file, unless it is a URL, and what can be said of it without the job's other scenes."""
    place, source = image.footprint.place, image.footprint.source
    file = None if is_url(source) else Path(str(source))
    digest = content_digest(file) if file else ""
    return file, SceneInfo(
        source=image.name,
        size=[place.width, place.height],
        transform=place.transform and list(place.transform[:6]),
        crs=place.wkt,
        date=str(image.footprint.acquired_at or ""),
        object=list(object_sides),
        trained=trained_windows(digest, trained_on, place.width, place.height) if file else [],
        digest=digest,
    )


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
