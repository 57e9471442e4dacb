"""Saved predictions that have no tick: layers from before format 4, and exports such as GeoJSON.

Nothing in such a file says what a person checked, so it is read whole, as any label file is. The
images that seem corrected are listed, and replace older labels only once the user confirms them.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.formats.vector_checks import Tick, checked_labels, ticks_in
from mmrs.datasets.formats.vector_layers import VectorLayer, is_filled
from mmrs.datasets.formats.vector_placing import Placed, Rasters
from mmrs.datasets.parsing.raw_labels import PLACE, RawLabels
from mmrs.datasets.problems import Report, quoted
from mmrs.datasets.reviewing import (
    CHECKED_TWICE,
    NOT_READ,
    are_in_conflict,
    note_correction,
    with_corrections,
)
from mmrs.layer.earlier import checksums_of
from mmrs.text import first_few

_MOVED = 0.1  # px
_IMAGES_NAMED = 10
_PIXEL_BOX, _PIXEL_POINT = ("x1", "y1", "x2", "y2"), ("x_px", "y_px") * 2

Make = Callable[[list[Placed]], RawLabels]


class Precedence:
    """Which labels hold on each raster: corrections, then plain labels, then mere predictions.

    Args:
        layers: All that were read. Ticked plots among them are read as format 3 read them, which
            only a run of that format asks for.
        areas: Those that outline reviewed ground.
        is_confirmed: Whether what seems corrected may replace older labels.
    """

    def __init__(
        self,
        layers: Sequence[VectorLayer],
        areas: Sequence[VectorLayer],
        rasters: Rasters,
        report: Report,
        is_confirmed: bool,
    ) -> None:
        self.folder, self.grids, self.report = rasters.folder, rasters.grids, report
        self._is_confirmed = is_confirmed
        # From every file: a corrected copy may have been saved without them.
        self._written = defaultdict(list)
        for layer in layers:
            for source, value in layer.checksums.items():
                self._written[source].append(value)
        self._now = {layer: _checksums(layer) for layer in layers if layer.is_predicted}
        self._emptied: set[tuple[Path, VectorLayer]] = set()
        self._seem_corrected: list[Path] = []
        self._grounds: dict[VectorLayer, dict[Path, Any]] = {}
        for area in areas:
            with report.reading(area.file):
                self._grounds[area] = _reviewed_ground(area, rasters)
        # Of each file that has checked plots, those on each raster.
        self._plots: dict[Path, dict[Path, list[Tick]]] = {}
        for layer in (layer for layer in layers if layer.is_plots):
            with report.reading(layer.file):
                for image, tick in ticks_in(layer, rasters):
                    self._plots.setdefault(layer.file, {}).setdefault(image, []).append(tick)

    def complete(self, found: dict[Path, list[Placed]], layers: Sequence[VectorLayer]) -> None:
        """Add the rasters whose every detection was deleted, and drop unreviewed empty ones."""
        for file, layer in {each.file: each for each in layers[::-1] if each.checksums}.items():
            in_file = (sums for other, sums in self._now.items() if other.file == file)
            for source in layer.checksums.keys() - {source for sums in in_file for source in sums}:
                if (image := self.folder.find_image(source, file)) in self.grids:
                    self._mark_emptied(image, found.setdefault(image, []), Placed.nothing(layer))
        for file, plots in self._plots.items():
            if first := next((layer for layer in layers if layer.file == file), None):
                for image in plots:
                    found.setdefault(image, []).append(Placed.nothing(first))
            for image in found.keys() - plots.keys():
                found[image] = [placed for placed in found[image] if placed.layer.file != file]
                if not found[image]:
                    del found[image]
        if drawn := [own for area, own in self._grounds.items() if not area.is_searched_ground]:
            for image in list(found):
                is_known = any(len(placed.table) or placed.is_predicted for placed in found[image])
                if not is_known and not any(image in grounds for grounds in drawn):
                    del found[image]

    def _mark_emptied(self, image: Path, on_image: list[Placed], empty: Placed) -> None:
        file = empty.layer.file
        if not any(placed.layer.file == file and placed.is_predicted for placed in on_image):
            on_image.append(empty)
        self._emptied |= {(image, placed.layer) for placed in on_image if placed.layer.file == file}

    def labels_of(self, image: Path, found: list[Placed], make: Make) -> RawLabels:
        """One raster's labels, from all that lies on it."""
        rest = [placed for placed in found if placed.layer.file not in self._plots]
        if len(rest) == len(found):
            return self._without_plots(image, found, make)
        rounds = []
        if any(self._seems_corrected(image, p) if p.is_predicted else len(p.table) for p in rest):
            rounds.append(self._without_plots(image, rest, make))
        for file in dict.fromkeys(p.layer.file for p in found if p.layer.file in self._plots):
            of_file = [placed for placed in found if placed.layer.file == file]
            checked = checked_labels(self._plots[file][image], of_file, make)
            rounds.append(replace(checked, is_predicted=True))
        return reduce(with_corrections, rounds)

    def list_corrected(self) -> None:
        if names := [self.report.short(image) for image in self._seem_corrected]:
            self.report.remarks.append(
                "Saved predictions with no tick are read whole. These images seem corrected, "
                f"though a filter on scores looks the same: {first_few(names, _IMAGES_NAMED)}. To "
                "use only the ground that you checked, tick it."
            )

    def _without_plots(self, image: Path, found: list[Placed], make: Make) -> RawLabels:
        def made(parts: list[Placed]) -> RawLabels:
            ground = self._ground(image, parts[0])
            return replace(make(parts), reviewed=ground, is_predicted=parts[0].is_predicted)

        drawn = [placed for placed in found if not placed.is_predicted]
        predicted = [placed for placed in found if placed.is_predicted]
        has_labels = any(len(placed.table) for placed in drawn)
        corrected = [placed for placed in predicted if self._seems_corrected(image, placed)]
        if not corrected:
            if any(len(placed.table) for placed in predicted):
                saved = "Images whose labels are saved predictions"
                self.report.count(NOT_READ if has_labels else saved, image)
            return made(drawn if has_labels else predicted or drawn)
        self._seem_corrected.append(image)
        rounds = [replace(made([placed]), is_checked=True) for placed in corrected]
        if any(are_in_conflict(*pair) for pair in combinations(rounds, 2)):
            self.report.problem(image, CHECKED_TWICE, quoted([p.layer.name for p in corrected]))
        if has_labels:
            note_correction(image, self._is_confirmed, self.report)
        return reduce(with_corrections, [made(drawn), *rounds] if has_labels else rounds)

    def _ground(self, image: Path, placed: Placed) -> Any:
        """What `mmrs predict` searched bears only on the detections that it wrote."""
        areas = [area for area, grounds in self._grounds.items() if image in grounds]
        chosen = [area for area in areas if not area.is_searched_ground]
        if placed.is_predicted:
            searched = [area for area in areas if area.is_searched_ground]
            is_copy = not placed.layer.checksums
            chosen += [area for area in searched if is_copy or area.is_beside(placed.layer)]
        return (
            shapely.union_all([self._grounds[area][image] for area in chosen]) if chosen else None
        )

    def _seems_corrected(self, image: Path, placed: Placed) -> bool:
        """Whether a box on an image was drawn, deleted, moved or given another class."""
        layer, rows = placed.layer, placed.table[:, PLACE].astype(int) - 1
        if (image, layer) in self._emptied:
            return True
        if not all(is_filled(layer.fields["score"][row]) for row in rows):
            return True
        sources = np.array([str(layer.fields["source"][row]) for row in rows], object)
        keys = _PIXEL_POINT if _PIXEL_POINT[0] in layer.fields else _PIXEL_BOX
        for source in set(sources):
            if self._written[source] and self._now[layer][source] not in self._written[source]:
                return True
            has_pixels = set(keys) <= set(layer.fields)
            if has_pixels and image == self.folder.find_image(source, layer.file):
                is_its = sources == source
                written = [[layer.fields[key][row] for key in keys] for row in rows[is_its]]
                if np.abs(np.array(written, float) - placed.table[is_its, :4]).max() > _MOVED:
                    return True
        return False


def _checksums(layer: VectorLayer) -> dict[str, int]:
    classes = layer.fields.get("class", [None] * len(layer.shapes))
    return checksums_of(layer.fields["source"], classes, layer.fields["score"])


def _reviewed_ground(layer: VectorLayer, rasters: Rasters) -> dict[Path, Any]:
    grounds = {image: shapely.union_all(shapes) for image, _, shapes in rasters.areas(layer)}
    return {image: ground for image, ground in grounds.items() if ground.area >= 1}
