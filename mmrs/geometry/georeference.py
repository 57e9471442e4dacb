"""Between an image's pixels and map coordinates, longitudes and metres, all in float64."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mmrs.geometry.affine import map_points
from mmrs.geometry.boxes import Boxes

WGS84 = "EPSG:4326"
_EARTH_CENTRED = "EPSG:4978"
_POINTS_PER_EDGE = 16  # a straight edge in one CRS is a curve in another


class CoordinateError(ValueError):
    """Points that cannot be converted from one CRS to another."""


@dataclass(frozen=True)
class Georeference:
    """An image's size and place. With no transform, its map coordinates are its pixels.

    Where a method takes a `crs`, None stands for the image's own.
    """

    width: int
    height: int
    transform: Any = None  # affine.Affine, from pixels to the map
    crs: Any = None  # rasterio.crs.CRS
    gsd: float | None = None  # metres a pixel, of a photo that knows only those

    @property
    def is_on_earth(self) -> bool:
        """False with no CRS, or with a site's own grid."""
        return self.crs is not None and (self.crs.is_projected or self.crs.is_geographic)

    @property
    def wkt(self) -> str | None:
        """Its CRS, with nothing lost."""
        return _wkt(self.crs) if self.crs else None

    def to_map(self, pixels: np.ndarray, crs: Any = None) -> np.ndarray:
        """(..., 2) points."""
        if self.transform is None:
            return pixels
        return reproject(map_points(pixels, _matrix(self.transform)), self.crs, crs)

    def to_pixels(self, points: np.ndarray, crs: Any = None) -> np.ndarray:
        if self.transform is None:
            return points
        points = reproject(points, crs, self.crs)
        if self.crs is not None and self.crs.is_geographic:
            # The longitude nearest to the image, which may run past 180 degrees.
            middle = self.to_map(np.array([self.width, self.height]) / 2)[0]
            points = points - [360, 0] * np.round((points[..., :1] - middle) / 360)
        return map_points(points, _matrix(~self.transform))

    def from_image(self, pixels: np.ndarray, other: "Georeference") -> np.ndarray:
        """Another image's pixels as this one's."""
        return self.to_pixels(other.to_map(pixels), other.crs)

    def to_layer(self, pixels: np.ndarray) -> np.ndarray:
        """Where a GIS draws these pixels. It hangs a plain image below its x axis."""
        return pixels * [1, -1] if self.transform is None else self.to_map(pixels)

    def to_lonlat(self, pixels: np.ndarray) -> np.ndarray:
        lonlat = self.to_map(pixels, WGS84)
        lonlat[..., 0] -= 360 * np.round(lonlat[..., 0] / 360)
        return lonlat

    def outline(self, crs: Any = None) -> np.ndarray:
        """(K, 2) points round the image's edge."""
        (corners,) = Boxes([0, 0, self.width, self.height]).corners
        edges = np.linspace(corners, np.roll(corners, -1, 0), _POINTS_PER_EDGE, False, axis=1)
        return self.to_map(edges.reshape(-1, 2), crs)

    def extents(self, crs: Any, margin: float) -> np.ndarray:
        """(K, 4) boxes that hold the image in a CRS, grown by a share of its size.

        In degrees there is one on each side of the antimeridian, and one reaches a pole in it.
        """
        (x, y), turns = self.outline(crs).T, [0]
        if crs and crs.is_geographic:
            x, turns = np.unwrap(np.append(x, x[0]), period=360), [-360, 0, 360]
            if abs(x[-1] - x[0]) > 180:  # the outline goes round a pole
                x, y = np.array([-180, 180]), np.append(y, 90 * np.sign(y.mean()))
        low, high = np.array([x.min(), y.min()]), np.array([x.max(), y.max()])
        box = np.hstack([low - margin * (high - low), high + margin * (high - low)])
        return box + np.outer(turns, [1, 0, 1, 0])

    def sides_in_metres(self, boxes: Boxes) -> np.ndarray:
        """(N, 2) lengths on the ground, or NaN. Map units may be feet, degrees or Mercator's."""
        if not self.is_on_earth:
            return np.full((len(boxes), 2), np.nan)
        return np.linalg.norm(np.diff(self._in_space(boxes.corners[:, :3])[1], axis=1), axis=2)

    @cached_property
    def middle_pixel(self) -> tuple[float, float]:
        """Metres across and down it."""
        x, y = self.width / 2, self.height / 2
        across, down = self.sides_in_metres(Boxes([x, y, x + 1, y + 1]))[0].tolist()
        return across, down

    def measure(self, boxes: Boxes) -> np.ndarray:
        """(N, 3) lengths and widths in metres, and the lengths' degrees from true north, or NaN.

        The degrees run clockwise, from 0 up to 180.
        """
        if not self.is_on_earth:
            return np.full((len(boxes), 3), np.nan)
        lonlat, corners = self._in_space(boxes.corners[:, :3])
        edges = np.diff(corners, axis=1)
        sides = np.linalg.norm(edges, axis=2)
        x, y, z = edges[np.arange(len(boxes)), sides.argmax(1)].T
        longitude, latitude = np.radians(lonlat[:, 1]).T
        east = y * np.cos(longitude) - x * np.sin(longitude)
        outward = x * np.cos(longitude) + y * np.sin(longitude)
        north = z * np.cos(latitude) - outward * np.sin(latitude)
        degrees = np.degrees(np.arctan2(east, north)).round(2) % 180
        return np.column_stack([sides.max(1), sides.min(1), degrees])

    def _in_space(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Longitudes and latitudes, and metres from the Earth's centre."""
        lonlat = self.to_map(pixels, WGS84)
        on_ellipsoid = np.concatenate([lonlat, np.zeros_like(lonlat[..., :1])], axis=-1)
        return lonlat, reproject(on_ellipsoid, WGS84, _EARTH_CENTRED)


def reproject(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """(..., 2 or 3) coordinates, easting or longitude first. An unknown CRS equals any other."""
    if source is None or target is None or not points.size or source is target or source == target:
        return points
    from rasterio import Env, warp
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    columns = points.reshape(-1, points.shape[-1]).T
    try:
        with Env():  # or GDAL would print its errors too
            moved = np.array(warp.transform(source, target, *columns))
        if not np.isfinite(moved).all():
            raise ValueError("they lie outside its area of use")
    except (CPLE_BaseError, RasterioError, ValueError) as error:
        raise CoordinateError(f"coordinates do not fit their CRS, {source}: {error}") from error
    return moved.T.reshape(points.shape)


@lru_cache(maxsize=64)
def _wkt(crs: Any) -> str:
    return crs.to_wkt(version="WKT2_2019")


def _matrix(transform: Any) -> np.ndarray:
    return np.array(transform, np.float64).reshape(3, 3)
