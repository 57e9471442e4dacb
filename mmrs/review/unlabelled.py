"""A layer with no detections, in which a first set of plots is labelled."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes
from mmrs.inference import Detector, predict_files
from mmrs.inference.backends import Backend
from mmrs.inference.job.progress import Listener
from mmrs.models.card import ModelCard

_TILE = 2048


class _NoModel(Backend):
    """The job still reads the scenes, and so learns where they have data and where they overlap."""

    takes_any_size = True

    def decode(self, images: np.ndarray, score_thr: float) -> Iterator[tuple[Boxes, np.ndarray]]:
        return ((Boxes(), np.zeros((0, len(self.card.classes)))) for _ in images)


def write_empty_layer(
    scenes: Sequence[str | Path],
    out: Path,
    classes: Sequence[str],
    listener: Listener,
    object_size: float | None = None,
    boxes: str = "upright",
    point_size: float | None = None,
    same_ground: str | None = None,
    **reading: Any,
) -> None:
    """`reading` is as for `Detector`."""
    if out.suffix.lower() != ".gpkg" or not all(classes):
        raise UserError("To label scenes, give --classes a,b and --out FILE.gpkg.")
    if not all(0 < size < np.inf for size in (object_size, point_size) if size is not None):
        raise UserError("--object-size and --point-size are positive numbers.")
    settings = {"test_cfg": {"score_thr": 0, "max_per_img": 1, "nms_pre": 1, "nms": None}}
    shapes: Any = {"object_side": object_size, "boxes": boxes, "point_size": point_size}
    card = ModelCard(tuple(dict.fromkeys(classes)), _TILE, "crop", settings, **shapes)
    detector = Detector(_NoModel(card), overlap=1, **reading)
    summary = predict_files(detector, scenes, out, False, listener, same_ground=same_ground)
    for message in summary.failures.values() if summary else ():
        listener.say(message)
