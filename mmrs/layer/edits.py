"""Edits outside checked ground. They are never used, and never passed over in silence."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mmrs.geometry import Boxes
from mmrs.layer.checks import Check, are_checked, by_scene
from mmrs.layer.reading import Layer
from mmrs.layer.schema import OUTLINES, PLOTS
from mmrs.text import counted, first_few

_MOVED = 0.1  # px, which is more than a change of CRS moves a box
_IMAGES_NAMED = 10


class Edits(NamedTuple):
    """A box that was moved or given another class is both drawn and deleted."""

    drawn: int
    deleted: int
    images: list[str]
    cell: int | None = None  # one that has some

    def __bool__(self) -> bool:
        return bool(self.drawn or self.deleted)

    def __str__(self) -> str:
        parts = [f"{counted(self.drawn, 'object')} drawn or changed"] if self.drawn else []
        if self.deleted:
            parts.append(f"{counted(self.deleted, 'detection')} deleted or changed")
        where = f", in {first_few(self.images, _IMAGES_NAMED)}" if self.images else ""
        return " and ".join(parts) + where

    @property
    def remark(self) -> str:
        return (
            f"Edits outside checked ground are not used: {self}. If you checked a whole image or "
            f"site, tick it in the layer '{OUTLINES}', which `mmrs count` adds. For a part, draw "
            f"it in '{OUTLINES}' or '{PLOTS}' and tick that."
        )


def unchecked_edits(layer: Layer, file: sqlite3.Connection, checks: Sequence[Check]) -> Edits:
    """Compare `detections` with the record of what the model gave."""
    checks_on, classes = by_scene(checks), np.array(layer.job.classes, object)
    # By layer and id, since a feature that names no acquisition is found on each.
    drawn, on_searched_ground = set(), set()
    deleted, images, cell = 0, [], None
    for scene in layer.scenes:
        now = layer.features_on(file, scene, scene.ground, is_strict=False)
        written, written_names = scene.detections.boxes, classes[scene.detections.labels]
        has_sides = layer.job.geometry != "points"
        names = np.unique([*now.names, *written_names], return_inverse=True)[1]
        ours = _coordinates(Boxes.around(now.corners), names[: len(now)], has_sides)
        theirs = _coordinates(Boxes(written.envelopes), names[len(now) :], has_sides)
        scene_checks = checks_on.get(scene, [])
        is_new = ~_has_twin(ours, theirs) & ~are_checked(scene_checks, now.centres, now.names)
        is_gone = ~_has_twin(theirs, ours)
        is_gone &= ~are_checked(scene_checks, written.centres, written_names)
        drawn |= {row[:2] for row in now[is_new].rows}
        on_searched_ground |= {row[:2] for row in now.rows if row.score is None}
        deleted += int(is_gone.sum())
        if is_new.any() or is_gone.any():
            images.append(scene.info.source)
            cell = int(scene.cell_of(np.vstack([now.centres[is_new], written.centres[is_gone]]))[0])
    for table in layer.detection_tables(file):
        drawn |= {(table.name, fid) for fid in table.ids_without("score")} - on_searched_ground
    return Edits(len(drawn), deleted, images, cell)


def _coordinates(boxes: Boxes, classes: np.ndarray, has_sides: bool) -> np.ndarray:
    return np.column_stack([boxes.centres, boxes.sides * has_sides, classes])


def _has_twin(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    tree = KDTree(others, balanced_tree=False)
    return np.isfinite(tree.query(points, p=np.inf, distance_upper_bound=_MOVED)[0])
