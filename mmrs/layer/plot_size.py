"""Sizing a job's plots for the objects that it found, which may not be its model's usual ones."""

import json
import sqlite3

import numpy as np

from mmrs.layer.schema import (
    FOUND_TABLE,
    GROUNDS_TABLE,
    OBJECTS_ACROSS_A_PLOT,
    SCENES_TABLE,
    unpack_objects,
)

# Of an object's side over its scene's typical one. A histogram keeps memory flat.
_RATIOS = 2 ** np.linspace(-6, 8, 14 * 16 + 1)
_FEWEST_DETECTIONS = 3
_SIMILAR = 1.5  # ratio within which the model's own size stays, and with it the grid of plots
_SMALLEST = 4  # px, so that specks do not cut a scene into millions of plots
_CROWDED, _ENOUGH = 40, 20  # detections in an average plot
_FEWEST_ACROSS, _FEWEST_PLOTS = 4, 20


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
    if counts.sum() >= _FEWEST_DETECTIONS and not 1 / _SIMILAR <= factor <= _SIMILAR:
        for info in scenes.values():
            sides = np.array(info["object"])
            info["object"] = (sides * max(factor, min(1, _SMALLEST / sides.min()))).tolist()
    across = _objects_across(record, scenes, int(counts.sum()))
    for number, info in scenes.items():
        query = f"UPDATE {SCENES_TABLE} SET about = ? WHERE scene = ?"
        record.execute(query, [json.dumps(info | {"across": across}), number])


def _objects_across(record: sqlite3.Connection, scenes: dict[int, dict], detections: int) -> float:
    """Fewer where objects cover the ground, as in a plantation.

    An interval needs twenty plots however much each holds, so full ones only add work.
    """
    import shapely  # here, since training imports this module and may have no GIS libraries

    grounds = record.execute(f"SELECT scene, ground FROM {GROUNDS_TABLE}")
    room = sum(shapely.from_wkb(blob).area / np.prod(scenes[n]["object"]) for n, blob in grounds)
    in_a_plot = detections / max(room, 1) * OBJECTS_ACROSS_A_PLOT**2
    if in_a_plot <= _CROWDED or room < _FEWEST_PLOTS * _FEWEST_ACROSS**2:
        return OBJECTS_ACROSS_A_PLOT
    return round(max(OBJECTS_ACROSS_A_PLOT * (_ENOUGH / in_a_plot) ** 0.5, _FEWEST_ACROSS), 1)
