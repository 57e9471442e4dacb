"""Which rasters a layer's features lie on, and where in their pixels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from mmrs.datasets.discovery.folder import Folder, folded
from mmrs.datasets.formats.drafts import COLUMNS, LABEL, PLACE, UNPAIRED
from mmrs.datasets.formats.vector_layers import SOURCE_FIELDS, Layer
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.datasets.splits.ground import Footprints, in_degrees
from mmrs.geometry import Georeference, reproject
from mmrs.imagery import IMAGE_SUFFIXES

LABELS_AFFIX = re.compile(r"^(labels?|annotations?)[_ .-]|[_ .-](labels?|annotations?|boxes)$")


class Placed(NamedTuple):
    """Those of a layer's features that lie on one raster."""

    layer: Layer
    table: np.ndarray  # as a draft's
    shapes: np.ndarray  # in pixels
    is_by_ground: np.ndarray  # for each, whether nothing but its position ties it to the raster


def named_images(layer: Layer, folder: Folder) -> list[Path]:
    """The rasters that a layer is named after: scene.gpkg or scene_labels.gpkg for scene.tif."""
    stem = folded(layer.file.stem)
    by_stem = folder.images_by_stem
    return by_stem.get(stem) or by_stem.get(LABELS_AFFIX.sub("", stem), [])


class Rasters:
    """A feature goes on every raster under it, unless it or its layer names one."""

    def __init__(self, grids: dict[Path, Georeference], folder: Folder) -> None:
        self.grids, self.folder = grids, folder
        self._images = list(grids)
        self._index = {image: index for index, image in enumerate(grids)}
        self._footprints: dict[str, Footprints] = {}

    def place(self, layer: Layer, labels: np.ndarray, report: Report) -> dict[Path, Placed]:
        """What lies on each raster that the layer covers. Labels below 0 are left out."""
        usable = np.flatnonzero(labels >= 0)
        placed = np.zeros(len(labels), bool)
        tables = {}
        claimed, free = self._by_source(layer, usable)
        is_named = bool(named_images(layer, self.folder))
        for image, rows in self._candidates(layer, claimed, free, report):
            grid = self.grids[image]
            shapes = _in_pixels(layer, rows, grid)
            boxes = shapely.bounds(shapes).reshape(-1, 4)
            inside = ((boxes[:, 2:] > 0) & (boxes[:, :2] < [grid.width, grid.height])).all(1)
            rows = rows[inside]
            placed[rows] = True
            table = np.zeros((len(rows), COLUMNS))
            table[:, :4], table[:, LABEL], table[:, PLACE] = boxes[inside], labels[rows], rows + 1
            is_by_ground = ~np.isin(rows, claimed.get(image, [])) & (not is_named)
            tables[image] = Placed(layer, table, shapes[inside], is_by_ground)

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

    def _candidates(
        self, layer: Layer, claimed: dict[Path, list[int]], free: np.ndarray, report: Report
    ) -> Iterator[tuple[Path, np.ndarray]]:
        """Each raster that the layer covers, with the features that may lie on it."""
        if (key := str(layer.crs)) not in self._footprints:
            self._footprints[key] = Footprints(list(self.grids.values()), layer.crs)
        footprints = self._footprints[key]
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
                if named or len(own) or len(near) or not claimed:
                    yield image, np.union1d(own, near)
            elif layer.crs:
                cause = "An image is not georeferenced, so map coordinates cannot be placed on it"
                report.problem(image, cause)
            else:
                # Pixel coordinates mean something on their own image only.
                yield image, own if claimed else free

    def _by_source(
        self, layer: Layer, rows: np.ndarray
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


def _in_pixels(layer: Layer, rows: np.ndarray, grid: Georeference) -> np.ndarray:
    """Envelopes are taken in pixels: on a rotated grid, a map's envelope would be too large."""

    def to_pixels(points: np.ndarray) -> np.ndarray:
        if not in_degrees(grid.crs):
            return grid.to_pixels(points, layer.crs)
        # A raster's longitudes may run past 180, where a layer's start again from -180.
        points = reproject(points, layer.crs, grid.crs).copy()
        middle = grid.to_map(np.array([[grid.width, grid.height]]) / 2)[0, 0]
        points[:, 0] -= 360 * np.round((points[:, 0] - middle) / 360)
        return grid.to_pixels(points)

    shapes = shapely.transform(layer.shapes[rows], to_pixels)
    if grid.transform is None and len(shapes) and (shapely.bounds(shapes)[:, 1] < 0).all():
        # A GIS draws a plain image below its x axis.
        shapes = shapely.transform(shapes, lambda points: points * [1, -1])
    return shapes
