"""The second half of a job: from its journal to detections and counts, a part at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from mmrs.datasets.problems import quoted
from mmrs.errors import UserError
from mmrs.geometry import Boxes, CoordinateError, Georeference, Objects
from mmrs.geometry.selection import one_class_each
from mmrs.imagery import open_scene
from mmrs.imagery.description import Pair
from mmrs.imagery.visits import OFF_THE_MAP, Visits
from mmrs.inference.detector import Detector
from mmrs.inference.job.frame import describe_scene, nearest_to_tile
from mmrs.inference.job.journal import Journal, Plan
from mmrs.inference.job.searching import Input, explain
from mmrs.inference.merging import merge_in_parts
from mmrs.inference.outputs.counts import Tally
from mmrs.inference.outputs.features import Reviewed
from mmrs.inference.outputs.frame import FrameWriter
from mmrs.inference.outputs.preview import Overview, draw_close_ups, read_overview, with_legend
from mmrs.inference.prediction import Prediction
from mmrs.text import first_few

_MOST_DRAWN = 100_000
_HOLES_NAMED = 5


class JobResults:
    """`predictions` fills the other attributes as it is read."""

    def __init__(
        self,
        detector: Detector,
        inputs: Sequence[Input],
        plans: dict[int, Plan],
        visits: Visits,
        journal: Journal,
        measures: bool,
        frame: FrameWriter | None = None,
    ) -> None:
        """`plans` holds the images that were searched. With `measures`, so is their ground."""
        self.detector, self.inputs, self.plans = detector, inputs, plans
        self.visits, self.journal, self.frame = visits, journal, frame
        self.counted = {index for index in plans if visits.numbers[index] != OFF_THE_MAP}
        self.has_repeats = len({visits.numbers[index] for index in self.counted}) > 1
        self._has_visits = self.has_repeats or len(self.counted) < len(plans)
        self.measures = measures or self._has_visits
        self.detections, self.totals = 0, np.zeros(len(detector.classes), np.int64)
        self.tallies: list[Tally] = []
        self.reviewed: list[Reviewed] = []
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
            self.inputs[i].footprint.taken for i in self.counted if len(self.plans[i].tiles)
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
        image, aoi, classes = self.inputs[index], self.detector.aoi, self.detector.classes
        place, visit = image.footprint.place, self.visits.numbers[index]
        area = aoi.in_pixels(place, image.name) if aoi else None
        date = str(image.footprint.taken or "")
        extras = (
            {"date": date, "visit": visit} if self._has_visits or self.visits.neighbours else {}
        )
        areas = list(area.polygons) if area else [""]
        counts, total = np.zeros((len(areas), len(classes)), np.int64), np.zeros_like(self.totals)
        drawn = Objects.of()
        empty = self.detector.prediction(drawn, image.name, place, self.plans[index].zoom)
        for merged in self._parts(index):
            part = replace(empty, objects=merged, extras=extras).within(area)
            found = part.objects
            part.sizes_in_metres  # noqa: B018  (so that a CRS that does not fit fails only this image)
            yield part
            self.detections += len(found)
            if self.frame:
                self.frame.add_objects(index, found)
            if self.detector.for_scoring:
                found = found[one_class_each(found)]
            total += np.bincount(found.labels, minlength=len(classes))
            everywhere = np.arange(len(found)), np.zeros(len(found), int)
            rows, within = area.holding(found) if area else everywhere
            np.add.at(counts, (within, found.labels[rows]), 1)
            if image.is_shown:
                drawn = Objects.concatenate([drawn, found]).best_first()[:_MOST_DRAWN]
        self.totals += total * (index in self.counted)
        is_mapped = self.measures and (area or place.is_on_earth)
        grounds = self._searched(index, area) if is_mapped or self.frame else []
        if self.measures:
            origin = empty.origin
            sizes: Sequence[float | None] = [None] * len(areas)
            if place.is_on_earth:
                from mmrs.inference.job.ground import square_kilometres

                sizes = square_kilometres(grounds, place)
            for name, own, size in zip(areas, counts, sizes, strict=True):
                if size != 0 or own.any() or not area:
                    self.tallies.append(Tally(name, image.name, date, visit, own, size, origin))
        if self.frame:
            self._add_to_frame(self.frame, index, dict(zip(areas, grounds, strict=True)))
        self._note_holes(index)
        if image.is_shown and len(self.plans[index].tiles):
            self._draw(index, drawn, total)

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

    def _add_to_frame(self, frame: FrameWriter, index: int, grounds: dict[str, Any]) -> None:
        image, boxes = self.inputs[index], self.plans[index].tiles
        middles = [np.unique(boxes[:, axis::2].mean(1)) for axis in (0, 1)]
        for tile in self.journal.tiles(image.key):
            if tile.found is not None and len(faint := tile.found[tile.found.ignored]):
                frame.add_objects(index, nearest_to_tile(faint, boxes[tile.number], middles))
        file, about = describe_scene(self.detector, image, self._zoom(index))
        about |= {"visit": self.visits.numbers[index], "neighbours": self._neighbours(index)}
        about["suffix"] = self._suffix_of(image.footprint.place)
        frame.add_scene(index, file, about, {name: g.wkb for name, g in grounds.items() if g.area})

    def _suffix_of(self, place: Georeference) -> str:
        from mmrs.inference.outputs.vector import crs_text, layer_suffixes

        if not self._suffixes:
            self._suffixes = layer_suffixes(self.inputs[i].footprint.place for i in self.plans)
        return self._suffixes[crs_text(place)]

    def _searched(self, index: int, area: Any) -> list[Any]:
        """Return each area's ground. What neighbours share goes to the earlier one."""
        image, place = self.inputs[index], self.inputs[index].footprint.place
        from mmrs.inference.job.ground import in_pixels_of

        seen = own = self._seen(index)
        for other in (self._sheet(each) for each in self._neighbours(index) if each < index):
            own = own.difference(in_pixels_of(place, other.seen, other.place))
        if not area:
            return [own]
        for name, polygon in area.polygons.items():
            if (part := seen.intersection(polygon)).area:
                self.reviewed.append(
                    Reviewed(part, place, name, image.name, self.visits.numbers[index])
                )
        return list(own.intersection(np.array(list(area.polygons.values()), object)))

    def _note_holes(self, index: int) -> None:
        image = self.inputs[index]
        if holes := self.journal.holes(image.key):
            place, blocks = image.footprint.place, [f"x {a}-{c}, y {b}-{d}" for a, b, c, d in holes]
            share = Boxes(holes).areas.sum() / place.width / place.height
            self.failures[image.name] = (
                f"{image.name}: {100 * share:.2g}% of it is damaged or could not be fetched, and "
                f"was not searched: pixels {first_few(blocks, _HOLES_NAMED, '; ')}."
            )

    def _draw(self, index: int, found: Objects, counts: np.ndarray) -> None:
        image, plan, detector = self.inputs[index], self.plans[index], self.detector
        size = image.footprint.place.width, image.footprint.place.height
        reopen = partial(open_scene, image.footprint.source, detector.bands, detector.stretch, {})
        overview = Overview(*size)
        for tile in self.journal.tiles(image.key):
            if tile.patch:
                part = overview.part(plan.tiles[tile.number])
                part[:] = np.frombuffer(tile.patch, np.uint8).reshape(part.shape)
        # Those pieces are as coarse as the model saw them, so a small scene is read again.
        if min(self._zoom(index)) < min(1, overview.scale):
            with suppress(UserError), reopen() as scene:
                overview = read_overview(scene)
        picture = overview.draw(found, detector.classes)
        self.pictures.append(with_legend(picture, detector.classes, counts))
        if plan.zoom and len(self.inputs) == 1:
            self.pictures += draw_close_ups(reopen, size, found, detector.classes, plan.zoom)
