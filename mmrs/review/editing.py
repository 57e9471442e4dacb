"""One plot as the page shows it, and the page's changes to it."""

import hashlib
import sqlite3
from collections import defaultdict
from typing import Any

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, RotatedBoxes
from mmrs.inference.outputs.vector import DETECTIONS
from mmrs.inference.prediction import Prediction
from mmrs.review.geopackage import Table
from mmrs.review.plots import Plots
from mmrs.review.scenes import Present, holds

_MARGIN = 0.12  # of a plot's side
_UNITS_IN_AN_OBJECT = 100
_MOST_OBJECTS = 20_000


class Conflict(UserError):
    """The plot has changed since it was shown."""


class PlotView:
    """The page's coordinates begin at the picture's corner, and are square on the ground."""

    def __init__(self, plots: Plots, number: int) -> None:
        if not 1 <= number <= len(plots.order):
            raise UserError(f"There is no plot {number}.")
        self.plots, self.number = plots, number
        self.scene, self.ground = plots.plot(number)
        cell = np.reshape(self.scene.boxes_of(plots.order[number - 1]).bounds, (2, 2))
        grown = cell + _MARGIN * np.ptp(cell, axis=0) * [[-1], [1]]
        self.box = grown.round().clip(0, self.scene.about["size"]).astype(int).ravel()
        self._zoom = _UNITS_IN_AN_OBJECT / np.array(self.scene.about["object"])

    def _on_page(self, pixels: np.ndarray) -> list:
        return ((pixels - self.box[:2]) * self._zoom).round(2).tolist()

    def _present(self, file: sqlite3.Connection) -> Present:
        """Return the objects in the picture, and those that the page may move past its edge."""
        return self.scene.present(
            file, shapely.box(*self.box + np.array([-9, -9, 9, 9])), self.plots.layers
        )

    def _version(self, present: Present) -> str:
        state = (
            present.rows,
            self._on_page(present.corners),
            self.number in self.plots.progress.checked,
        )
        return hashlib.sha256(ascii(state).encode()).hexdigest()[:16]

    def describe(self, file: sqlite3.Connection) -> dict[str, Any]:
        present, plots = self._present(file), self.plots
        objects = [
            {"corners": corners, "name": name, "score": score, "inside": inside, "rejected": False}
            for corners, (*_, name, score), inside in zip(
                self._on_page(present.corners),
                present.rows,
                holds(self.ground, present.centres).tolist(),
                strict=True,
            )
        ]
        written = self.scene.found_in(plots.order[self.number - 1])
        written = written[~written.ignored]
        kept = {round(score, 5) for *_, score in present.rows if isinstance(score, float)}
        for row, score in enumerate(written.scores.astype(float).round(6).tolist()):
            if round(score, 5) not in kept or not _is_near(written.boxes[row : row + 1], present):
                boxes = written.boxes[row : row + 1]
                corners = (
                    np.tile(boxes.centres, (4, 1))
                    if plots.job["geometry"] == "points"
                    else boxes.corners[0]
                )
                name = plots.job["classes"][written.labels[row]]
                objects.append(
                    {
                        "corners": self._on_page(corners),
                        "name": name,
                        "score": score,
                        "inside": True,
                        "rejected": True,
                    }
                )
        rings = shapely.get_rings(shapely.get_parts(self.ground))
        return {
            "number": self.number,
            "source": self.scene.about["source"],
            "checked": self.number in plots.progress.checked,
            "version": self._version(present),
            "size": self._on_page(self.box[2:]),
            "outline": [self._on_page(shapely.get_coordinates(ring)) for ring in rings],
            "objects": objects,
        }

    def save(self, file: sqlite3.Connection, version: str, objects: list, is_checked: bool) -> str:
        """Make the layer hold these objects here, and return the plot's new version.

        An object that is unchanged keeps its row, and so any field that a user has added.
        """
        present = self._present(file)
        if version != self._version(present):
            raise Conflict("This plot was changed in another tab or program, and is shown afresh.")
        unclaimed = defaultdict(list)
        for corners, (layer, fid, name, _) in zip(
            self._on_page(present.corners), present.rows, strict=True
        ):
            unclaimed[name, tuple(np.ravel(corners))].append((layer, fid))
        for name, corners, score in _validated(objects):
            if same := unclaimed[name, tuple(corners.ravel())]:
                same.pop()
            else:
                self._insert(file, name, corners / self._zoom + self.box[:2], score)
        for layer, fid in (row for rows in unclaimed.values() for row in rows):
            Table(file, layer).delete(fid)
        self.plots.mark(file, self.number, is_checked)
        near = shapely.box(*self.box).buffer(9)
        for number in [n for n in self.plots.held if self._may_touch(n, near)]:
            del self.plots.held[number]
        return self._version(self._present(file))

    def _may_touch(self, number: int, near: Any) -> bool:
        scene = self.plots.scene_of(cell := self.plots.order[number - 1])
        return (
            near.intersects(scene.boxes_of(cell))
            if scene is self.scene
            else bool(scene.about["neighbours"])
        )

    def _insert(
        self, file: sqlite3.Connection, name: str, corners: np.ndarray, score: float | None
    ) -> None:
        about, geometry = self.scene.about, self.plots.job["geometry"]
        is_rotated = geometry == "rotated"
        boxes = RotatedBoxes.of_corners(corners) if is_rotated else Boxes.around(corners[None])
        kind = is_rotated, geometry == "points"
        found = Prediction(Objects.of(boxes), (name,), about["source"], self.scene.place, *kind)
        values = {key: column.tolist()[0] for key, column in found.columns().items()}
        areas = [area for area, own in self.scene.grounds.items() if holds(own, boxes.centres)[0]]
        values |= {
            "score": score,
            "visit": about["visit"],
            "date": about["date"],
            "area": "; ".join(areas),
        }
        Table(file, DETECTIONS + about["suffix"]).insert(
            found.shapes(self.scene.place.to_layer)[0], values
        )


def _is_near(box: Boxes, present: Present) -> bool:
    return bool((np.abs(present.centres - box.centres) <= box.sides.max()).all(1).any())


def _validated(objects: Any) -> list[tuple[str, np.ndarray, float | None]]:
    try:
        rows = [
            (o["name"], np.array(o["corners"], float).reshape(4, 2), o["score"]) for o in objects
        ]
        if len(rows) <= _MOST_OBJECTS and all(
            isinstance(name, str)
            and np.abs(corners).max() < 1e6
            and (score is None or 0 <= score <= 1)
            for name, corners, score in rows
        ):
            return rows
    except (KeyError, TypeError, ValueError):
        pass
    raise UserError("These are not a plot's objects.")
