"""The scenes behind a layer: their searched ground, cut into plots, and what lies on it."""

import json
import sqlite3
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import CRS, Affine

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Georeference, Objects, RotatedBoxes
from mmrs.inference.outputs.frame import unpack_objects
from mmrs.inference.outputs.vector import DETECTIONS
from mmrs.review import sampling
from mmrs.review.geopackage import Table

# A centre on a plot's edge is moved into one plot, by more than a change of CRS could move it.
_OFF_THE_EDGE = (0.011, 0.017)  # px


class Present(NamedTuple):
    """Objects that a layer holds now, in one scene's pixels."""

    corners: np.ndarray  # (N, 4, 2); a point's are all alike
    rows: list[tuple[str, int, str, float | None]]  # each one's layer, id, class and score

    @property
    def centres(self) -> np.ndarray:
        return self.corners.mean(1)

    @property
    def names(self) -> np.ndarray:
        return np.array([row[2] for row in self.rows], object)

    def within(self, ground: Any) -> "Present":
        kept = np.flatnonzero(holds(ground, self.centres))
        return Present(self.corners[kept], [self.rows[row] for row in kept])


def holds(ground: Any, centres: np.ndarray) -> np.ndarray:
    shapely.prepare(ground)
    return shapely.intersects_xy(ground, *(centres + _OFF_THE_EDGE).T)


@dataclass(eq=False)
class Searched:
    """One scene of a job. Its plots are numbered from `first_cell`, row by row."""

    about: dict[str, Any]
    grounds: dict[str, Any]  # by area
    found: Objects  # as written, with its neighbours' on its ground; faint ones are `ignored`
    first_cell: int
    is_only_picture: bool  # of those with no place, which all lie on one another in a layer

    @cached_property
    def place(self) -> Georeference:
        (width, height), grid, crs = (self.about[key] for key in ("size", "transform", "crs"))
        return Georeference(width, height, grid and Affine(*grid), crs and CRS.from_wkt(crs))

    @cached_property
    def ground(self) -> Any:
        return shapely.union_all(list(self.grounds.values()))

    @cached_property
    def edges(self) -> list[np.ndarray]:
        return list(map(sampling.edges, self.about["size"], self.about["object"]))

    @property
    def cell_count(self) -> int:
        return (len(self.edges[0]) - 1) * (len(self.edges[1]) - 1)

    def cell_of(self, centres: np.ndarray) -> np.ndarray:
        column, row = (
            np.searchsorted(edges[1:-1], own)
            for edges, own in zip(self.edges, (centres + _OFF_THE_EDGE).T, strict=True)
        )
        return self.first_cell + row * (len(self.edges[0]) - 1) + column

    @cached_property
    def _by_cell(self) -> tuple[np.ndarray, np.ndarray]:
        cells = self.cell_of(self.found.boxes.centres)
        return np.sort(cells), np.argsort(cells, kind="stable")

    def found_in(self, cell: int) -> Objects:
        cells, rows = self._by_cell
        return self.found[rows[slice(*np.searchsorted(cells, [cell, cell + 1]))]]

    def boxes_of(self, cells: Any) -> Any:
        (xs, ys), (row, column) = (
            self.edges,
            divmod(cells - self.first_cell, len(self.edges[0]) - 1),
        )
        return shapely.box(xs[column], ys[row], xs[column + 1], ys[row + 1])

    def cells_under(self, ground: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells that have some of this ground, and its area in each, in objects."""
        if not ground.area:
            return np.zeros(0, int), np.zeros(0)
        stride, ends = (
            len(self.edges[0]) - 1,
            self.cell_of(np.reshape(ground.bounds, (2, 2)) - [[1], [0]]),
        )
        (top, bottom), (left, right) = divmod(ends - self.first_cell, stride)
        rows, columns = np.mgrid[top : bottom + 1, left : right + 1].reshape(2, -1)
        cells = self.first_cell + rows * stride + columns
        boxes = self.boxes_of(cells)
        shapely.prepare(ground)
        areas = shapely.area(boxes) * shapely.intersects(ground, boxes)
        is_cut = (areas > 0) & ~shapely.contains(ground, boxes)
        areas[is_cut] = shapely.area(shapely.intersection(ground, boxes[is_cut]))
        return cells[areas >= 1], areas[areas >= 1] / np.prod(self.about["object"])

    def from_layer(self, shapes: Any, own: "Searched") -> Any:
        """Return shapes of the layer that holds `own`, in this scene's pixels."""
        if self.place.transform is None:
            return shapely.transform(shapes, self.place.to_layer)
        return shapely.transform(shapes, lambda xy: self.place.to_pixels(xy, own.place.crs))

    def shows(self, source: str | None, visit: int | None) -> bool:
        """Whether a feature on its ground is of this scene's visit. A new one may not say."""
        if self.place.transform is None:
            return source == self.about["source"] or (not source and self.is_only_picture)
        return visit in (None, self.about["visit"])

    def present(self, file: sqlite3.Connection, ground: Any, layers: list["Searched"]) -> Present:
        """Return the objects that are centred on some ground. `layers` has a scene of each."""
        corners, kept = [np.zeros((0, 4, 2))], []
        ring = shapely.get_coordinates(shapely.segmentize(ground.envelope, ground.length / 16 + 1))
        for own in layers if len(ring) else ():
            if own.about["suffix"] != self.about["suffix"] and not (
                own.place.is_on_earth and self.place.is_on_earth
            ):
                continue
            points = (
                self.place.to_map(ring, own.place.crs)
                if self.place.crs
                else self.place.to_layer(ring)
            )
            table = Table(file, DETECTIONS + own.about["suffix"])
            shapes, rows = table.rows(
                ("class", "score", "source", "visit"), [*points.min(0), *points.max(0)]
            )
            is_own = np.array([self.shows(*row[3:]) for row in rows], bool)
            corners.append(_corners(self.from_layer(shapes[is_own], own)))
            kept += [
                (table.name, row[0], str(row[1] or "").strip(), row[2])
                for row, ours in zip(rows, is_own, strict=True)
                if ours
            ]
        return Present(np.concatenate(corners), kept).within(ground)


def _corners(shapes: np.ndarray) -> np.ndarray:
    """A shape that a GIS drew freely stands for its envelope."""
    corners = Boxes(shapely.bounds(shapes)).corners
    is_box = shapely.get_num_coordinates(shapes) == 5
    corners[is_box] = shapely.get_coordinates(shapes[is_box]).reshape(-1, 5, 2)[:, :4]
    return corners


def read_frame(file: sqlite3.Connection, path: Path) -> tuple[dict[str, Any], list[Searched]]:
    """Return what `mmrs predict` said of its job, and the job's scenes."""
    if not Table(file, "mmrs_job").fields:
        raise UserError(
            f"{path} does not say which ground was searched, as a copy saved by a GIS or a layer "
            "from an earlier mmrs does not. Write it again with `mmrs predict`."
        )
    try:
        job = json.loads(file.execute("SELECT about FROM mmrs_job").fetchone()[0])
        abouts = {n: json.loads(text) for n, text in file.execute("SELECT * FROM mmrs_scenes")}
        pictures = sum(not about["transform"] for about in abouts.values())
        grounds: dict[int, dict[str, Any]] = {number: {} for number in abouts}
        for number, area, blob in file.execute("SELECT * FROM mmrs_grounds"):
            grounds[number][area] = shapely.from_wkb(blob)
        scenes, cells = {}, 0
        for number, about in abouts.items():
            blobs = file.execute("SELECT objects FROM mmrs_found WHERE scene = ?", [number])
            found = Objects.concatenate([unpack_objects(blob) for (blob,) in blobs])
            scenes[number] = Searched(about, grounds[number], found, cells, pictures == 1)
            cells += scenes[number].cell_count
        _hand_to_owners(scenes)
    except (KeyError, TypeError, ValueError, shapely.GEOSException) as error:
        raise UserError(f"{path}: its record of the search is damaged ({error}).") from error
    return job, list(scenes.values())


def _hand_to_owners(scenes: dict[int, Searched]) -> None:
    """Either of two neighbours may report an object, but its ground is the earlier one's."""
    written = {number: scene.found for number, scene in scenes.items()}
    for number, scene in scenes.items():
        parts = [written[number]]
        for other in (other for other in scene.about["neighbours"] if other in scenes):
            theirs = written[other][~written[other].ignored]
            corners = scene.place.from_image(theirs.boxes.corners, scenes[other].place)
            boxes = (
                RotatedBoxes.of_corners(corners)
                if theirs.boxes.is_rotated
                else Boxes.around(corners)
            )
            parts.append(theirs.with_boxes(boxes))
        found = Objects.concatenate(parts)
        scene.found = found[holds(scene.ground, found.boxes.centres)]
