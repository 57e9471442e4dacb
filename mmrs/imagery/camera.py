"""What a drone's photo says of the ground under it."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from mmrs.geometry import RotatedBoxes

_FILM_WIDTH, _FILM_DIAGONAL = 36.0, 43.27  # mm, to which a focal length's equivalent refers
_MM_IN_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}  # of FocalPlaneResolutionUnit
_LEAST_HEIGHT, _MOST_TILT = 3.0, 20.0  # metres above the take-off point; degrees from the nadir
_EARTH_RADIUS = 6_371_000
_TOUCHING = 0.01  # IoU


class Camera(NamedTuple):
    gsd: float  # metres a pixel
    lonlat: tuple[float, float] | None
    yaw: float | None  # of the picture's top, in degrees clockwise from north


def read_camera(image: Image.Image) -> Camera | None:
    """Return it for a photo that looks down, and that states its height and its focal length."""
    xmp = image.info.get("xmp")
    if not isinstance(xmp, bytes) or not (
        height := _number(xmp, "AboveGroundAltitude", "RelativeAltitude")
    ):
        return None
    pitch = _number(xmp, "GimbalPitchDegree")
    if height < _LEAST_HEIGHT or (pitch is not None and abs(pitch + 90) > _MOST_TILT):
        return None
    exif = Image.Exif()
    with suppress(ArithmeticError, LookupError, OSError, SyntaxError, TypeError, ValueError):
        exif.load(image.info.get("exif", b""))
        gsd = height / _focal_pixels(exif.get_ifd(ExifTags.IFD.Exif), image.size)
        if 0 < gsd < math.inf:
            yaw = _number(xmp, "GimbalYawDegree", "FlightYawDegree")
            return Camera(gsd, _position(exif.get_ifd(ExifTags.IFD.GPSInfo)), yaw)
    return None


def _number(xmp: bytes, *names: str) -> float | None:
    """XMP may hold a value as an attribute or as an element."""
    for name in names:
        if found := re.search(
            rf':{name}(?:="|>)\s*([+-]?\d{{1,6}}(?:\.\d+)?)\s*["<]'.encode(), xmp
        ):
            return float(found[1])
    return None


def _focal_pixels(tags: dict, size: tuple[int, int]) -> float:
    """Return the focal length in the photo's present pixels, since it may have been shrunk."""
    if equivalent := tags.get(ExifTags.Base.FocalLengthIn35mmFilm):
        # A picture that is wider than film is a crop of the sensor, and keeps its width.
        width = min(_FILM_WIDTH, _FILM_DIAGONAL * max(size) / math.hypot(*size))
        return float(equivalent) / width * max(size)
    unit = _MM_IN_UNIT[tags.get(ExifTags.Base.FocalPlaneResolutionUnit, 2)]
    shrunk = size[0] / tags.get(ExifTags.Base.ExifImageWidth, size[0])
    density = float(tags[ExifTags.Base.FocalPlaneXResolution]) / unit * shrunk
    return float(tags[ExifTags.Base.FocalLength]) * density


def _position(tags: dict) -> tuple[float, float] | None:
    with suppress(KeyError):
        longitude, latitude = (
            float(np.dot(np.array(tags[key], float), [1, 1 / 60, 1 / 3600]))
            * (-1 if tags[key - 1] in ("W", "S") else 1)
            for key in (ExifTags.GPS.GPSLongitude, ExifTags.GPS.GPSLatitude)
        )
        if 0 < abs(longitude) <= 180 and abs(latitude) < 90:  # with no fix, cameras write 0
            return longitude, latitude
    return None


def overlapping(cameras: Sequence[Camera], sizes: Sequence[tuple[int, int]]) -> np.ndarray:
    """Return which of these photos, all with a position, share ground with another."""
    from scipy.spatial import KDTree

    longitude, latitude = np.radians([camera.lonlat or (0, 0) for camera in cameras]).T
    ring = np.cos(latitude)
    places = (
        _EARTH_RADIUS * np.c_[ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]
    )
    halves = np.array([np.multiply(s, c.gsd / 2) for c, s in zip(cameras, sizes, strict=True)])
    # With no heading, only a square within the circle that every heading covers is sure.
    is_unknown = np.array([camera.yaw is None for camera in cameras])
    halves[is_unknown] = halves[is_unknown].min(1, keepdims=True) / math.sqrt(2)
    yaw = np.radians([camera.yaw or 0 for camera in cameras])
    axes = np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]).transpose(2, 0, 1)
    corners = (halves[:, None] * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes
    a, b = KDTree(places).query_pairs(2 * np.hypot(*halves.T).max(), output_type="ndarray").T
    east = np.sin(longitude[b] - longitude[a]) * ring[a]
    moved = corners[b] + _EARTH_RADIUS * np.c_[east, latitude[b] - latitude[a]][:, None]
    do = (
        RotatedBoxes.of_corners(corners[a]).paired_overlap(RotatedBoxes.of_corners(moved))
        > _TOUCHING
    )
    return np.isin(np.arange(len(cameras)), [a[do], b[do]])
