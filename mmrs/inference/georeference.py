"""From pixels to map coordinates, longitudes and metres, all in float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mmrs.errors import UserError

WGS84 = "EPSG:4326"
_EARTH_CENTRED = "EPSG:4978"


@dataclass(frozen=True)
class Georeference:
    """A scene's affine transform, and its CRS if it has one."""

    transform: Any
    crs: Any = None

    @property
    def is_on_earth(self) -> bool:
        """False with no CRS, or with a site's own grid."""
        return self.crs is not None and (self.crs.is_projected or self.crs.is_geographic)

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) pixel x, y to the scene's own coordinates. (0, 0) is a pixel's corner."""
        matrix = np.array(self.transform, np.float64).reshape(3, 3)
        return points @ matrix[:2, :2].T + matrix[:2, 2]

    def to_lonlat(self, points: np.ndarray) -> np.ndarray:
        lonlat = reproject(self.to_map(points), self.crs, WGS84)
        lonlat[..., 0] -= 360 * np.round(lonlat[..., 0] / 360)
        return lonlat

    def sizes_in_metres(self, boxes: np.ndarray) -> np.ndarray:
        """(N, 2) ground lengths of the boxes' sides. Map units may be feet, degrees or Mercator."""
        lonlat = reproject(self.to_map(box_corners(boxes)[:, :3]), self.crs, WGS84)
        on_ellipsoid = np.concatenate([lonlat, np.zeros((len(boxes), 3, 1))], axis=2)
        corners = reproject(on_ellipsoid, WGS84, _EARTH_CENTRED)
        return np.linalg.norm(np.diff(corners, axis=1), axis=2)


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """(N, 4, 2): top left, top right, bottom right, bottom left."""
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def reproject(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """(..., 2 or 3) coordinates from one CRS to another, easting or longitude first."""
    from rasterio import warp
    from rasterio._err import CPLE_BaseError

    if not points.size:
        return points.copy()
    try:
        moved = np.array(warp.transform(source, target, *points.reshape(-1, points.shape[-1]).T))
    except CPLE_BaseError as error:
        raise UserError(f"coordinates do not fit their CRS, {source}: {error}") from error
    if not np.isfinite(moved).all():
        raise UserError(f"coordinates do not fit their CRS, {source}.")
    return moved.T.reshape(points.shape)
