"""Which rasters a layer's features lie on, and where in their pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.datasets.discovery.folder import Folder, folded
from mmrs.datasets.formats.vector_layers import SOURCE_FIELDS, VectorLayer, is_filled
from mmrs.datasets.parsing.raw_labels import COLUMNS, LABEL, PLACE, UNPAIRED
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.geometry import Georeference
from mmrs.geometry.ground import Footprints, repaired
from mmrs.imagery import IMAGE_SUFFIXES
from mmrs.layer.schema import VISIT

LABELS_AFFIX = re.compile(r"^(labels?|annotations?)[_ .-]|[_ .-](labels?|annotations?|boxes)$")
_STEPS_PER_SIDE = 16  # a straight edge in one CRS is a curve in another


class Placed(NamedTuple):
    """Those of a layer's features that lie on one raster."""

    layer: VectorLayer
    table: np.ndarray  # as in `RawLabels`
    shapes: np.ndarray  # in pixels
    is_by_ground: np.ndarray  # for each, whether nothing but its position ties it to the raster
    is_predicted: bool  # whether the raster was searched, and not only drawn on in that layer

    @classmethod
    def nothing(cls, layer: VectorLayer) -> "Placed":
        """A raster that was searched, and on which the layer has no feature."""
        return cls(layer, np.zeros((0, COLUMNS)), np.zeros(0, object), np.zeros(0, bool), True)

    def with_rows(self, rows: np.ndarray) -> "Placed":
        columns = self.table[rows], self.shapes[rows], self.is_by_ground[rows]
        return Placed(self.layer, *columns, self.is_predicted)


def named_images(layer: VectorLayer, folder: Folder) -> list[Path]:
    """The rasters that a layer is named after: scene.gpkg or scene_labels.gpkg for scene.tif."""
    stem = folded(layer.file.stem)
    by_stem = folder.images_by_stem
    return by_stem.get(stem) or by_stem.get(LABELS_AFFIX.sub("", stem), [])


class Rasters:
    """A feature goes on every raster under it, unless it or its layer names one."""

    def __init__(
        self, grids: dict[Path, Georeference], folder: Folder, reviewed: Sequence[VectorLayer] = ()
    ) -> None:
        self.grids, self.folder, self._reviewed = grids, folder, reviewed
        self._images = list(grids)
        self._index = {image: index for index, image in enumerate(grids)}
        self._footprints: dict[str, Footprints] = {}

    def place(self, layer: VectorLayer, labels: np.ndarray, report: Report) -> dict[Path, Placed]:
        """What lies on each raster that the layer covers. Labels below 0 are left out."""
        usable = np.flatnonzero(labels >= 0)
        placed = np.zeros(len(labels), bool)
        tables = {}
        claimed, free = self._by_source(layer, usable)
        is_named = bool(named_images(layer, self.folder))
        if layer.is_predicted:
            claimed, free = self._by_visit(layer, claimed, free)
        for image, rows in self._candidates(layer, claimed, free, report):
            if layer.is_predicted and image not in claimed:
                rows = rows[~self._lie_on(layer, rows, claimed)]  # drawn while looking at those
                if claimed and not len(rows):
                    continue
            grid = self.grids[image]
            shapes = _in_pixels(layer, layer.shapes[rows], grid)
            boxes = shapely.bounds(shapes).reshape(-1, 4)
            inside = ((boxes[:, 2:] > 0) & (boxes[:, :2] < [grid.width, grid.height])).all(1)
            rows = rows[inside]
            placed[rows] = True
            table = np.zeros((len(rows), COLUMNS))
            table[:, :4], table[:, LABEL], table[:, PLACE] = boxes[inside], labels[rows], rows + 1
            is_by_ground = ~np.isin(rows, claimed.get(image, [])) & (not is_named)
            is_predicted = layer.is_predicted and (
                image in claimed or any(is_filled(layer.fields["score"][row]) for row in rows)
            )
            tables[image] = Placed(layer, table, shapes[inside], is_by_ground, is_predicted)

        if len(usable) and not placed.any():
            cause = "No feature of a layer lies on a raster; check the layer's CRS"
            crs = layer.crs.to_string()[:40] if layer.crs else "no CRS"
            raise BadLabel(cause, f"{quoted(layer.name)} has {crs}")
        if len(off := usable[~placed[usable]]):
            what = "Features dropped for lying on no raster"
            report.count(what, layer.file, f"feature {off[0] + 1}", len(off))
            if 2 * len(off) > len(usable):
                detail = f"{len(off):,} of {len(usable):,} features lie on no raster"
                report.problem(layer.file, UNPAIRED, detail, f"feature {off[0] + 1}")
        if layer.crs is None and len(usable):
            report.count("Layers with no CRS, read in their rasters' coordinates", layer.file)
        return tables

    def areas(self, layer: VectorLayer) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
        """Yield each raster that some areas reach, with their rows, and their parts in pixels."""
        claimed, free = self._by_source(layer, np.flatnonzero(shapely.area(layer.shapes) > 0))
        for image, rows in self._candidates(layer, claimed, free, Report(self.folder.root)):
            # Only near the raster: the rest may lie where its CRS is undefined.
            outline, shapes = self._outline(layer, image), repaired(layer.shapes[rows])
            if outline is not None:
                step = outline.area**0.5 / _STEPS_PER_SIDE
                shapes = shapely.segmentize(
                    shapely.intersection(shapes, outline.buffer(step)), step
                )
            grid = self.grids[image]
            shapes = repaired(_in_pixels(layer, shapes, grid))
            frame = shapely.box(0, 0, grid.width, grid.height)
            yield image, rows, shapely.intersection(shapes, frame)

    def _outline(self, layer: VectorLayer, image: Path) -> Any:
        return self._footprints_for(layer).outlines[self._index[image]]

    def _footprints_for(self, layer: VectorLayer) -> Footprints:
        if (key := str(layer.crs)) not in self._footprints:
            self._footprints[key] = Footprints(list(self.grids.values()), layer.crs)
        return self._footprints[key]

    def _lie_on(self, layer: VectorLayer, rows: np.ndarray, images: Iterable[Path]) -> np.ndarray:
        outlines = [self._outline(layer, image) for image in images if image in self.grids]
        tree = shapely.STRtree(np.array(outlines, object))
        return np.isin(np.arange(len(rows)), tree.query(layer.shapes[rows], "intersects")[0])

    def _by_visit(
        self, layer: VectorLayer, claimed: dict[Path, list[int]], free: np.ndarray
    ) -> tuple[dict[Path, list[int]], np.ndarray]:
        """An object is reported once, so it also labels the other rasters of its visit."""
        named = [
            (area, self._by_source(area, np.arange(len(area.shapes)))[0])
            for area in self._reviewed
            if area.is_beside(layer)
        ]
        visit_of = {
            image: each.fields[VISIT][own[0]] if VISIT in each.fields else None
            for each, images in (*named, (layer, claimed))
            for image, own in images.items()
        }
        claimed = {image: [] for image in visit_of} | claimed
        if VISIT not in layer.fields:
            return claimed, free
        stated = np.array([row for row in free if is_filled(layer.fields[VISIT][row])], int)
        rows = np.concatenate([stated, *claimed.values()]).astype(int)
        visits = np.array(layer.fields[VISIT], object)[rows]
        tree = shapely.STRtree(layer.shapes[rows])
        for image, visit in visit_of.items():
            if image in self.grids and (outline := self._outline(layer, image)) is not None:
                near = tree.query(outline)
                claimed[image] = [*claimed[image], *rows[near[visits[near] == visit]].tolist()]
        return claimed, np.setdiff1d(free, stated)

    def _candidates(
        self, layer: VectorLayer, claimed: dict[Path, list[int]], free: np.ndarray, report: Report
    ) -> Iterator[tuple[Path, np.ndarray]]:
        """Each raster that the layer covers, with the features that may lie on it."""
        footprints = self._footprints_for(layer)
        tree = shapely.STRtree(layer.shapes[free])
        images = named = named_images(layer, self.folder)
        if not named:
            # A raster with no feature, but between some, is background.
            extent = shapely.box(*shapely.total_bounds(layer.shapes[free])) if len(free) else None
            reached = np.sort(footprints.tree.query(extent, predicate="intersects"))
            images = [self._images[index] for index in reached]
            if len(self._images) == 1 and self.grids[self._images[0]].transform is None:
                images = self._images

        split = self.folder.split_of(layer.file)
        for image in dict.fromkeys([*images, *claimed]):
            if image not in self.grids or (
                split and self.folder.split_of(image) not in (split, None)
            ):
                continue
            own = np.array(claimed.get(image, []), int)
            if self.grids[image].transform:
                near = free[tree.query(footprints.outlines[self._index[image]])]
                if named or image in claimed or len(near) or not claimed:
                    yield image, np.union1d(own, near)
            elif layer.crs:
                cause = "An image is not georeferenced, so map coordinates cannot be placed on it"
                report.problem(image, cause)
            else:
                # Pixel coordinates mean something on their own image only.
                yield image, own if claimed else free

    def _by_source(
        self, layer: VectorLayer, rows: np.ndarray
    ) -> tuple[dict[Path, list[int]], np.ndarray]:
        """The features that name the image on which they were found, and the others."""
        for field in filter(None, map(layer.field_like, SOURCE_FIELDS)):
            rows_of = defaultdict(list)
            for row in rows.tolist():
                rows_of[str(layer.fields[field][row])].append(row)
            claimed: dict[Path, list[int]] = defaultdict(list)
            free = []
            for source, own in rows_of.items():
                if image := self.folder.find_image(source, layer.file):
                    claimed[image] += own
                # One that names a missing image is not for another of the same ground.
                elif not source.lower().endswith(IMAGE_SUFFIXES):
                    free += own
            if claimed:
                return dict(claimed), np.array(sorted(free), int)
        return {}, rows


def _in_pixels(layer: VectorLayer, shapes: np.ndarray, grid: Georeference) -> np.ndarray:
    """Envelopes are taken in pixels: on a rotated grid, a map's envelope would be too large."""
    shapes = shapely.transform(shapes, lambda points: grid.to_pixels(points, layer.crs))
    if grid.transform is None and len(shapes) and (shapely.bounds(shapes)[:, 1] < 0).all():
        # A GIS draws a plain image below its x axis.
        shapes = shapely.transform(shapes, lambda points: points * [1, -1])
    return shapes
