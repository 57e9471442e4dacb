"""A layer's scenes: the ground that was searched in each, and the grid that cuts it into plots."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import CRS, Affine

from mmrs.geometry import Georeference, Objects
from mmrs.geometry.ground import OFF_THE_BORDER, polygons_in
from mmrs.imagery.deliveries.finding import stored_file
from mmrs.imagery.visits import OFF_THE_MAP
from mmrs.layer.schema import OBJECTS_ACROSS_A_PLOT, SceneInfo


def plot_edges(
    length: int, object_side: float, across: float = OBJECTS_ACROSS_A_PLOT
) -> np.ndarray:
    """The whole pixels at which an image's side is cut into equal plots."""
    count = int(np.clip(round(length / (across * object_side)), 1, length))
    return np.arange(count + 1) * length // count


class CountingUnit(NamedTuple):
    """Scenes that are added up: a visit or, where its photos overlap, one of them."""

    visit: int
    photo: str = ""

    @property
    def fields(self) -> dict[str, Any]:
        return self._asdict() if self.photo else {"visit": self.visit}


@dataclass(eq=False)
class SearchedScene:
    """One scene of a job, in its own pixels.

    A cell is a square of its grid, whether or not it is ever drawn as a plot. Cells are numbered
    across the whole layer, row by row from each scene's `first_cell`.
    """

    number: int  # in the record
    info: SceneInfo
    grounds: dict[str, Any]  # by area; what two neighbours share is only in the earlier one's
    first_cell: int
    detections: Objects  # as the model gave them, with its neighbours' that lie on its ground
    low_confidence: Objects  # under the threshold, and so in no layer of features

    @cached_property
    def place(self) -> Georeference:
        (width, height), grid, crs = self.info.size, self.info.transform, self.info.crs
        return Georeference(width, height, grid and Affine(*grid), crs and CRS.from_wkt(crs))

    @cached_property
    def ground(self) -> Any:
        return shapely.union_all(list(self.grounds.values()))

    @property
    def is_placed(self) -> bool:
        """Pictures with no place all lie on one another in a layer."""
        return self.info.transform is not None and self.info.visit != OFF_THE_MAP

    @property
    def acquisition(self) -> int | str:
        """What a feature must state to be of this scene: its visit, or a picture's name."""
        return self.info.visit if self.is_placed else self.info.source

    @property
    def unit(self) -> CountingUnit:
        return CountingUnit(self.info.visit, self.info.source if self.info.overlaps else "")

    def files(self, layer: Path) -> list[Path]:
        """Where its image is: in relation to the layer first, and then where it lay."""
        paths = (layer.absolute().parent / each for each in self.info.paths)
        return [path for path in paths if stored_file(path).is_file()]

    def to_pixels(self, shapes: Any, crs: Any) -> Any:
        """Shapes of a layer in that CRS, in this scene's pixels."""
        if self.place.transform is None:
            return shapely.transform(shapes, self.place.to_layer)
        crs = crs if self.place.is_on_earth else None
        return shapely.transform(shapes, lambda xy: self.place.to_pixels(xy, crs))

    def to_layer(self, shapes: Any, crs: Any) -> Any:
        if not self.place.is_on_earth:
            return shapely.transform(shapes, self.place.to_layer)
        return shapely.transform(shapes, lambda xy: self.place.to_map(xy, crs))

    @cached_property
    def edges(self) -> list[np.ndarray]:
        info = self.info
        return [
            plot_edges(length, side, info.across)
            for length, side in zip(info.size, info.object, strict=True)
        ]

    @property
    def cell_count(self) -> int:
        return (len(self.edges[0]) - 1) * (len(self.edges[1]) - 1)

    def cell_of(self, centres: np.ndarray) -> np.ndarray:
        column, row = (
            np.searchsorted(edges[1:-1], coordinates)
            for edges, coordinates in zip(self.edges, (centres + OFF_THE_BORDER).T, strict=True)
        )
        return self.first_cell + row * (len(self.edges[0]) - 1) + column

    @cached_property
    def _by_cell(self) -> list[tuple[np.ndarray, np.ndarray]]:
        cells = (self.cell_of(o.boxes.centres) for o in (self.detections, self.low_confidence))
        return [(np.sort(each), np.argsort(each, kind="stable")) for each in cells]

    def found_in(self, cell: int) -> tuple[Objects, Objects]:
        """A cell's detections, and its low-confidence ones."""
        sure, low = (
            rows[slice(*np.searchsorted(cells, [cell, cell + 1]))] for cells, rows in self._by_cell
        )
        return self.detections[sure], self.low_confidence[low]

    def boxes_of(self, cells: Any) -> Any:
        xs, ys = self.edges
        row, column = divmod(cells - self.first_cell, len(xs) - 1)
        return shapely.box(xs[column], ys[row], xs[column + 1], ys[row + 1])

    def ground_of(self, cell: int) -> Any:
        """The searched part of a cell."""
        return polygons_in(self.boxes_of(cell).intersection(self.ground))

    def cells_under(self, ground: Any) -> tuple[np.ndarray, np.ndarray]:
        """The cells that have some of this ground, and its area in each, in typical objects."""
        if not ground.area:
            return np.zeros(0, int), np.zeros(0)
        columns_in_a_row = len(self.edges[0]) - 1
        ends = self.cell_of(np.reshape(ground.bounds, (2, 2)) - [[1], [0]])
        (top, bottom), (left, right) = divmod(ends - self.first_cell, columns_in_a_row)
        rows, columns = np.mgrid[top : bottom + 1, left : right + 1].reshape(2, -1)
        cells = self.first_cell + rows * columns_in_a_row + columns
        boxes = self.boxes_of(cells)
        shapely.prepare(ground)
        areas = shapely.area(boxes) * shapely.intersects(ground, boxes)
        is_cut = (areas > 0) & ~shapely.contains(ground, boxes)
        areas[is_cut] = shapely.area(shapely.intersection(ground, boxes[is_cut]))
        return cells[areas >= 1], areas[areas >= 1] / np.prod(self.info.object)
