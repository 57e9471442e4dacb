"""Opening a layer: the record of its search, and the features that it now holds."""

import json
import sqlite3
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import shapely
from rasterio.crs import CRS

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, RotatedBoxes
from mmrs.geometry.ground import Footprints, holds
from mmrs.layer.earlier import read_metadata
from mmrs.layer.geopackage import Table
from mmrs.layer.order import PlotOrder
from mmrs.layer.peeking import check_tables, record_table
from mmrs.layer.scenes import SearchedScene
from mmrs.layer.schema import (
    AREAS_TABLE,
    DETECTIONS,
    FORMAT_VERSION,
    FOUND_TABLE,
    GROUNDS_TABLE,
    JOB_TABLE,
    ORDER_TABLE,
    ORIGIN,
    OUTLINES,
    SCENES_TABLE,
    SOURCE,
    VISIT,
    Job,
    SceneInfo,
    unpack_objects,
)
from mmrs.text import first_few


class Feature(NamedTuple):
    """A row of `detections`."""

    table: str
    fid: int
    name: str  # of its class
    score: float | None  # None for one that a person drew


@dataclass(frozen=True)
class Features:
    """Some rows of `detections` as they now are, with their shapes in one scene's pixels."""

    shapes: np.ndarray
    rows: list[Feature]

    @cached_property
    def corners(self) -> np.ndarray:
        """(N, 4, 2). A point's are all alike, and a freely drawn shape has its envelope's."""
        corners = Boxes(shapely.bounds(self.shapes)).corners
        is_box = shapely.get_num_coordinates(self.shapes) == 5
        corners[is_box] = shapely.get_coordinates(self.shapes[is_box]).reshape(-1, 5, 2)[:, :4]
        return corners

    @property
    def centres(self) -> np.ndarray:
        return self.corners.mean(1)

    @property
    def names(self) -> np.ndarray:
        return np.array([row.name for row in self.rows], object)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, mask: np.ndarray) -> "Features":
        return Features(self.shapes[mask], [self.rows[row] for row in np.flatnonzero(mask)])

    def within(self, ground: Any) -> "Features":
        return self[holds(ground, self.centres)]


class Layer:
    """The record of a search, read once. Features are read afresh from the connection given.

    Args:
        path: For messages, and to find the images from. `file` may be a copy.
        with_detections: False leaves the scenes' detections empty, which keeps memory flat.
    """

    def __init__(self, file: sqlite3.Connection, path: Path, with_detections: bool = True) -> None:
        self.path = path
        if not Table(file, record_table(file, JOB_TABLE)).fields:
            raise UserError(
                f"{path} does not say which ground was searched. It may be a copy that a GIS "
                "saved, or come from an earlier mmrs. Use the original, or run `mmrs predict` "
                "again."
            )
        try:
            self._version = _version_of(file)
            self.job = _read_job(self._version[0], path)
            self.scenes = _read_scenes(file, with_detections)
            # Detections that are centred off the searched ground, as in a gap between images.
            self.strays = _hand_to_owners(self.scenes) if with_detections else 0
            self.order = PlotOrder.read(file)
        except (KeyError, TypeError, ValueError, IndexError, shapely.GEOSException) as error:
            raise UserError(f"{path}: its record of the search is damaged ({error}).") from error
        self._first_cells = [scene.first_cell for scene in self.scenes]
        self._footprints: dict[str, Footprints] = {}

    def is_current(self, file: sqlite3.Connection) -> bool:
        """False once another prediction has taken the file's place."""
        job, has_order = _version_of(file)
        return job == self._version[0] and has_order >= self._version[1]

    @property
    def cell_count(self) -> int:
        return self.scenes[-1].first_cell + self.scenes[-1].cell_count

    def scene_of(self, cell: int) -> SearchedScene:
        return self.scenes[bisect_right(self._first_cells, cell) - 1]

    def plot(self, number: int) -> tuple[SearchedScene, Any]:
        """A random plot's scene, and its ground in that one's pixels."""
        assert self.order
        scene = self.scene_of(cell := self.order.cell_of(number))
        return scene, scene.ground_of(cell)

    def detection_tables(self, file: sqlite3.Connection) -> list[Table]:
        return [Table(file, DETECTIONS + suffix) for suffix in self.suffixes]

    def users_layers(self, file: sqlite3.Connection) -> list[str]:
        """The layers of features that someone added to the file."""
        names = {name for (name,) in file.execute("SELECT table_name FROM gpkg_geometry_columns")}
        ours = {name + suffix for name in (DETECTIONS, OUTLINES) for suffix in self.suffixes}
        return sorted(names - ours - set(check_tables(file)))

    def point_size(self, file: sqlite3.Connection) -> float | None:
        """The metres of the box that a point stands for, which the model learned."""
        if self.job.geometry != "points" or not Table(file, "gpkg_metadata").fields:
            return None
        query = "SELECT metadata FROM gpkg_metadata WHERE metadata LIKE '<GDALMultiDomain%'"
        items = (ElementTree.fromstring(text).iter("MDI") for (text,) in file.execute(query))
        origins = [item.text for part in items for item in part if item.get("key") == ORIGIN]
        return read_metadata(origins[-1]).get("point_size") if origins else None

    @cached_property
    def suffixes(self) -> list[str]:
        return list(dict.fromkeys(scene.info.suffix for scene in self.scenes))

    @cached_property
    def may_split_plots(self) -> bool:
        """Only ground that is not convex can leave a plot in several parts."""
        return any(s.ground.convex_hull.area - s.ground.area > 1e-3 for s in self.scenes)

    def area_outlines(self, file: sqlite3.Connection) -> tuple[CRS | None, dict[str, Any]]:
        """The job's areas, whole, and their CRS. Format 3 has only their searched parts."""
        has_them = Table(file, record_table(file, AREAS_TABLE)).fields
        rows = (
            file.execute(f"SELECT * FROM {record_table(file, AREAS_TABLE)}").fetchall()
            if has_them
            else []
        )
        crs = CRS.from_wkt(rows[0][1]) if rows and rows[0][1] else None
        return crs, {area: shapely.from_wkb(blob) for area, _, blob in rows}

    @cached_property
    def _mixes_maps_and_pictures(self) -> bool:
        return len({scene.place.is_on_earth for scene in self.scenes}) > 1

    def can_lie_on(self, table: Table, scene: SearchedScene) -> bool:
        """In a job of maps and pictures, a layer with a CRS is about the maps."""
        return not self._mixes_maps_and_pictures or (table.crs is not None) == (
            scene.place.is_on_earth
        )

    def scenes_near(self, shape: Any, table: Table) -> list[SearchedScene]:
        """Those that a shape of this layer may reach, whatever their acquisition."""
        if (key := str(table.crs)) not in self._footprints:
            crs = table.crs if any(scene.place.is_on_earth for scene in self.scenes) else None
            self._footprints[key] = Footprints([scene.place for scene in self.scenes], crs)
        near = {*self._footprints[key].tree.query(shape).tolist(), *self._pictures}
        return [self.scenes[i] for i in sorted(near) if self.can_lie_on(table, self.scenes[i])]

    @cached_property
    def _pictures(self) -> list[int]:
        return [i for i, scene in enumerate(self.scenes) if scene.place.transform is None]

    @cached_property
    def _by_source(self) -> dict[str, SearchedScene]:
        """A person may type a file's name without its folder, if no other file has that name."""
        by_name = defaultdict(list)
        for scene in self.scenes:
            by_name[PureWindowsPath(scene.info.source).name].append(scene)
        unique = {name: scenes[0] for name, scenes in by_name.items() if len(scenes) == 1}
        return unique | {scene.info.source: scene for scene in self.scenes}

    @cached_property
    def _visits(self) -> dict[str, int]:
        return {str(scene.info.visit): scene.info.visit for scene in self.scenes if scene.is_placed}

    def scene_named(self, source: object) -> SearchedScene | None:
        return self._by_source.get(str(source).strip())

    def stated_acquisition(self, source: object, visit: object) -> int | str | None:
        """The acquisition that a feature's `source` or `visit` names, if either does."""
        scene = self.scene_named(source)
        if scene and not scene.is_placed:
            return scene.acquisition
        # A GIS saves whole numbers as 1.0 where some are missing.
        stated = self._visits.get(str(visit).strip().removesuffix(".0"))
        return stated or (scene.acquisition if scene else None)

    def features_on(
        self, file: sqlite3.Connection, scene: SearchedScene, ground: Any, is_strict: bool = True
    ) -> Features:
        """The features of a scene's acquisition that are centred on some of its ground.

        One that names no acquisition is of the only one that shows its place. If several do, it is
        refused or, without `is_strict`, taken to be of each.
        """
        shapes, rows = [np.zeros(0, object)], list[Feature]()
        frame = shapely.segmentize(ground.envelope, ground.length / 16 + 1)
        for table in self.detection_tables(file):
            if ground.is_empty or not self.can_lie_on(table, scene):
                continue
            bounds = scene.to_layer(frame, table.crs).bounds
            on_map, values = table.rows(("class", "score", SOURCE, VISIT), bounds)
            acquisitions = {key: self.stated_acquisition(*key) for key in {v[3:] for v in values}}
            stated = [acquisitions[row[3:]] for row in values]
            near = Features(
                scene.to_pixels(on_map, table.crs),
                [Feature(table.name, row[0], str(row[1] or "").strip(), row[2]) for row in values],
            )
            is_inside = holds(ground, near.centres)
            is_unstated = np.array([each is None for each in stated], bool) & is_inside
            if is_strict and is_unstated.any():
                self._refuse_unclear(scene, table, on_map[is_unstated], near[is_unstated])
            is_ours = np.array([each == scene.acquisition for each in stated], bool) & is_inside
            kept = near[is_ours | is_unstated]
            shapes.append(kept.shapes)
            rows += kept.rows
        return Features(np.concatenate(shapes), rows)

    def _refuse_unclear(
        self, scene: SearchedScene, table: Table, on_map: np.ndarray, features: Features
    ) -> None:
        for rival in self.scenes_near(shapely.box(*shapely.total_bounds(on_map)), table):
            if rival.acquisition != scene.acquisition:
                centres = Features(rival.to_pixels(on_map, table.crs), features.rows).centres
                if unclear := features[holds(rival.ground, centres)].rows:
                    raise self.unclear(table, [row.fid for row in unclear], scene, rival)

    def unclear(
        self, table: Table, fids: list[int], one: SearchedScene, other: SearchedScene
    ) -> UserError:
        field = VISIT if one.is_placed else SOURCE
        choices = (
            f"{scene.info.source} (visit {scene.info.visit})"
            if one.is_placed
            else scene.info.source
            for scene in (one, other)
        )
        return UserError(
            f"{self.path}: in the layer '{table.name}', it is not clear which image these features "
            f"are for: fid {first_few([str(fid) for fid in fids], 10)}. Both "
            f"{' and '.join(choices)} show their place. In a GIS, fill in their field '{field}'."
        )


def _version_of(file: sqlite3.Connection) -> tuple[str, bool]:
    (job,) = file.execute(f"SELECT about FROM {record_table(file, JOB_TABLE)}").fetchone()
    return job, bool(Table(file, record_table(file, ORDER_TABLE)).fields)


def _read_job(text: str, path: Path) -> Job:
    fields = json.loads(text)
    if (version := fields.get("format_version", 3)) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade mmrs."
        )
    return Job(**fields)


def _read_scenes(file: sqlite3.Connection, with_detections: bool) -> list[SearchedScene]:
    grounds: dict[int, dict[str, Any]] = defaultdict(dict)
    for number, area, blob in file.execute(f"SELECT * FROM {record_table(file, GROUNDS_TABLE)}"):
        grounds[number][area] = shapely.from_wkb(blob)
    scenes: dict[int, SearchedScene] = {}
    cells = 0
    for number, text in file.execute(
        f"SELECT * FROM {record_table(file, SCENES_TABLE)}"
    ).fetchall():
        found = _read_found(file, number) if with_detections else (Objects.of(), Objects.of())
        info = SceneInfo(**json.loads(text))
        scenes[number] = SearchedScene(number, info, grounds[number], cells, *found)
        cells += scenes[number].cell_count
    return list(scenes.values())


def _read_found(file: sqlite3.Connection, scene: int) -> tuple[Objects, Objects]:
    detections, low_confidence = [], []
    for _, blob, *is_low in file.execute(
        f"SELECT * FROM {record_table(file, FOUND_TABLE)} WHERE scene = ?", [scene]
    ):
        found = unpack_objects(blob)
        # Format 3 has no such column, and negated their scores.
        if any(is_low) or (found.scores < 0).any():
            low_confidence.append(replace(found, scores=np.abs(found.scores)))
        else:
            detections.append(found)
    return Objects.concatenate(detections), Objects.concatenate(low_confidence)


def _hand_to_owners(listed: list[SearchedScene]) -> int:
    """Either of two neighbours may report an object, but its ground is the earlier one's.

    Returns:
        How many detections lie on no scene's ground.
    """
    scenes = {scene.number: scene for scene in listed}
    written = {number: scene.detections for number, scene in scenes.items()}
    for number, scene in scenes.items():
        parts = [written[number]]
        for other in scenes.keys() & set(scene.info.neighbours):
            theirs = written[other]
            corners = scene.place.from_image(theirs.boxes.corners, scenes[other].place)
            if theirs.boxes.is_rotated:
                parts.append(theirs.with_boxes(RotatedBoxes.of_corners(corners)))
            else:
                parts.append(theirs.with_boxes(Boxes.around(corners)))
        scene.detections, scene.low_confidence = (
            found[holds(scene.ground, found.boxes.centres)]
            for found in (Objects.concatenate(parts), scene.low_confidence)
        )
    return max(0, sum(map(len, written.values())) - sum(len(s.detections) for s in listed))
