"""The second half of a job: from its journal to detections and counts, a part at a time."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from mmrs.geometry import Boxes, CoordinateError, Objects
from mmrs.imagery import open_scene
from mmrs.imagery.visits import Visits
from mmrs.inference.detector import Detector
from mmrs.inference.job.journal import Journal, Plan
from mmrs.inference.job.searching import Input, explain
from mmrs.inference.merging import merge_in_parts
from mmrs.inference.outputs.counts import Tally
from mmrs.inference.outputs.features import Reviewed
from mmrs.inference.outputs.preview import Overview, draw_close_ups
from mmrs.inference.prediction import Prediction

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
    ) -> None:
        """`plans` holds the images that were searched. With `measures`, so is their ground."""
        self.detector, self.inputs, self.plans = detector, inputs, plans
        self.visits, self.journal = visits, journal
        self.has_repeats = len({visits.numbers[index] for index in plans}) > 1
        self.measures = measures or self.has_repeats
        self.totals = np.zeros(len(detector.classes), np.int64)
        self.tallies: list[Tally] = []
        self.reviewed: list[Reviewed] = []
        self.pictures: list[np.ndarray] = []
        self.failures: dict[str, str] = {}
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

    def _of_image(self, index: int) -> Iterator[Prediction]:
        image, aoi, classes = self.inputs[index], self.detector.aoi, self.detector.classes
        place, visit = image.footprint.place, self.visits.numbers[index]
        area = aoi.in_pixels(place, image.name) if aoi else None
        date = str(image.footprint.taken or "")
        extras = (
            {"date": date, "visit": visit} if self.has_repeats or self.visits.neighbours else {}
        )
        counts = {name: np.zeros_like(self.totals) for name in (area.polygons if area else [""])}
        drawn, is_rotated = Objects.of(), self.detector.card.boxes == "rotated"
        for found in self._parts(index):
            found, names, labels = area.select(found) if area else (found, None, {"": found.labels})
            part = Prediction(
                found, classes, image.name, place, (), names, extras, None, is_rotated
            )
            part.sizes_in_metres  # noqa: B018  (so that a CRS that does not fit fails only this image)
            yield part
            self.totals += np.bincount(found.labels, minlength=len(classes))
            for name, own in labels.items():
                counts[name] += np.bincount(own, minlength=len(classes))
            if image.is_shown:
                drawn = Objects.concatenate([drawn, found]).best_first()[:_MOST_DRAWN]
        if self.measures:
            for name, size in self._searched(index, area).items():
                if size != 0 or counts[name].any() or not area:
                    self.tallies.append(Tally(name, image.name, date, visit, counts[name], size))
        self._note_holes(index)
        if image.is_shown and len(self.plans[index].tiles):
            self._draw(index, drawn)

    def _merged(self, index: int) -> Iterator[Objects]:
        image, boxes = self.inputs[index], self.plans[index].tiles
        tiles = self.journal.tiles(image.key)
        seen = ((boxes[tile.number], tile.found) for tile in tiles if tile.found is not None)
        return merge_in_parts(seen, (image.footprint.place.width, image.footprint.place.height))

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
        fitted = self.detector.card.img_scale / max(place.width, place.height)
        zoom = min(self.plans[index].zoom or [fitted])
        return Sheet(index, place, self._seen(index), zoom, partial(self.journal.merged, key))

    def _seen(self, index: int) -> Any:
        from mmrs.inference.job.ground import seen_ground

        return seen_ground(self.plans[index].tiles, self.journal.tiles(self.inputs[index].key))

    def _searched(self, index: int, area: Any) -> dict[str, float | None]:
        """Square kilometres of each area. What neighbours share goes to the earlier one."""
        image, place = self.inputs[index], self.inputs[index].footprint.place
        if not area and not place.is_on_earth:
            return {"": None}
        from mmrs.inference.job.ground import in_pixels_of, square_kilometres

        seen = own = self._seen(index)
        for other in (self._sheet(each) for each in self._neighbours(index) if each < index):
            own = own.difference(in_pixels_of(place, other.seen, other.place))
        if not area:
            return {"": square_kilometres(own, place)}
        sizes = {}
        for name, polygon in area.polygons.items():
            sizes[name] = square_kilometres(own.intersection(polygon), place)
            if (part := seen.intersection(polygon)).area:
                self.reviewed.append(
                    Reviewed(part, place, name, image.name, self.visits.numbers[index])
                )
        return sizes

    def _note_holes(self, index: int) -> None:
        image = self.inputs[index]
        if holes := self.journal.holes(image.key):
            named = "; ".join(f"x {a}-{c}, y {b}-{d}" for a, b, c, d in holes[:_HOLES_NAMED])
            more = f" and {len(holes) - _HOLES_NAMED:,} more blocks" * (len(holes) > _HOLES_NAMED)
            share = (
                Boxes(holes).areas.sum()
                / image.footprint.place.width
                / image.footprint.place.height
            )
            self.failures[image.name] = (
                f"{image.name}: {100 * share:.2g}% of it is damaged or could not be fetched, and "
                f"was not searched: pixels {named}{more}."
            )

    def _draw(self, index: int, found: Objects) -> None:
        image, plan, detector = self.inputs[index], self.plans[index], self.detector
        overview = Overview(image.footprint.place.width, image.footprint.place.height)
        for tile in self.journal.tiles(image.key):
            if tile.patch:
                part = overview.part(plan.tiles[tile.number])
                part[:] = np.frombuffer(tile.patch, np.uint8).reshape(part.shape)
        self.pictures.append(overview.draw(found, detector.classes))
        if plan.zoom and len(self.inputs) == 1:
            reopen = partial(
                open_scene, image.footprint.source, detector.bands, detector.stretch, {}
            )
            size = image.footprint.place.width, image.footprint.place.height
            self.pictures += draw_close_ups(reopen, size, found, detector.classes, plan.zoom)
