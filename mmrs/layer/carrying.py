"""Predicting again onto a reviewed layer, so that its checks outlive the model.

The new file begins as a copy of the old one without what the model wrote, so its plots, styles and
any layers of the user's stay as they are. The checked objects then replace the new detections on
their ground.
"""

import json
import shutil
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from mmrs.errors import UserError
from mmrs.files import file_state
from mmrs.geometry import Boxes
from mmrs.geometry.ground import holds
from mmrs.layer.checks import Check, by_scene, checked_features, is_on_screen, read_checks
from mmrs.layer.edits import unchecked_edits
from mmrs.layer.geopackage import Table, check_not_being_edited, transaction
from mmrs.layer.order import PlotOrder
from mmrs.layer.peeking import check_tables, record_table
from mmrs.layer.reading import Feature, Features, Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.layer.schema import (
    CHECK_COLUMNS,
    CHECKED,
    CLASSES,
    DETECTION_COLUMNS,
    DETECTIONS,
    GROUNDS_TABLE,
    JOB_TABLE,
    NUMBER,
    ORDER_TABLE,
    OUTLINE_COLUMNS,
    OUTLINES,
    REJECTED_TABLE,
    SCENES_TABLE,
    SCREEN,
    SCREENED_COLUMNS,
    SEARCH_TABLES,
    SOURCE,
    VISIT,
    Job,
    SceneInfo,
    classes_in,
    classes_text,
    is_ticked,
)
from mmrs.text import counted, first_few

# Of a scene's searched ground. Nodata is found on a grid that follows the model's tiles, so two
# models trace a collar a little differently.
_COLLAR_SHARE = 0.02
# Random plots that are too few to have shown an interval, so a new order cannot be a second try.
_FEW_PLOTS = 20

Successors = Mapping[SearchedScene, SearchedScene]  # each old scene's new one


class ReviewedLayer:
    """The layer that a new prediction is about to replace."""

    def __init__(self, path: Path, may_drop_edits: bool) -> None:
        check_not_being_edited(path)
        self.path, self.may_drop_edits, self._state = path, may_drop_edits, file_state(path)
        with transaction(path) as file:
            self.layer = Layer(file, path)
            self.checks, self.drawn = read_checks(self.layer, file)
            self.objects = {
                scene: checked_features(self.layer, file, scene, checks)
                for scene, checks in by_scene(self.checks).items()
            }
            self.edits = unchecked_edits(self.layer, file, self.checks)
            self.named_classes = [
                classes_in(Table(file, table).values(fid).get(CLASSES))
                for table, fid in {check.row for check in self.checks if check.classes is None}
            ]

    def refuse_losses(self, job: Job, scenes: Sequence[SceneInfo]) -> None:
        """Raise an error if this job cannot keep the checks. It needs no search to tell."""
        if self.checks:
            self._refuse_other_classes(job)
        successors = self._match(scenes)
        if lost := [check for check in self.checks if check.scene not in successors]:
            names = list(dict.fromkeys(check.scene.info.source for check in lost))
            cause = f"this job lacks {first_few(names, 5)}, or has another image in its place"
            raise self._refusal(cause, lost)
        if self.edits and not self.may_drop_edits:
            raise UserError(
                f"{self.path} has edits outside checked ground, which would be lost: {self.edits}. "
                "Tick their ground, or choose another name. With --overwrite only those edits are "
                "dropped, and the checks are kept."
            )

    def _refuse_other_classes(self, job: Job) -> None:
        old = self.layer.job
        if job.geometry != old.geometry:
            kinds = f"its objects are {old.geometry}, and this model's are {job.geometry}"
            raise self._refusal(kinds, self.checks)
        seen = {row.name for features in self.objects.values() for row in features.rows} - {""}
        named = frozenset.intersection(*self.named_classes) if self.named_classes else frozenset()
        if added := [name for name in job.classes if name not in {*old.classes, *seen, *named}]:
            cause = (
                f"nobody checked it for {_listed(added)}. To keep the checks, predict only "
                f"{_listed(old.classes)}, with --classes or --rename"
            )
            raise self._refusal(cause, self.checks)
        if dropped := [name for name in old.classes if name in seen and name not in job.classes]:
            cause = f"they hold {_listed(dropped)}, which this job does not look for"
            raise self._refusal(cause, self.checks)

    def _refusal(self, cause: str, lost: Sequence[Check]) -> UserError:
        plots = counted(len({check.row for check in lost}), "checked plot")
        objects = sum(
            int(holds(shapely.union_all([c.ground for c in checks]), self.objects[s].centres).sum())
            for s, checks in by_scene(lost).items()
        )
        return UserError(
            f"{self.path} is not replaced, since {plots} with {counted(objects, 'object')} would "
            f"be lost: {cause}. Otherwise, choose another name for the new layer."
        )

    def _match(self, scenes: Sequence[SceneInfo]) -> dict[SearchedScene, int]:
        """The place among `scenes` of each old scene that is there: one image, on one grid."""
        by_grid: dict[tuple, list[int]] = {}
        for index, info in enumerate(scenes):
            by_grid.setdefault(_grid(info), []).append(index)
        matched: dict[SearchedScene, int] = {}
        taken = set()
        # Those that kept their names choose first, since two files may have the same pixels.
        for needs_its_name in (True, False):
            for scene in (scene for scene in self.layer.scenes if scene not in matched):
                for index in by_grid.get(_grid(scene.info), []):
                    has_its_name = _file_name(scene.info) == _file_name(scenes[index])
                    is_free = index not in taken and (has_its_name or not needs_its_name)
                    if is_free and self._is_same_image(scene.info, scenes[index]):
                        matched[scene] = index
                        taken.add(index)
                        break
        return matched

    def _is_same_image(self, old: SceneInfo, new: SceneInfo) -> bool:
        if old.digest and old.digest == new.digest:
            return True
        # A dated file may have been compressed again, and a damaged one mended.
        may_differ = not old.digest or old.date or old.source in self.layer.job.left_out
        return bool(may_differ) and (_file_name(old), old.date) == (_file_name(new), new.date)

    def begin_copy(self, temporary: Path) -> None:
        """Copy the file, without the detections, the record and the outlines that nobody used."""
        shutil.copyfile(self.path, temporary)
        with transaction(temporary, writes=True) as file:
            for table in self.layer.detection_tables(file):
                table.drop()
            for name in [record_table(file, name) for name in (*SEARCH_TABLES, ORDER_TABLE)]:
                file.execute(f"DROP TABLE IF EXISTS {name}")
            file.execute(f"DROP TABLE IF EXISTS {REJECTED_TABLE}")
            for table in (Table(file, name) for name in check_tables(file)):
                for fid, *_ in table.rows(())[1]:
                    values = table.values(fid)
                    if table.name.startswith(OUTLINES) and values.get(VISIT) is not None:
                        _delete_if_unused(table, fid, [*OUTLINE_COLUMNS, "reviewed"])

    def finish_copy(self, temporary: Path) -> list[str]:
        """Bring the checks into the new prediction, and return what the user should know."""
        with transaction(self.path) as old_file, transaction(temporary, writes=True) as file:
            new = Layer(file, self.path, with_detections=False)
            infos = [scene.info for scene in new.scenes]
            self.refuse_losses(new.job, infos)
            successors = {old: new.scenes[index] for old, index in self._match(infos).items()}
            why_new_order = self._why_new_order(new, successors)
            if why_new_order:
                self._refuse_lost_ground(successors)
            elif self.layer.order:
                self._keep_order(file, self.layer.order, successors)
            job = replace(new.job, revision=self.layer.job.revision + 1)
            file.execute(f"UPDATE {JOB_TABLE} SET about = ?", [json.dumps(asdict(job))])
            self._restate_polygons(file, new, successors, withdraws_plots=bool(why_new_order))
            self._carry_objects(old_file, file, Layer(file, self.path, False), successors)
        check_not_being_edited(self.path)
        if file_state(self.path) != self._state:
            raise UserError(f"{self.path} was edited while it was being replaced: try again.")
        return self._remarks(why_new_order)

    def _why_new_order(self, new: Layer, successors: Successors) -> str | None:
        """A plot's chance stays valid under any model that did not learn it, on the same ground."""
        if len(successors) != len(self.layer.scenes) or len(successors) != len(new.scenes):
            return "the images are not the same ones"
        numbered = sum(check.number is not None for check in self.checks)
        if new.job.has_model and not self.layer.job.has_model and numbered < _FEW_PLOTS:
            return "a model's detections choose better ones"
        has_areas = any([*self.layer.job.areas, *new.job.areas])
        for old, scene in successors.items():
            change = old.ground.symmetric_difference(scene.ground).area
            if change >= max(0 if has_areas else _COLLAR_SHARE * old.ground.area, 1):
                return "the searched ground has changed"
        for check in (check for check in self.checks if check.number is not None):
            before = check.scene.info.trained
            learned = [each for each in successors[check.scene].info.trained if each not in before]
            if Boxes(check.ground.bounds).overlap(Boxes.from_xywh(learned)).any():
                return "the model was trained on them, and they would flatter it"
        return None

    def _refuse_lost_ground(self, successors: Successors) -> None:
        lost = []
        for check in self.checks:
            searched = self._searched_in(check.scene, successors)
            objects = self.objects[check.scene].within(check.ground)
            has_half = check.ground.intersection(searched).area > check.ground.area / 2
            if not (has_half and holds(searched, objects.centres).all()):
                lost.append(check)
        if lost:
            raise self._refusal("this job did not search their ground", lost)

    def _searched_in(self, old: SearchedScene, successors: Successors) -> Any:
        """The new job's ground in an old scene's pixels. A neighbour may now own part of it."""
        scene = successors[old]
        others = [each for each in successors.values() if each.number in scene.info.neighbours]
        parts = (each.to_layer(each.ground, scene.place.crs) for each in others)
        return shapely.union_all([scene.ground, *(scene.to_pixels(p, None) for p in parts)])

    def _keep_order(
        self, file: sqlite3.Connection, order: PlotOrder, successors: Successors
    ) -> None:
        """Keep each scene's grid, whatever size the new model takes objects to be."""
        olds = sorted(successors, key=lambda old: successors[old].number)
        for old in olds:
            number, info = successors[old].number, successors[old].info
            text = json.dumps(asdict(replace(info, object=old.info.object, across=old.info.across)))
            file.execute(f"UPDATE {SCENES_TABLE} SET about = ? WHERE scene = ?", [text, number])
            if "" in old.grounds and "" in successors[old].grounds:
                query = f"UPDATE {GROUNDS_TABLE} SET ground = ? WHERE scene = ?"
                file.execute(query, [old.ground.wkb, number])
        cells = np.concatenate([old.first_cell + np.arange(old.cell_count) for old in olds])
        order.renumbered(cells).write(file)

    def _restate_polygons(
        self, file: sqlite3.Connection, new: Layer, successors: Successors, withdraws_plots: bool
    ) -> None:
        """Give each polygon the new job's name for its acquisition, and the new classes."""
        scenes_of: dict[tuple[str, int], list[SearchedScene]] = {}
        for number, rows in self.drawn.items():
            scenes_of |= {row: [self.layer.plot(number)[0]] for row in rows}
        for check in (check for check in self.checks if check.number is None):
            scenes_of.setdefault(check.row, []).append(check.scene)
        full = {check.row for check in self.checks if check.classes is None}
        ticked = {check.row for check in self.checks}
        for row, olds in scenes_of.items():
            table, fid = Table(file, row[0]).with_columns(CHECK_COLUMNS), row[1]
            if withdraws_plots and _delete_if_unused(table, fid, SCREENED_COLUMNS):
                continue
            scenes = [successors[old] for old in olds if old in successors]
            if len({scene.acquisition for scene in scenes}) > 1:
                cause = "one polygon covers images that this job takes for different visits"
                raise self._refusal(cause, [check for check in self.checks if check.row == row])
            values: dict[str, Any] = {}
            if withdraws_plots and is_on_screen(row):
                # Screens run far ahead, and the new order's numbers begin after the highest.
                values |= {NUMBER: None, SCREEN: None}
            if scenes:
                values[VISIT] = scenes[0].info.visit
                values[SOURCE] = scenes[0].info.source if len(scenes) == 1 else None
            if row in full or row not in ticked:
                named = classes_in(table.values(fid)[CLASSES]) if row in full else frozenset()
                names = [*new.job.classes, *(self.layer.job.classes if row in full else [])]
                values[CLASSES] = classes_text(dict.fromkeys([*names, *sorted(named)]))
            table.update(fid, values)

    def _carry_objects(
        self, old_file: sqlite3.Connection, file: sqlite3.Connection, new: Layer, olds: Successors
    ) -> None:
        successors = {old: new.scene_named(scene.info.source) for old, scene in olds.items()}
        columns = _user_columns(self.layer, old_file)
        for table in new.detection_tables(file):
            table.with_columns(columns)
        for scene, checks in by_scene(read_checks(new, file).ticked).items():
            for row in checked_features(new, file, scene, checks).rows:
                Table(file, row.table).delete(row.fid)
        kept = {row[:2] for features in self.objects.values() for row in features.rows}
        if columns:
            self._carry_user_values(old_file, file, new, successors, list(columns), kept)
        for old, features in self.objects.items():
            scene = new.scene_named(olds[old].info.source) or olds[old]
            table = Table(file, DETECTIONS + scene.info.suffix)
            sources = {name: Table(old_file, name) for name in {row.table for row in features.rows}}
            for row, centre in zip(features.rows, features.centres, strict=True):
                source = sources[row.table]
                values = source.values(row.fid) | {"date": scene.info.date, VISIT: scene.info.visit}
                # Pixel columns are of the image that reported the object, which may be a neighbour.
                reporter = successors.get(self.layer.scene_named(values.get(SOURCE)) or old)
                values[SOURCE] = (reporter or scene).info.source
                areas = [area for area, g in scene.grounds.items() if holds(g, centre[None])[0]]
                table.insert(source.shape(row.fid, table.crs), values | {"area": "; ".join(areas)})

    def _carry_user_values(
        self,
        old_file: sqlite3.Connection,
        file: sqlite3.Connection,
        new: Layer,
        successors: Mapping[SearchedScene, SearchedScene | None],
        columns: list[str],
        kept: set[tuple[str, int]],
    ) -> None:
        """Outside checked ground, a value goes to the new detection of the same object."""
        waiting = {
            (table.name, fid): dict(zip(columns, values, strict=True))
            for table in self.layer.detection_tables(old_file)
            for fid, *values in table.rows(columns)[1]
            if any(value is not None for value in values) and (table.name, fid) not in kept
        }
        tables = {table.name: table for table in new.detection_tables(file)}
        for old, scene in successors.items():
            if scene and waiting:
                before = self.layer.features_on(old_file, old, old.ground, is_strict=False)
                now = new.features_on(file, scene, scene.ground)
                for row, successor in _same_objects(before, now, min(old.info.object) / 2):
                    if values := waiting.pop(row[:2], None):
                        tables[successor.table].update(successor.fid, values)
        if waiting and not self.may_drop_edits:
            raise UserError(
                f"{self.path} has values in {_listed(columns)} on "
                f"{counted(len(waiting), 'unchecked detection')} that this model does not find, "
                "and they would be lost. With --overwrite only those are dropped, and the checks "
                "are kept."
            )

    def _remarks(self, why_new_order: str | None) -> list[str]:
        if not self.checks:
            return []
        plots = counted(len({check.row for check in self.checks}), "checked plot")
        objects = counted(sum(map(len, self.objects.values())), "object")
        remarks = [f"Kept {plots}, whose {objects} stand in place of the detections there."]
        if why_new_order and any(check.number for check in self.checks):
            remarks.append(
                f"They count as known ground, and the rest needs new random plots, since "
                f"{why_new_order}."
            )
        if self.edits:
            remarks.append(f"Dropped the edits outside checked ground: {self.edits}.")
        return remarks


def _listed(names: Iterable[str]) -> str:
    return first_few([repr(name) for name in names], 10)


def _grid(info: SceneInfo) -> tuple:
    return (*info.size, *(info.transform or ()))


def _file_name(info: SceneInfo) -> str:
    return PureWindowsPath(info.source).name


def _delete_if_unused(table: Table, fid: int, our_columns: Iterable[str]) -> bool:
    """Delete a polygon that we added, unless it is ticked or has a value of the user's."""
    values = table.values(fid)
    is_used = any(values[name] is not None for name in values.keys() - set(our_columns))
    if is_used or is_ticked(values[CHECKED]):
        return False
    table.delete(fid)
    return True


def _user_columns(layer: Layer, file: sqlite3.Connection) -> dict[str, str]:
    """The columns that the user added to `detections`, with their types."""
    tables = layer.detection_tables(file)
    return {n: kind for t in tables for n, kind in t.types.items() if n not in DETECTION_COLUMNS}


def _same_objects(before: Features, now: Features, reach: float) -> list[tuple[Feature, Feature]]:
    """Pairs of one class whose centres are within reach. No new feature is in two."""
    classes = np.unique([*before.names, *now.names], return_inverse=True)[1] * 2 * reach
    old, new = (
        np.column_stack([features.centres, labels])
        for features, labels in ((before, classes[: len(before)]), (now, classes[len(before) :]))
    )
    gaps, nearest = KDTree(new).query(old, distance_upper_bound=reach)
    closest = {nearest[row]: row for row in np.argsort(-gaps) if np.isfinite(gaps[row])}
    return [(before.rows[row], now.rows[successor]) for successor, row in closest.items()]
