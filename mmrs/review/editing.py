"""One plot's marks as the page shows them, and the page's changes to them.

A save holds every mark of the plot, and changes nothing outside it.
"""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, RotatedBoxes
from mmrs.geometry.ground import holds
from mmrs.inference.prediction import Prediction
from mmrs.layer.geopackage import Table
from mmrs.layer.reading import Feature, Features, Layer
from mmrs.layer.rejected import RejectedRows
from mmrs.layer.schema import DETECTIONS, SAME_SCORE
from mmrs.review.scene_views import on_page, page_scale, surroundings

_SAME_PLACE = 0.01  # px, which is more than the page's coordinates are rounded by
_MOST_MARKS = 20_000


class Conflict(UserError):
    """The save does not fit the plot as it now is, so the page must show it afresh."""


class Unchecked(UserError):
    """A plot was changed and not checked, and a new map would undo that. `cell` is one such."""

    def __init__(self, cell: int | None, edits: str) -> None:
        super().__init__(f"First check what you changed, or the map would undo it: {edits}.")
        self.cell = cell


class Mark(NamedTuple):
    """An object as the page sends it, in the scene's pixels."""

    id: str | None  # of the row that it is, or was before it was rejected
    name: str
    corners: np.ndarray
    score: float | None


@dataclass
class EarlierRow:
    """What Undo needs to bring back a row that the page has moved or deleted."""

    row: Feature
    corners: np.ndarray  # before its first change
    shape: Any  # likewise, in its layer's CRS. A GIS may have drawn it freely
    values: dict[str, Any]  # at its last change, the user's own columns among them


def version_of(*state: Any) -> str:
    """The page sends it back with a save, which is refused if it no longer holds."""
    return hashlib.sha256(ascii(state).encode()).hexdigest()[:16]


class PlotMarks:
    """The objects of one cell. `earlier` outlives it, and holds that cell's changed rows by id."""

    def __init__(
        self, layer: Layer, file: sqlite3.Connection, cell: int, earlier: dict[str, EarlierRow]
    ) -> None:
        self.layer, self.file, self.cell, self.earlier = layer, file, cell, earlier
        self.scene = layer.scene_of(cell)
        self.ground = self.scene.ground_of(cell)
        self.features = layer.features_on(file, self.scene, self.ground)
        self._rejected_rows = RejectedRows(file, self.scene.number)

    @property
    def version(self) -> str:
        """It changes with the marks, and with the classes that a tick would vouch for."""
        corners = on_page(self.scene, self.features.corners)
        place = self.scene.number, self.ground.wkb
        return version_of(self.features.rows, corners, self.layer.job, place)

    def describe(self, proposed: Sequence[Mark] = ()) -> list[dict[str, Any]]:
        """The plot's marks, those that a click would take back, and the neighbours'."""
        around = shapely.box(*surroundings(self.scene, self.cell))
        near = self.layer.features_on(self.file, self.scene, around, is_strict=False)
        marks = {
            "kept": [*_marks_of(self.features), *proposed],
            "rejected": self._rejected(),
            "outside": _marks_of(near[~holds(self.ground, near.centres)]),
        }
        return [
            mark._asdict() | {"corners": on_page(self.scene, mark.corners), "state": state}
            for state, of_state in marks.items()
            for mark in of_state
        ]

    def _rejected(self) -> Iterator[Mark]:
        """The plot's detections that the layer no longer holds."""
        job, now = self.layer.job, self.features
        written = self.scene.found_in(self.cell)[0]
        scores, centres = written.scores.astype(float).round(6), written.boxes.centres
        present = np.array([_score_of(row) for row in now.rows], float)
        gaps = np.abs(centres[:, None] - now.centres).max(2)
        # A detection that was moved keeps its score. The nearest pairs are matched first.
        pairs = np.argwhere(np.abs(scores[:, None] - present) < SAME_SCORE)
        is_gone, is_free = np.ones(len(written), bool), np.ones(len(now), bool)
        for old, new in pairs[np.argsort(gaps[tuple(pairs.T)], kind="stable")].tolist():
            if is_gone[old] and is_free[new]:
                is_gone[old] = is_free[new] = False
        live = set(map(_id_of, now.rows))
        deleted = {key: row for key, row in self.earlier.items() if key not in live}
        for old in np.flatnonzero(is_gone):
            box, name = written.boxes[old : old + 1], job.classes[written.labels[old]]
            # Checked objects from before a new prediction stand in place of its detections.
            if job.revision and (gaps[old, now.names == name] <= box.sides.max() / 2).any():
                continue
            corners = np.tile(box.centres, (4, 1)) if job.geometry == "points" else box.corners[0]
            ids = (key for key, row in deleted.items() if _coincide(row.corners, corners))
            yield Mark(next(ids, None), name, corners, float(scores[old]))

    def save(self, sent: Any) -> list[str]:
        """Make the plot hold these marks, and return each one's id.

        A mark keeps its row through any change, and so the fields that a user has added.
        """
        marks = _validated(sent, page_scale(self.scene))
        unclaimed = {_id_of(row): index for index, row in enumerate(self.features.rows)}
        ids = []
        for mark in marks:
            index = unclaimed.pop(mark.id or "", None)
            ids.append(self._insert(mark) if index is None else self._update(index, mark))
        for index in unclaimed.values():
            self._delete(index)
        self.features = self.layer.features_on(self.file, self.scene, self.ground)
        if sorted(ids) != sorted(map(_id_of, self.features.rows)):
            raise Conflict("A mark's centre lay outside this plot, so the plot is shown afresh.")
        return ids

    def _update(self, index: int, mark: Mark) -> str:
        row = self.features.rows[index]
        if not _coincide(mark.corners, self.features.corners[index]):
            table = self._remember(index)
            table.set_shape(row.fid, self._shape(mark, table))
            table.update(row.fid, self._columns(mark))
        elif mark.name != row.name:
            Table(self.file, row.table).update(row.fid, {"class": mark.name})
        return _id_of(row)

    def _insert(self, mark: Mark) -> str:
        table = Table(self.file, DETECTIONS + self.scene.info.suffix)
        fid, values = None, dict[str, Any]()
        if mark.score is not None:
            centre = mark.corners.mean(0)
            fid, values = self._rejected_rows.take(mark.score, centre, self.ground.bounds)
        values["score"] = mark.score
        # Until a restart there is more to go on: the row's own table, and marks with no score.
        if earlier := self.earlier.get(mark.id or ""):
            table, values = Table(self.file, earlier.row.table), earlier.values
            fid = earlier.row.fid
        fid = table.insert(self._shape(mark, table), values | self._columns(mark), fid)
        return f"{table.name}:{fid}"

    def _delete(self, index: int) -> None:
        row, table = self.features.rows[index], self._remember(index)
        if (score := _score_of(row)) is not None:  # one that the user added is not offered again
            values = self.earlier[_id_of(row)].values
            self._rejected_rows.keep(score, self.features.centres[index], row.fid, values)
        table.delete(row.fid)

    def _remember(self, index: int) -> Table:
        row = self.features.rows[index]
        table = Table(self.file, row.table)
        first = EarlierRow(row, self.features.corners[index], table.shape(row.fid, table.crs), {})
        self.earlier.setdefault(_id_of(row), first).values = table.values(row.fid)
        return table

    def _shape(self, mark: Mark, table: Table) -> Any:
        earlier = self.earlier.get(mark.id or "")
        if earlier and _coincide(earlier.corners, mark.corners):
            return earlier.shape
        is_point = self.layer.job.geometry == "points"
        shape = shapely.Point(mark.corners.mean(0)) if is_point else shapely.Polygon(mark.corners)
        return shapely.orient_polygons(self.scene.to_layer(shape, table.crs))

    def _columns(self, mark: Mark) -> dict[str, Any]:
        """Those that follow from its class and place."""
        info, geometry, corners = self.scene.info, self.layer.job.geometry, mark.corners
        is_rotated = geometry == "rotated"
        boxes = RotatedBoxes.of_corners(corners) if is_rotated else Boxes.around(corners[None])
        kind = is_rotated, geometry == "points"
        found = Prediction(Objects.of(boxes), (mark.name,), info.source, self.scene.place, *kind)
        values = {key: column.tolist()[0] for key, column in found.columns().items()}
        del values["score"]
        areas = [area for area, own in self.scene.grounds.items() if holds(own, boxes.centres)[0]]
        return values | {"visit": info.visit, "date": info.date, "area": "; ".join(areas)}


def _id_of(row: Feature) -> str:
    return f"{row.table}:{row.fid}"


def _score_of(row: Feature) -> float | None:
    """A GIS lets anything be typed there."""
    return row.score if isinstance(row.score, int | float) and 0 <= row.score <= 1 else None


def _marks_of(features: Features) -> Iterator[Mark]:
    for row, corners in zip(features.rows, features.corners, strict=True):
        yield Mark(_id_of(row), row.name, corners, _score_of(row))


def _coincide(corners: np.ndarray, others: np.ndarray) -> bool:
    """In any order, since a layer stores each ring anticlockwise."""
    gaps = np.abs(corners[:, None] - others).max(2)
    return bool(max(gaps.min(0).max(), gaps.min(1).max()) < _SAME_PLACE)


def _validated(sent: Any, scale: np.ndarray) -> list[Mark]:
    try:
        marks = [
            Mark(m["id"], m["name"], np.array(m["corners"], float).reshape(4, 2), m["score"])
            for m in sent
        ]
        if len(marks) <= _MOST_MARKS and all(
            isinstance(mark.id, str | None)
            and isinstance(mark.name, str)
            and np.abs(mark.corners).max() < 1e8
            and (mark.score is None or 0 <= mark.score <= 1)
            for mark in marks
        ):
            return [mark._replace(corners=mark.corners / scale) for mark in marks]
    except (KeyError, TypeError, ValueError):
        pass
    raise UserError("These are not a plot's marks.")
