"""A layer of the sure detections that have no label, where the labels seem incomplete."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets import Record
from mmrs.evaluation.columns import as_boxes
from mmrs.evaluation.errors import BACKGROUND, outcomes
from mmrs.evaluation.matching import Matcher
from mmrs.geometry import Objects
from mmrs.imagery import open_scene
from mmrs.inference.outputs.writers import write_predictions
from mmrs.inference.prediction import Prediction
from mmrs.overwrite import remove_ours


def with_unlabelled_layer(
    scores: dict[str, Any], matcher: Matcher, records: Iterable[Record], folder: Path
) -> dict[str, Any]:
    """Write the layer if `scores` doubt the labels, and return them with its path."""
    path = folder / ("unlabelled.gpkg" if find_spec("pyogrio") else "unlabelled.csv")
    remove_ours(path)
    if not (doubts := scores["unlabelled"]):
        return scores
    truth, by_id, parts = matcher.labels, {record.image_id: record for record in records}, []
    sure = np.array([doubts[n]["score_thr"] if n in doubts else np.inf for n in truth.classes])
    for image, (found, _, kind, _) in zip(truth.images, outcomes(matcher), strict=True):
        found = found.take((kind == BACKGROUND) & (found.score >= sure[found.label]))
        if len(found.score):
            record = by_id[image["id"]]
            with open_scene(record.path) as scene:
                place = scene.georeference
            strays = Objects.of(as_boxes(found.boxes), found.label, found.score)
            shape = truth.is_rotated, truth.are_points
            parts.append(Prediction(strays, truth.classes, record.name, place, *shape))
    if not path.exists():  # or it has been edited, and is the user's
        write_predictions(parts, path)
    return scores | {"unlabelled_layer": str(path)}
