"""Which rasters show the same ground."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.splits.scenes import linked_groups
from mmrs.geometry import WGS84, CoordinateError, Georeference

# Neighbouring tiles of a mosaic share a few pixels, and are still different ground.
LEAST_SHARED_AREA = 0.01


class Footprints:
    """Each grid's outline in `crs`, or None, and a spatial index of them."""

    def __init__(self, grids: Sequence[Georeference], crs: Any) -> None:
        self.outlines = np.empty(len(grids), object)
        for index, grid in enumerate(grids):
            # A raster that cannot be drawn in the labels' CRS lies far from them.
            with suppress(CoordinateError):
                if grid.transform:
                    self.outlines[index] = shapely.make_valid(shapely.Polygon(grid.outline(crs)))
        self.tree = shapely.STRtree(self.outlines)


def overlapping(grids: Sequence[Georeference]) -> list[list[int]]:
    """Groups of indices of grids that are linked by shared ground."""
    known = [grid.crs for grid in grids if grid.crs]
    crs = None if all(crs == known[0] for crs in known) else WGS84
    footprints = Footprints(grids, crs)
    outlines = footprints.outlines
    first, second = footprints.tree.query(outlines)
    shared = shapely.area(shapely.intersection(outlines[first], outlines[second]))
    areas = shapely.area(outlines)
    linked = shared > LEAST_SHARED_AREA * np.minimum(areas[first], areas[second])
    keys = [[index] for index in range(len(grids))]
    for one, other in zip(first[linked].tolist(), second[linked].tolist(), strict=True):
        keys[one].append(other)
    return linked_groups(keys)
