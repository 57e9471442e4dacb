"""One plot as the page shows it, and the page's changes to it."""

import hashlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, RotatedBoxes
from mmrs.geometry.ground import holds
from mmrs.inference.prediction import Prediction
from mmrs.layer.geopackage import Table
from mmrs.layer.reading import Features
from mmrs.layer.schema import DETECTIONS
from mmrs.review.plots import Plots

_MARGIN = 0.12  # of a plot's side
_UNITS_IN_AN_OBJECT = 100
_MOST_OBJECTS = 20_000


class Conflict(UserError):
    """The plot has changed since it was shown."""


class PlotView:
    """The page's coordinates begin at the picture's corner, and are square on the ground."""

    def __init__(self, plots: Plots, number: int) -> None:
        if number not in plots.numbers:
            raise UserError(f"There is no plot {number}.")
        self.plots, self.number = plots, number
        self.scene, self.ground = plots.plot(number)
        cell = np.reshape(self.scene.boxes_of(plots.cell_of(number)).bounds, (2, 2))
        grown = cell + _MARGIN * np.ptp(cell, axis=0) * [[-1], [1]]
        self.box = grown.round().clip(0, self.scene.info.size).astype(int).ravel()
        self._zoom = _UNITS_IN_AN_OBJECT / np.array(self.scene.info.object)

    def _on_page(self, pixels: np.ndarray) -> list:
        return ((pixels - self.box[:2]) * self._zoom).round(2).tolist()

    def _features(self, file: sqlite3.Connection) -> Features:
        """Return the objects in the picture, and those that the page may move past its edge."""
        shown = shapely.box(*self.box + np.array([-9, -9, 9, 9]))
        return self.plots.layer.features_on(file, self.scene, shown)

    def _version(self, features: Features) -> str:
        state = (
            features.rows,
            self._on_page(features.corners),
            self.number in self.plots.coverage().checked,
        )
        return hashlib.sha256(ascii(state).encode()).hexdigest()[:16]

    def describe(self, file: sqlite3.Connection) -> dict[str, Any]:
        features, plots = self._features(file), self.plots
        objects = [
            {"corners": corners, "name": name, "score": score, "inside": inside, "rejected": False}
            for corners, (*_, name, score), inside in zip(
                self._on_page(features.corners),
                features.rows,
                holds(self.ground, features.centres).tolist(),
                strict=True,
            )
        ]
        objects += self._rejected(features)
        rings = shapely.get_rings(shapely.get_parts(self.ground))
        return {
            "number": self.number,
            "source": self.scene.info.source,
            "checked": self.number in plots.coverage().checked,
            "version": self._version(features),
            "size": self._on_page(self.box[2:]),
            "outline": [self._on_page(shapely.get_coordinates(ring)) for ring in rings],
            "objects": objects,
        }

    def _rejected(self, features: Features) -> Iterator[dict[str, Any]]:
        """The plot's detections that the layer no longer holds, which a click takes back."""
        job, (written, _) = self.plots.job, self.scene.found_in(self.plots.cell_of(self.number))
        kept = {round(row.score, 5) for row in features.rows if isinstance(row.score, float)}
        for row, score in enumerate(written.scores.astype(float).round(6).tolist()):
            box, name = written.boxes[row : row + 1], job.classes[written.labels[row]]
            is_kept = round(score, 5) in kept and _is_near(box, features, 1)
            # Checked objects from before a new prediction stand in place of its detections.
            is_replaced = job.revision and _is_near(box, features[features.names == name], 0.5)
            if not (is_kept or is_replaced):
                corners = (
                    np.tile(box.centres, (4, 1)) if job.geometry == "points" else box.corners[0]
                )
                mark = {"corners": self._on_page(corners), "name": name, "score": score}
                yield mark | {"inside": True, "rejected": True}

    def save(self, file: sqlite3.Connection, version: str, objects: list, is_checked: bool) -> str:
        """Make the layer hold these objects here, and return the plot's new version.

        An object that is unchanged keeps its row, and so any field that a user has added.
        """
        features = self._features(file)
        if version != self._version(features):
            raise Conflict("This plot was changed in another tab or program, and is shown afresh.")
        unclaimed = defaultdict(list)
        for corners, (layer, fid, name, _) in zip(
            self._on_page(features.corners), features.rows, strict=True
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
        return self._version(self._features(file))

    def _may_touch(self, number: int, near: Any) -> bool:
        scene = self.plots.layer.scene_of(cell := self.plots.cell_of(number))
        return (
            near.intersects(scene.boxes_of(cell))
            if scene is self.scene
            else bool(scene.info.neighbours)
        )

    def _insert(
        self, file: sqlite3.Connection, name: str, corners: np.ndarray, score: float | None
    ) -> None:
        info, geometry = self.scene.info, self.plots.job.geometry
        is_rotated = geometry == "rotated"
        boxes = RotatedBoxes.of_corners(corners) if is_rotated else Boxes.around(corners[None])
        kind = is_rotated, geometry == "points"
        found = Prediction(Objects.of(boxes), (name,), info.source, self.scene.place, *kind)
        values = {key: column.tolist()[0] for key, column in found.columns().items()}
        areas = [area for area, own in self.scene.grounds.items() if holds(own, boxes.centres)[0]]
        values |= {
            "score": score,
            "visit": info.visit,
            "date": info.date,
            "area": "; ".join(areas),
        }
        table, (shape,) = Table(file, DETECTIONS + info.suffix), found.shapes(lambda xy: xy)
        table.insert(shapely.orient_polygons(self.scene.to_layer(shape, table.crs)), values)


def _is_near(box: Boxes, features: Features, sides: float) -> bool:
    return bool((np.abs(features.centres - box.centres) <= sides * box.sides.max()).all(1).any())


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
