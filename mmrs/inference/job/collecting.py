"""The second half of a job: from its journal to detections and counts, a part at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets.problems import quoted
from mmrs.geometry import Boxes, CoordinateError, Georeference, Objects
from mmrs.geometry.selection import one_class_each
from mmrs.imagery.description import Pair
from mmrs.imagery.visits import OFF_THE_MAP, Visits
from mmrs.inference.detector import Detector
from mmrs.inference.job.journal import Journal, TilePlan
from mmrs.inference.job.previews import draw_previews
from mmrs.inference.job.record import describe_scene, nearest_to_tile, typical_object
from mmrs.inference.job.searching import Input, explain
from mmrs.inference.merging import merge_in_parts
from mmrs.inference.outputs.counts import Tally
from mmrs.inference.outputs.features import Outline
from mmrs.inference.prediction import Prediction
from mmrs.layer.writing import SearchWriter
from mmrs.text import first_few

_MOST_DRAWN = 100_000
_HOLES_NAMED = 5


class _ImageCounts(NamedTuple):
    """What is kept of an image's detections, which may be too many to hold."""

    by_class: np.ndarray
    by_area: np.ndarray  # (areas, classes)
    best: Objects  # for its preview

    @classmethod
    def none(cls, areas: int, classes: int) -> "_ImageCounts":
        return cls(np.zeros(classes, np.int64), np.zeros((areas, classes), np.int64), Objects.of())

    def plus(self, found: Objects, area: Any, is_shown: bool) -> "_ImageCounts":
        everywhere = np.arange(len(found)), np.zeros(len(found), int)
        rows, areas = area.holding(found) if area else everywhere
        by_area = self.by_area.copy()
        np.add.at(by_area, (areas, found.labels[rows]), 1)
        by_class = self.by_class + np.bincount(found.labels, minlength=len(self.by_class))
        shown = [self.best, found] if is_shown else []
        return _ImageCounts(
            by_class, by_area, Objects.concatenate(shown).best_first()[:_MOST_DRAWN]
        )


class JobResults:
    """`predictions` fills the other attributes as it is read."""

    def __init__(
        self,
        detector: Detector,
        inputs: Sequence[Input],
        plans: dict[int, TilePlan],
        visits: Visits,
        journal: Journal,
        measures: bool,
        record: SearchWriter | None = None,
    ) -> None:
        """`plans` holds the images that were searched. With `measures`, so is their ground."""
        self.detector, self.inputs, self.plans = detector, inputs, plans
        self.visits, self.journal, self.record = visits, journal, record
        self.counted = {index for index in plans if visits.numbers[index] != OFF_THE_MAP}
        self.has_repeats = len({visits.numbers[index] for index in self.counted}) > 1
        self._has_visits = self.has_repeats or len(self.counted) < len(plans)
        self.measures = measures or self._has_visits
        self.detections, self.totals = 0, np.zeros(len(detector.classes), np.int64)
        self.tallies: list[Tally] = []
        self.outlines: list[Outline] = []
        self.pictures: list[np.ndarray] = []
        self.failures: dict[str, str] = {}
        self._suffixes: dict[str | None, str] = {}
        self._sheet = cache(self._make_sheet)

    def predictions(self) -> Iterator[Prediction]:
        for index in self.plans:
            try:
                yield from self._of_image(index)
            except CoordinateError as error:
                self.failures[self.inputs[index].name] = explain(self.inputs[index].name, error)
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
            self.inputs[i].footprint.acquired_at for i in self.counted if len(self.plans[i].tiles)
        )
        days = sorted({str(taken)[:10] for taken in searched if taken and taken.is_sure})
        if photos := self.visits.overlapping_photos:
            yield (
                f"By their positions, {photos:,} photos overlap, so they are not added up. For a "
                "total, make an orthomosaic of them, for example with OpenDroneMap."
            )
        elif self.has_repeats:
            yield "Some ground is shown more than once, so the visits are not added up."
        elif len(days) > 1:
            yield f"The total adds up scenes of {len(days):,} dates, from {days[0]} to {days[-1]}."
        if others := len(self.plans) - len(self.counted):
            yield f"Pictures with no CRS, which are not added to the maps: {others:,}."

    def _of_image(self, index: int) -> Iterator[Prediction]:
        image, aoi = self.inputs[index], self.detector.aoi
        area = aoi.in_pixels(image.footprint.place, image.name) if aoi else None
        counts = _ImageCounts.none(len(area.polygons) if area else 1, len(self.totals))
        for part in self._predictions_of(index, area):
            yield part
            self.detections += len(part)
            if self.record:
                self.record.add_objects(index, part.objects)
            found = part.objects
            if self.detector.for_scoring:
                found = found[one_class_each(found)]
            counts = counts.plus(found, area, image.is_shown)
        self._finish_image(index, area, counts)

    def _predictions_of(self, index: int, area: Any) -> Iterator[Prediction]:
        empty = self._empty_prediction(index)
        for merged in self._parts(index):
            part = replace(empty, objects=merged).within(area)
            part.sizes_in_metres  # noqa: B018  (so that a CRS that does not fit fails only this image)
            yield part

    def _empty_prediction(self, index: int) -> Prediction:
        image, zoom = self.inputs[index], self.plans[index].zoom
        empty = self.detector.prediction(Objects.of(), image.name, image.footprint.place, zoom)
        if not (self._has_visits or self.visits.neighbours):
            return empty
        date = str(image.footprint.acquired_at or "")
        return replace(empty, extras={"date": date, "visit": self.visits.numbers[index]})

    def _finish_image(self, index: int, area: Any, counts: _ImageCounts) -> None:
        """Add what follows from a whole image to the job's results."""
        image, plan = self.inputs[index], self.plans[index]
        if index in self.counted:
            self.totals += counts.by_class
        is_measured = self.measures and (area or image.footprint.place.is_on_earth)
        grounds = self._ground_of(index, area) if is_measured or self.record else {}
        if self.measures:
            self.tallies += self._tallies_of(index, area, counts, grounds)
        if area:
            self.outlines += self._outlines_of(index, area)
        if self.record:
            self._add_to_record(self.record, index, grounds)
        if damage := self._damage_of(index):
            self.failures[image.name] = damage
        if image.is_shown and len(plan.tiles):
            tiles, is_alone = self.journal.tiles(image.key), len(self.inputs) == 1
            self.pictures += draw_previews(
                self.detector, image, plan, tiles, counts.best, counts.by_class, is_alone
            )

    def _tallies_of(
        self, index: int, area: Any, counts: _ImageCounts, grounds: dict[str, Any]
    ) -> list[Tally]:
        image, names = self.inputs[index], list(area.polygons) if area else [""]
        sizes: Sequence[float | None] = [None] * len(names)
        if image.footprint.place.is_on_earth:
            from mmrs.inference.job.ground import square_kilometres

            sizes = square_kilometres(list(grounds.values()), image.footprint.place)
        scene = image.name, str(image.footprint.acquired_at or ""), self.visits.numbers[index]
        origin = self._empty_prediction(index).origin
        return [
            Tally(name, *scene, by_class, size, origin)
            for name, by_class, size in zip(names, counts.by_area, sizes, strict=True)
            if size != 0 or by_class.any() or not area
        ]

    def _merged(self, index: int) -> Iterator[Objects]:
        image, boxes = self.inputs[index], self.plans[index].tiles
        tiles = self.journal.tiles(image.key)
        seen = ((boxes[t.number], t.found[~t.found.ignored]) for t in tiles if t.found is not None)
        size = image.footprint.place.width, image.footprint.place.height
        return merge_in_parts(seen, size, self.plans[index].zoom)

    def _neighbours(self, index: int) -> list[int]:
        near = self.visits.neighbours.get(index, []) if len(self.plans[index].tiles) else []
        return [other for other in near if other in self.plans and len(self.plans[other].tiles)]

    def _parts(self, index: int) -> Iterator[Objects]:
        if not (others := [self._sheet(other) for other in self._neighbours(index)]):
            return self._merged(index)
        from mmrs.inference.job.neighbours import without_repeats

        own = self._sheet(index)
        return (without_repeats(part, own, others) for part in own.parts())

    def _make_sheet(self, index: int) -> Any:
        from mmrs.inference.job.neighbours import Sheet

        key, place = self.inputs[index].key, self.inputs[index].footprint.place
        self.journal.set_merged(key, self._merged(index))
        parts = partial(self.journal.merged, key)
        return Sheet(index, place, self._seen(index), self._zoom(index), parts)

    def _zoom(self, index: int) -> Pair:
        return self.detector.zoom_on(self.inputs[index].footprint.place, self.plans[index].zoom)

    def _seen(self, index: int) -> Any:
        from mmrs.inference.job.ground import seen_ground

        return seen_ground(self.plans[index].tiles, self.journal.tiles(self.inputs[index].key))

    def _add_to_record(self, record: SearchWriter, index: int, grounds: dict[str, Any]) -> None:
        image, boxes = self.inputs[index], self.plans[index].tiles
        middles = [np.unique(boxes[:, axis::2].mean(1)) for axis in (0, 1)]
        for tile in self.journal.tiles(image.key):
            if tile.found is not None and len(low := tile.found[tile.found.ignored]):
                low = nearest_to_tile(low, boxes[tile.number], middles)
                record.add_objects(index, low, is_low_confidence=True)
        sides = typical_object(self.detector, image.footprint.place, self._zoom(index))
        file, info = describe_scene(image, sides, self.detector.backend.trained_on)
        visit, suffix = self.visits.numbers[index], self._suffix_of(image.footprint.place)
        info = replace(info, visit=visit, neighbours=self._neighbours(index), suffix=suffix)
        record.add_scene(index, file, info, grounds)

    def _suffix_of(self, place: Georeference) -> str:
        from mmrs.layer.features import crs_text, layer_suffixes

        if not self._suffixes:
            self._suffixes = layer_suffixes(self.inputs[i].footprint.place for i in self.plans)
        return self._suffixes[crs_text(place)]

    def _ground_of(self, index: int, area: Any) -> dict[str, Any]:
        from mmrs.inference.job.ground import owned_ground

        sheets = (self._sheet(other) for other in self._neighbours(index) if other < index)
        earlier = [(sheet.seen, sheet.place) for sheet in sheets]
        return owned_ground(self._seen(index), self.inputs[index].footprint.place, earlier, area)

    def _outlines_of(self, index: int, area: Any) -> list[Outline]:
        image, seen, visit = self.inputs[index], self._seen(index), self.visits.numbers[index]
        parts = {name: seen.intersection(polygon) for name, polygon in area.polygons.items()}
        return [
            Outline(part, image.footprint.place, name, image.name, visit)
            for name, part in parts.items()
            if part.area
        ]

    def _damage_of(self, index: int) -> str | None:
        image = self.inputs[index]
        if not (holes := self.journal.holes(image.key)):
            return None
        place, blocks = image.footprint.place, [f"x {a}-{c}, y {b}-{d}" for a, b, c, d in holes]
        share = Boxes(holes).areas.sum() / place.width / place.height
        return (
            f"{image.name}: {100 * share:.2g}% of it is damaged or could not be fetched, and "
            f"was not searched: pixels {first_few(blocks, _HOLES_NAMED, '; ')}."
        )
