"""On which rasters a layer from `mmrs predict` was corrected, and which ground was reviewed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.formats.vector_layers import Layer, is_filled
from mmrs.datasets.formats.vector_placing import Placed, Rasters
from mmrs.datasets.parsing.predicted import CHECKED, checksum
from mmrs.datasets.parsing.raw_labels import CLASS_FIELDS, COLUMNS, LABEL, PLACE, RawLabels
from mmrs.datasets.parsing.text import to_flag
from mmrs.datasets.problems import Report, quoted
from mmrs.datasets.reviewing import CORRECTED, NOT_READ, with_corrections
from mmrs.geometry import Boxes

_MOVED, _LEAST_PLOT = 0.1, 16  # px, and square px
_PIXEL_BOX, _PIXEL_POINT = ("x1", "y1", "x2", "y2"), ("x_px", "y_px") * 2


def without_searched_areas(layers: Sequence[Layer], report: Report) -> list[Layer]:
    """Less the layers of reviewed ground, and the `--aoi` file that named its areas."""
    searched = [set(map(str, each.fields["area"])) for each in layers if each.is_searched_ground]
    kept = []
    for layer in (layer for layer in layers if not layer.is_reviewed_ground):
        columns = () if layer.field_like(*CLASS_FIELDS) else layer.fields.values()
        if any(names and names <= set(map(str, own)) for names in searched for own in columns):
            report.remarks.append(f"The layer {quoted(layer.name)} holds areas, and not labels.")
        else:
            kept.append(layer)
    return kept


class Review:
    """Corrections come before labels, and labels before predictions that nobody has touched."""

    def __init__(
        self, layers: Sequence[Layer], areas: Sequence[Layer], rasters: Rasters, report: Report
    ) -> None:
        self.folder, self.grids, self.report = rasters.folder, rasters.grids, report
        # From every file: a corrected copy may have been saved without them.
        self._written = defaultdict(list)
        for layer in layers:
            for source, value in layer.checksums.items():
                self._written[source].append(value)
        self._now = {layer: _checksums(layer) for layer in layers if layer.is_predicted}
        self._emptied: set[tuple[Path, Layer]] = set()
        self._grounds: dict[Layer, dict[Path, Any]] = {}
        for area in areas:
            with report.reading(area.file):
                self._grounds[area] = _reviewed_ground(area, rasters)
        # Of each file that has checked plots, those on each raster.
        self._plots: dict[Path, dict[Path, list[Any]]] = {}
        for layer in (layer for layer in layers if layer.is_plots):
            with report.reading(layer.file):
                for image, plots in _checked_plots(layer, rasters):
                    self._plots.setdefault(layer.file, {}).setdefault(image, []).extend(plots)

    def complete(self, found: dict[Path, list[Placed]], layers: Sequence[Layer]) -> None:
        """Add the rasters whose every detection was deleted, and drop unreviewed empty ones."""
        nothing = np.zeros((0, COLUMNS)), np.zeros(0, object), np.zeros(0, bool)
        for file, layer in {each.file: each for each in layers[::-1] if each.checksums}.items():
            left = {
                source for each, own in self._now.items() if each.file == file for source in own
            }
            for source in layer.checksums.keys() - left:
                if (image := self.folder.find_image(source, file)) in self.grids:
                    own = found.setdefault(image, [])
                    if not any(each.layer.file == file and each.is_predicted for each in own):
                        own.append(Placed(layer, *nothing, True))
                    self._emptied |= {
                        (image, each.layer) for each in own if each.layer.file == file
                    }
        for file, plots in self._plots.items():
            for layer in [each for each in layers if each.file == file][:1]:
                for image in plots:
                    found.setdefault(image, []).append(Placed(layer, *nothing, True))
            for image in found.keys() - plots.keys():
                found[image] = [each for each in found[image] if each.layer.file != file]
                if not found[image]:
                    del found[image]
        drawn = [own for area, own in self._grounds.items() if not area.is_searched_ground]
        for image in list(found) if drawn else ():
            is_known = any(len(each.table) or each.is_predicted for each in found[image])
            if not is_known and not any(image in own for own in drawn):
                del found[image]

    def draft(
        self, image: Path, found: list[Placed], make: Callable[[list[Placed]], RawLabels]
    ) -> RawLabels:
        """Where a layer has checked plots, only those are labels."""
        rest = [each for each in found if each.layer.file not in self._plots]
        if len(rest) == len(found):
            return self._without_plots(image, found, make)
        rounds = []
        if any(self._is_corrected(image, e) if e.is_predicted else len(e.table) for e in rest):
            rounds.append(self._without_plots(image, rest, make))
        for file in dict.fromkeys(
            each.layer.file for each in found if each.layer.file in self._plots
        ):
            plots = self._plots[file][image]
            ground = shapely.union_all(plots)
            own = [_reaching(each, ground) for each in found if each.layer.file == file]
            windows = Boxes(shapely.bounds(plots).round()).xywh.astype(int).tolist()
            marks: Any = {
                "is_predicted": True,
                "is_corrected": True,
                "plots": [*map(tuple, windows)],
            }
            rounds.append(replace(make(own), reviewed=ground, **marks))
        return reduce(with_corrections, rounds)

    def _without_plots(
        self, image: Path, found: list[Placed], make: Callable[[list[Placed]], RawLabels]
    ) -> RawLabels:
        def made(parts: list[Placed]) -> RawLabels:
            ground = self._ground(image, parts[0])
            return replace(make(parts), reviewed=ground, is_predicted=parts[0].is_predicted)

        drawn = [each for each in found if not each.is_predicted]
        predicted = [each for each in found if each.is_predicted]
        has_labels = any(len(each.table) for each in drawn)
        corrected = [each for each in predicted if self._is_corrected(image, each)]
        if not corrected:
            if any(len(each.table) for each in predicted):
                saved = "Images whose labels are saved predictions"
                self.report.count(NOT_READ if has_labels else saved, image)
            return made(drawn if has_labels else predicted or drawn)
        rounds = [replace(made([each]), is_corrected=True) for each in corrected]
        if any(_disagree(*pair) for pair in combinations(rounds, 2)):
            cause = "An image's ground is corrected in two layers; remove one, or pass --layer"
            self.report.problem(image, cause, quoted([each.layer.name for each in corrected]))
        if has_labels:
            self.report.count(CORRECTED, image)
        return reduce(with_corrections, [made(drawn), *rounds] if has_labels else rounds)

    def _ground(self, image: Path, placed: Placed) -> Any:
        """What `mmrs predict` searched bears only on the detections that it wrote."""
        areas = [area for area, own in self._grounds.items() if image in own]
        chosen = [area for area in areas if not area.is_searched_ground]
        if placed.is_predicted:
            searched = [area for area in areas if area.is_searched_ground]
            is_copy = not placed.layer.checksums
            chosen += [area for area in searched if is_copy or area.is_beside(placed.layer)]
        return (
            shapely.union_all([self._grounds[area][image] for area in chosen]) if chosen else None
        )

    def _is_corrected(self, image: Path, placed: Placed) -> bool:
        """Whether a box on an image was drawn, deleted, moved or given another class."""
        layer, rows = placed.layer, placed.table[:, PLACE].astype(int) - 1
        if (image, layer) in self._emptied:
            return True
        if not all(is_filled(layer.fields["score"][row]) for row in rows):
            return True
        sources = np.array([str(layer.fields["source"][row]) for row in rows], object)
        for source in set(sources):
            if self._written[source] and self._now[layer][source] not in self._written[source]:
                return True
            keys = _PIXEL_POINT if _PIXEL_POINT[0] in layer.fields else _PIXEL_BOX
            if set(keys) <= set(layer.fields) and image == self.folder.find_image(
                source, layer.file
            ):
                own = sources == source
                written = [[layer.fields[key][row] for key in keys] for row in rows[own]]
                if np.abs(np.array(written, float) - placed.table[own, :4]).max() > _MOVED:
                    return True
        return False


def _checksums(layer: Layer) -> dict[str, int]:
    classes = layer.fields.get("class", [None] * len(layer.shapes))
    sums: dict[str, int] = defaultdict(int)
    for source, name, score in zip(
        layer.fields["source"], classes, layer.fields["score"], strict=True
    ):
        sums[str(source)] += checksum(name, score)
    return sums


def _disagree(one: RawLabels, other: RawLabels) -> bool:
    ours, theirs = one.table[:, : LABEL + 1], other.table[:, : LABEL + 1]
    if ours.shape == theirs.shape and np.allclose(ours, theirs, atol=_MOVED):
        return False  # one layer, saved in two formats
    is_whole = one.reviewed is None or other.reviewed is None
    return is_whole or one.reviewed.intersection(other.reviewed).area > 1


def _checked_plots(layer: Layer, rasters: Rasters) -> Iterator[tuple[Path, list[Any]]]:
    rows = [n for n, flag in enumerate(layer.fields[CHECKED]) if is_filled(flag) and to_flag(flag)]
    fields = {name: [values[row] for row in rows] for name, values in layer.fields.items()}
    for image, plots in rasters.areas(replace(layer, shapes=layer.shapes[rows], fields=fields)):
        if len(plots := plots[shapely.area(plots) >= _LEAST_PLOT]):
            yield image, list(plots)


def _reaching(placed: Placed, ground: Any) -> Placed:
    rows = shapely.intersects(placed.shapes, ground)
    columns = placed.table[rows], placed.shapes[rows], placed.is_by_ground[rows]
    return Placed(placed.layer, *columns, placed.is_predicted)


def _reviewed_ground(layer: Layer, rasters: Rasters) -> dict[Path, Any]:
    grounds = {image: shapely.union_all(shapes) for image, shapes in rasters.areas(layer)}
    return {image: ground for image, ground in grounds.items() if ground.area >= 1}
