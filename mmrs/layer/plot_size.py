"""Sizing a job's plots for the objects that it found, which may not be its model's usual ones."""

import json
import sqlite3

import numpy as np

from mmrs.layer.schema import FOUND_TABLE, SCENES_TABLE, unpack_objects

# Of an object's side over its scene's typical one. A histogram keeps memory flat.
_RATIOS = 2 ** np.linspace(-6, 8, 14 * 16 + 1)
_FEWEST_DETECTIONS = 3
_SIMILAR = 1.5  # ratio within which the model's own size stays, and with it the grid of plots
_SMALLEST = 4  # px, so that specks do not cut a scene into millions of plots


def fit_to_detections(record: sqlite3.Connection) -> None:
    """Scale each scene's typical object by one factor, to the median detection of the whole job."""
    scenes = {n: json.loads(text) for n, text in record.execute(f"SELECT * FROM {SCENES_TABLE}")}
    counts = np.zeros(len(_RATIOS), np.int64)
    query = f"SELECT scene, objects FROM {FOUND_TABLE} WHERE NOT is_low_confidence"
    for number, blob in record.execute(query):
        if number in scenes:
            ratios = np.sqrt(unpack_objects(blob).boxes.areas / np.prod(scenes[number]["object"]))
            counts += np.bincount(np.searchsorted(_RATIOS[:-1], ratios), minlength=len(counts))
    factor = _RATIOS[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
    if counts.sum() < _FEWEST_DETECTIONS or 1 / _SIMILAR <= factor <= _SIMILAR:
        return
    for number, info in scenes.items():
        sides = np.array(info["object"])
        info["object"] = (sides * max(factor, min(1, _SMALLEST / sides.min()))).tolist()
        query = f"UPDATE {SCENES_TABLE} SET about = ? WHERE scene = ?"
        record.execute(query, [json.dumps(info), number])
