"""The second half of a job: from its journal to detections and counts, a part at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets.problems import quoted
from mmrs.geometry import Boxes, CoordinateError, Georeference, Objects
from mmrs.geometry.selection import one_class_each
from mmrs.imagery import open_scene
from mmrs.imagery.description import Pair
from mmrs.imagery.visits import OFF_THE_MAP, Visits
from mmrs.inference.detector import Detector
from mmrs.inference.job.journal import Journal, TilePlan
from mmrs.inference.job.mosaics import SheetGrounds, unread_sheets
from mmrs.inference.job.previews import draw_previews
from mmrs.inference.job.record import describe_scene, nearest_to_tile, typical_object
from mmrs.inference.job.searching import Input, explain
from mmrs.inference.outputs.counts import Tally
from mmrs.inference.outputs.features import Outline
from mmrs.inference.prediction import Prediction
from mmrs.layer.writing import SearchWriter
from mmrs.text import first_few

_MOST_DRAWN = 100_000
_HOLES_NAMED = 5
_LARGE_JOB = 2**25  # pixels


class _FileCounts(NamedTuple):
    """What is kept of a file's detections, which may be too many to hold."""

    by_class: np.ndarray
    by_area: np.ndarray  # (areas, classes)

    def add(self, found: Objects, area: Any) -> None:
        everywhere = np.arange(len(found)), np.zeros(len(found), int)
        rows, areas = area.holding(found) if area else everywhere
        np.add.at(self.by_area, (areas, found.labels[rows]), 1)
        np.add.at(self.by_class, found.labels, 1)


class _SearchedFile(NamedTuple):
    """One file's part of a scene's results, in the file's own pixels."""

    number: int  # among the job's files
    corner: np.ndarray  # of the file, in the scene's pixels
    parts: Iterable[Objects]
    seen: Any  # the ground that was searched, or None if the job needs no ground
    owned: Any  # that, less what an earlier neighbour covers


class JobResults:
    """`predictions` fills the other attributes as it is read."""

    def __init__(
        self,
        detector: Detector,
        files: Sequence[Input],
        scenes: Sequence[Input],
        plans: dict[int, TilePlan],
        visits: Visits,
        journal: Journal,
        measures: bool,
        record: SearchWriter | None = None,
    ) -> None:
        """`plans` holds the scenes that were searched. With `measures`, so is their ground."""
        self.detector, self.files, self.scenes, self.plans = detector, files, scenes, plans
        self.visits, self.journal, self.record = visits, journal, record
        self.failures: dict[str, str] = {}
        # The number of its scene, for each file that was read.
        self.scene_of = dict(sorted((i, n) for n in plans for i in self._files_read(n)))
        self.counted = {index for index in self.scene_of if visits.numbers[index] != OFF_THE_MAP}
        self.has_repeats = len({visits.numbers[index] for index in self.counted}) > 1
        self._has_visits = self.has_repeats or len(self.counted) < len(self.scene_of)
        self.has_total = not self.has_repeats and self.counted.isdisjoint(visits.overlapping)
        self.measures = measures or self._has_visits or not self.has_total
        self.detections, self.totals = 0, np.zeros(len(detector.classes), np.int64)
        self.tallies: list[Tally] = []
        self.outlines: list[Outline] = []
        self.pictures: list[np.ndarray] = []
        self._suffixes: dict[str | None, str] = {}
        places = [file.footprint.place for file in files]
        is_large = sum(place.width * place.height for place in places) > _LARGE_JOB
        self._last_to_merge = max(plans, default=None) if is_large else None
        self._view = cache(self._make_view)
        self._sheets = cache(self._make_sheets)
        # Files come scene by scene, so these are worked out once for a whole mosaic.
        self._empty_prediction = lru_cache(1)(self._make_empty_prediction)
        self._object_sides = lru_cache(1)(self._measure_typical_object)

    def _files_read(self, number: int) -> list[int]:
        """A scene's files, but for those that failed whole. Any damage goes into `failures`."""
        scene, holes = self.scenes[number], self.journal.holes(self.scenes[number].key)
        by_sheet, mosaic = defaultdict(list), scene.mosaic
        for hole in holes:
            sheet, corner = (hole[4], mosaic.boxes[hole[4], :2]) if mosaic else (0, [0, 0])
            by_sheet[sheet].append((hole[:4] - np.tile(corner, 2)).tolist())
        unread = unread_sheets(mosaic, holes) if mosaic else set()
        for sheet, boxes in sorted(by_sheet.items()):
            file = self.files[scene.files[sheet]]
            self.failures[file.name] = _describe_damage(file, None if sheet in unread else boxes)
        return [index for sheet, index in enumerate(scene.files) if sheet not in unread]

    def predictions(self) -> Iterator[Prediction]:
        self.journal.forget_merged()
        for number in self.plans:
            try:
                yield from self._of_scene(number)
            except CoordinateError as error:
                for name in (self.files[index].name for index in self.scenes[number].files):
                    self.failures[name] = explain(name, error)
        if aoi := self.detector.aoi:
            order = {name: number for number, name in enumerate(aoi.names)}
            for name in order.keys() - {each.area for each in self.tallies}:
                self.tallies.append(Tally(name, "", "", None, np.zeros_like(self.totals), 0.0))
            self.tallies.sort(key=lambda each: (order[each.area], each.visit))
        else:
            self.tallies.sort(key=lambda each: each.visit or 0)

    def remarks(self) -> Iterator[str]:
        """Yield what a reader of the counts must know."""
        card, aoi = self.detector.card, self.detector.aoi
        if doubted := [n for n in card.undercounted if n in self.detector.class_map.new_of]:
            yield (
                f"Counts of {', '.join(map(quoted, doubted))} may be low: the labels that set the "
                "model's threshold seemed incomplete."
            )
        yield from aoi.notes if aoi else ()
        searched = (
            self.files[index].footprint.acquired_at
            for index in self.counted
            if len(self.plans[self.scene_of[index]].tiles)
        )
        days = sorted({str(taken)[:10] for taken in searched if taken and taken.is_sure})
        if photos := len(self.visits.overlapping):
            yield (
                f"By their positions, {photos:,} images may overlap, so they are not added up. "
                "For a total, make an orthomosaic of them: with OpenDroneMap for drone photos, or "
                "with gdalwarp for satellite scenes."
            )
        if self.has_repeats:
            yield "Some ground is shown more than once, so the visits are not added up."
        elif self.has_total and len(days) > 1:
            yield f"The total adds up scenes of {len(days):,} dates, from {days[0]} to {days[-1]}."
        if others := len(self.scene_of) - len(self.counted):
            yield f"Pictures with no CRS, which are not added to the maps: {others:,}."

    def _of_scene(self, number: int) -> Iterator[Prediction]:
        scene, plan, aoi = self.scenes[number], self.plans[number], self.detector.aoi
        best, by_class = Objects.of(), np.zeros_like(self.totals)
        for file in self._files_of(number):
            image = self.files[file.number]
            area = aoi.in_pixels(image.footprint.place, image.name) if aoi else None
            by_area = np.zeros((len(area.polygons) if area else 1, len(by_class)), np.int64)
            counts = _FileCounts(np.zeros_like(by_class), by_area)
            for part in self._predictions_of(file, area):
                yield part
                self.detections += len(part)
                if self.record:
                    self.record.add_objects(file.number, part.objects)
                found = part.objects
                if self.detector.for_scoring:
                    found = found[one_class_each(found)]
                counts.add(found, area)
                if scene.is_shown and len(found):
                    best = Objects.concatenate([best, found.moved(*file.corner)])
                    best = best.best_first()[:_MOST_DRAWN] if len(best) > _MOST_DRAWN else best
            self._finish_file(file, area, counts)
            by_class += counts.by_class
        if self.record:
            self._record_low_confidence(self.record, number)
        if scene.is_shown and len(plan.tiles):
            tiles, is_alone = self.journal.tiles(scene.key), len(self.scenes) == 1
            self.pictures += draw_previews(
                self.detector, scene, plan, tiles, best.best_first(), by_class, is_alone
            )

    def _files_of(self, number: int) -> Iterator[_SearchedFile]:
        scene, seen, owned = self.scenes[number], None, None
        is_on_earth = scene.footprint.place.is_on_earth
        if self.record or self.detector.aoi or (self.measures and is_on_earth):
            seen = self._seen(number)
            owned = self._owned(number, seen)
        if not (mosaic := scene.mosaic):
            yield _SearchedFile(scene.files[0], np.zeros(2), self._parts(number), seen, owned)
            return
        sheets, keys = self._sheets(number), [self.files[index].key for index in scene.files]
        self.journal.add_merged(
            (keys[sheet], found)
            for part in self._parts(number)
            for sheet, found in sheets.split(part)
        )
        seen_in = [None] * len(keys) if seen is None else sheets.shared_out(seen)
        owned_in = seen_in if owned is seen else sheets.shared_out(owned)
        for sheet, index in enumerate(scene.files):
            if index in self.scene_of:
                # A file with nothing in it still has its place in a results file.
                parts = self.journal.merged(keys[sheet])
                parts = chain([next(parts, Objects.of())], parts)
                corner = mosaic.boxes[sheet, :2]
                yield _SearchedFile(index, corner, parts, seen_in[sheet], owned_in[sheet])

    def _predictions_of(self, file: _SearchedFile, area: Any) -> Iterator[Prediction]:
        image, extras = self.files[file.number], {}
        if self._has_visits or self.visits.neighbours or not self.has_total:
            date = str(image.footprint.acquired_at or "")
            extras = {"date": date, "visit": self.visits.numbers[file.number]}
        empty = self._empty_prediction(self.scene_of[file.number])
        empty = replace(empty, source=image.name, georeference=image.footprint.place, extras=extras)
        for merged in file.parts:
            part = replace(empty, objects=merged).within(area)
            part.sizes_in_metres  # noqa: B018  (so that a CRS that does not fit fails only this image)
            yield part

    def _make_empty_prediction(self, number: int) -> Prediction:
        scene, zoom = self.scenes[number], self.plans[number].zoom
        return self.detector.prediction(Objects.of(), scene.name, scene.footprint.place, zoom)

    def _finish_file(self, file: _SearchedFile, area: Any, counts: _FileCounts) -> None:
        """Add what follows from a whole file to the job's results."""
        if file.number in self.counted:
            self.totals += counts.by_class
        grounds = {"": file.owned}
        if area:
            grounds = {name: file.owned & polygon for name, polygon in area.polygons.items()}
            self.outlines += self._outlines_of(file, area)
        if self.measures:
            self.tallies += self._tallies_of(file.number, counts, grounds)
        if self.record:
            self._add_to_record(self.record, file.number, grounds)

    def _tallies_of(self, index: int, counts: _FileCounts, grounds: dict[str, Any]) -> list[Tally]:
        image = self.files[index]
        sizes: Sequence[float | None] = [None] * len(grounds)
        if image.footprint.place.is_on_earth:
            from mmrs.inference.job.ground import square_kilometres

            sizes = square_kilometres(list(grounds.values()), image.footprint.place)
        scene = image.name, str(image.footprint.acquired_at or ""), self.visits.numbers[index]
        origin = self._empty_prediction(self.scene_of[index]).origin
        return [
            Tally(name, *scene, by_class, size, origin, self.visits.has_no_total(index))
            for name, by_class, size in zip(grounds, counts.by_area, sizes, strict=True)
            if size != 0 or by_class.any() or not self.detector.aoi
        ]

    def _merged(self, number: int) -> Iterator[Objects]:
        scene, boxes = self.scenes[number], self.plans[number].tiles

        def seen() -> Iterator[tuple[np.ndarray, Objects]]:
            tiles = self.journal.tiles(scene.key)
            return ((boxes[tile.number], tile.found) for tile in tiles if tile.found is not None)

        reading = scene.footprint.source, self.detector.bands, self.detector.stretch
        reopen = partial(open_scene, *reading, holes={})  # the journal has named any damage
        parts = self.detector.merge(seen, scene.footprint.place, self.plans[number].zoom, reopen)
        if number == self._last_to_merge:
            self.detector.backend.release()  # or writing a large layer would add to the peak
        return parts

    def _neighbouring_files(self, index: int) -> list[int]:
        """Those that were searched, if this one was."""

        def was_searched(file: int) -> bool:
            return file in self.scene_of and len(self.plans[self.scene_of[file]].tiles) > 0

        near = self.visits.neighbours.get(index, []) if was_searched(index) else []
        return list(filter(was_searched, near))

    def _neighbouring_scenes(self, number: int) -> list[int]:
        files = (i for index in self.scenes[number].files for i in self._neighbouring_files(index))
        return sorted({self.scene_of[index] for index in files} - {number})

    def _parts(self, number: int) -> Iterator[Objects]:
        if not (others := [self._view(other) for other in self._neighbouring_scenes(number)]):
            return self._merged(number)
        from mmrs.inference.job.neighbours import without_repeats

        own = self._view(number)
        return (without_repeats(part, own, others) for part in own.parts())

    def _make_view(self, number: int) -> Any:
        from mmrs.inference.job.neighbours import SceneView

        key, place = f"scene {number}", self.scenes[number].footprint.place
        self.journal.add_merged((key, part) for part in self._merged(number))
        parts = partial(self.journal.merged, key)
        return SceneView(number, place, self._seen(number), self._zoom(number), parts)

    def _make_sheets(self, number: int) -> SheetGrounds:
        scene, reading = self.scenes[number], (self.detector.bands, self.detector.stretch)
        assert scene.mosaic
        return SheetGrounds(scene.mosaic, self.journal.holes(scene.key), reading)

    def _zoom(self, number: int) -> Pair:
        return self.detector.zoom_on(self.scenes[number].footprint.place, self.plans[number].zoom)

    def _seen(self, number: int) -> Any:
        from mmrs.inference.job.ground import seen_ground

        boxes, tiles = self.plans[number].tiles, self.journal.tiles(self.scenes[number].key)
        if not self.scenes[number].mosaic:
            return seen_ground(boxes, tiles)
        # Another sheet may show the ground of one's hole, so holes are left to `SheetGrounds`.
        seen = seen_ground(boxes, (tile._replace(holes=[]) for tile in tiles))
        return self._sheets(number).with_exact_edges(seen, boxes)

    def _owned(self, number: int, seen: Any) -> Any:
        from mmrs.inference.job.ground import owned_ground

        views = (self._view(other) for other in self._neighbouring_scenes(number) if other < number)
        earlier = [(view.seen, view.place) for view in views]
        return owned_ground(seen, self.scenes[number].footprint.place, earlier, None)[""]

    def _record_low_confidence(self, record: SearchWriter, number: int) -> None:
        scene, boxes = self.scenes[number], self.plans[number].tiles
        middles = [np.unique(boxes[:, axis::2].mean(1)) for axis in (0, 1)]
        for tile in self.journal.tiles(scene.key):
            if tile.found is not None and len(low := tile.found[tile.found.ignored]):
                low = nearest_to_tile(low, boxes[tile.number], middles)
                for sheet, found in self._sheets(number).split(low) if scene.mosaic else [(0, low)]:
                    record.add_objects(scene.files[sheet], found, is_low_confidence=True)

    def _measure_typical_object(self, number: int) -> list[float]:
        return typical_object(
            self.detector, self.scenes[number].footprint.place, self._zoom(number)
        )

    def _add_to_record(self, record: SearchWriter, index: int, grounds: dict[str, Any]) -> None:
        image, sides = self.files[index], self._object_sides(self.scene_of[index])
        file, info = describe_scene(image, sides, self.detector.backend.trained_on)
        visit, suffix = self.visits.numbers[index], self._suffix_of(image.footprint.place)
        info = replace(info, visit=visit, neighbours=self._neighbouring_files(index), suffix=suffix)
        info = replace(info, overlaps=self.visits.has_no_total(index))
        record.add_scene(index, file, info, grounds)

    def _suffix_of(self, place: Georeference) -> str:
        from mmrs.layer.features import crs_text, layer_suffixes

        if not self._suffixes:
            self._suffixes = layer_suffixes(self.files[i].footprint.place for i in self.scene_of)
        return self._suffixes[crs_text(place)]

    def _outlines_of(self, file: _SearchedFile, area: Any) -> list[Outline]:
        image, visit = self.files[file.number], self.visits.numbers[file.number]
        parts = {name: file.seen & polygon for name, polygon in area.polygons.items()}
        return [
            Outline(part, image.footprint.place, name, image.name, visit)
            for name, part in parts.items()
            if part.area
        ]


def _describe_damage(file: Input, holes: list[list[int]] | None) -> str:
    """`holes` is None for a file of which nothing could be used."""
    if holes is None:
        return f"{file.name}: it is damaged or could not be fetched, and was not searched."
    place, blocks = file.footprint.place, [f"x {a}-{c}, y {b}-{d}" for a, b, c, d in holes]
    share = Boxes(holes).areas.sum() / place.width / place.height
    return (
        f"{file.name}: {100 * share:.2g}% of it is damaged or could not be fetched, and "
        f"was not searched: pixels {first_few(blocks, _HOLES_NAMED, '; ')}."
    )
