"""Which rasters a layer's features lie on, and where in their pixels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

from mmrs.datasets.discovery.folder import Folder, folded
from mmrs.datasets.formats.vector_layers import Layer
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.datasets.splits.ground import Footprints
from mmrs.geometry import Georeference

LABELS_AFFIX = re.compile(r"^(labels?|annotations?)[_ .-]|[_ .-](labels?|annotations?|boxes)$")
SOURCE_FIELDS = ("source", "sourcefile", "filename", "image", "imagepath")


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

    def place(self, layer: Layer, labels: np.ndarray, report: Report) -> dict[Path, np.ndarray]:
        """A draft's table for each raster that the layer covers. Labels below 0 are left out."""
        usable = np.flatnonzero(labels >= 0)
        placed = np.zeros(len(labels), bool)
        tables = {}
        for image, rows in self._candidates(layer, usable, report):
            grid = self.grids[image]
            boxes = _pixel_boxes(layer, rows, grid)
            inside = ((boxes[:, 2:] > 0) & (boxes[:, :2] < [grid.width, grid.height])).all(1)
            rows, boxes = rows[inside], boxes[inside]
            placed[rows] = True
            tables[image] = np.column_stack(
                [boxes, labels[rows], np.zeros((len(rows), 2)), rows + 1]
            )

        if len(usable) and not placed.any():
            cause = "No feature of a layer lies on a raster; check the layer's CRS"
            crs = layer.crs.to_string()[:40] if layer.crs else "no CRS"
            raise BadLabel(cause, f"{quoted(layer.name)} has {crs}")
        if len(off := usable[~placed[usable]]):
            what = "Features dropped for lying on no raster"
            report.count(what, layer.file, f"feature {off[0] + 1}", len(off))
        if layer.crs is None and len(usable):
            report.count("Layers with no CRS, read in their rasters' coordinates", layer.file)
        return tables

    def _candidates(
        self, layer: Layer, usable: np.ndarray, report: Report
    ) -> Iterator[tuple[Path, np.ndarray]]:
        """Each raster that the layer covers, with the features that may lie on it."""
        if (key := str(layer.crs)) not in self._footprints:
            self._footprints[key] = Footprints(list(self.grids.values()), layer.crs)
        footprints = self._footprints[key]
        claimed, free = self._by_source(layer, usable)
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
        if (field := layer.field_like(*SOURCE_FIELDS)) is None:
            return {}, rows
        rows_of = defaultdict(list)
        for row in rows.tolist():
            rows_of[str(layer.fields[field][row])].append(row)
        claimed: dict[Path, list[int]] = defaultdict(list)
        free = []
        for source, own in rows_of.items():
            if image := self.folder.find_image(source, layer.file):
                claimed[image] += own
            else:
                free += own
        return dict(claimed), np.array(sorted(free), int)


def _pixel_boxes(layer: Layer, rows: np.ndarray, grid: Georeference) -> np.ndarray:
    """Envelopes are taken in pixels: on a rotated grid, a map's envelope would be too large."""
    shapes = shapely.transform(layer.shapes[rows], lambda xy: grid.to_pixels(xy, layer.crs))
    boxes = shapely.bounds(shapes).reshape(-1, 4)
    if grid.transform is None and len(boxes) and (boxes[:, 1] < 0).all():
        # A GIS draws a plain image below its x axis.
        boxes = boxes[:, [0, 3, 2, 1]] * [1, -1, 1, -1]
    return boxes
