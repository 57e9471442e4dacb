"""Roughly where a satellite scene lies that is not yet on a map, by its RPCs or control points."""

import math
from contextlib import suppress

import numpy as np
from rasterio.errors import RasterioError, TransformError
from rasterio.io import DatasetReader
from rasterio.transform import from_gcps, xy
from rasterio.warp import transform

from mmrs.imagery.camera import EARTH_RADIUS, Camera


def rough_view(dataset: DatasetReader) -> Camera | None:
    """Return a camera that would see the same ground, so that a stereo pair is not added up."""
    with suppress(RasterioError, TransformError, LookupError, TypeError, ValueError):
        # The middle, and the middles of the top and right edges.
        rows, columns = np.multiply([[0.5, 0, 0.5], [0.5, 0.5, 1]], np.c_[dataset.shape].T)
        points, crs = dataset.gcps
        if rpcs := dataset.rpcs:
            lonlat = xy(rpcs, rows, columns, np.full(3, rpcs.height_off))
        elif len(points) >= 3 and crs and (crs.is_geographic or crs.is_projected):
            lonlat = transform(crs, "EPSG:4326", *(from_gcps(points) @ (columns, rows)))
        else:
            return None
        longitude, latitude = np.radians(lonlat)
        east = np.sin(longitude - longitude[0]) * np.cos(latitude[0])
        _, top, right = EARTH_RADIUS * np.c_[east, latitude - latitude[0]]
        gsd = 2 * max(math.hypot(*top) / dataset.height, math.hypot(*right) / dataset.width)
        if 0 < gsd < math.inf:
            return Camera(None, (lonlat[0][0], lonlat[1][0]), math.degrees(math.atan2(*top)), gsd)
    return None
