"""What a drone's photo says of its camera, and of the ground under it."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from mmrs.geometry import RotatedBoxes
from mmrs.imagery.dates import AcquisitionTime, date_in

DAMAGED_TAGS = (
    ArithmeticError, LookupError, OSError, SyntaxError, TypeError, ValueError, struct.error,
)  # fmt: skip
_FILM_WIDTH, _FILM_DIAGONAL = 36.0, 43.27  # mm, to which a focal length's equivalent refers
_MM_IN_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}  # of FocalPlaneResolutionUnit
_LEAST_HEIGHT, _MOST_TILT = 3.0, 20.0  # metres above the take-off point; degrees from the nadir
# For a photo that does not say: the usual legal ceiling in metres, and a wide lens in mm.
_USUAL_HEIGHT, _USUAL_LENS = 120.0, 24.0
_OBLIQUE_REACH = 3  # times as far as a photo that looks down
_LONGEST_PAUSE = timedelta(hours=1)  # within one flight, as for a change of battery
EARTH_RADIUS = 6_371_000
_TOUCHING = 0.01  # IoU
_PHOTOS_AT_ONCE = 256


class Camera(NamedTuple):
    gsd: float | None  # metres a pixel, of a photo that looks down from a known height
    lonlat: tuple[float, float] | None
    yaw: float | None  # of the picture's top, in degrees clockwise from north
    widest_gsd: float = 0.0  # without `gsd`, a generous guess, only to tell what it may overlap
    tilt: float | None = None  # degrees from straight down
    device: str = ""  # its make, model and serial number
    taken_at: AcquisitionTime | None = None

    @property
    def is_oblique(self) -> bool:
        return self.tilt is not None and self.tilt > _MOST_TILT


def read_camera(exif: Image.Exif, xmp: object, size: tuple[int, int]) -> Camera | None:
    """Return None for a picture with no tags of a camera."""
    xmp = xmp.encode() if isinstance(xmp, str) else xmp if isinstance(xmp, bytes) else b""
    lens: dict = {}
    gps: dict = {}
    with suppress(*DAMAGED_TAGS):
        lens = exif.get_ifd(ExifTags.IFD.Exif)
        gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    names = exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model)
    device = " ".join(map(str, filter(None, (*names, lens.get(ExifTags.Base.BodySerialNumber)))))
    height, lonlat = _number(xmp, "AboveGroundAltitude", "RelativeAltitude"), _position(gps, xmp)
    # Some cameras write zero for every angle of the gimbal, wherever it points.
    is_unset = all(_number(xmp, f"Gimbal{axis}Degree") == 0 for axis in ("Roll", "Pitch", "Yaw"))
    tilt = None if is_unset else _tilt(xmp)
    if not (device or height or lonlat or tilt is not None):
        return None
    focal = _focal_pixels(lens, size)
    yaws = "GimbalYawDegree", "CameraYawDegree", "Camera:Yaw", "FlightYawDegree"
    taken_at = date_in({"datetime": str(lens.get(ExifTags.Base.DateTimeOriginal))})
    camera = Camera(None, lonlat, _number(xmp, *yaws[is_unset:]), 0.0, tilt, device, taken_at)
    if not height or height < _LEAST_HEIGHT:
        height, is_unset = max(_USUAL_HEIGHT, _altitude(gps)), True
    gsd = height / (focal or _USUAL_LENS / _FILM_WIDTH * max(size))
    if camera.is_oblique:
        return camera._replace(widest_gsd=_OBLIQUE_REACH * gsd, yaw=None)
    return camera._replace(gsd=gsd if focal and not is_unset else None, widest_gsd=gsd)


def _number(xmp: bytes, *names: str) -> float | None:
    """XMP may hold a value as an attribute or as an element, and as a fraction."""
    value = r"""(?:\s*=\s*["']|>)\s*([+-]?\d{1,12}(?:\.\d+)?)(?:/([1-9]\d{0,11}))?\s*["'<]"""
    for name in names:
        if found := re.search(rf"{'' if ':' in name else ':'}{name}{value}".encode(), xmp):
            return float(found[1]) / float(found[2] or 1)
    return None


def _tilt(xmp: bytes) -> float | None:
    """DJI, Parrot and Skydio count the pitch from the horizon, and Pix4D's tags from the nadir."""
    pitch = _number(xmp, "GimbalPitchDegree", "CameraPitchDegree")
    if pitch is None:
        pitch = _number(xmp.partition(b":CameraOrientationNED")[2], "Pitch")
    if pitch is not None:
        return abs(pitch + 90)
    if (pitch := _number(xmp, "Camera:Pitch")) is None:
        return None
    cosines = np.cos(np.radians([pitch, _number(xmp, "Camera:Roll") or 0]))
    return math.degrees(math.acos(cosines[0] * abs(cosines[1])))


def _focal_pixels(tags: dict, size: tuple[int, int]) -> float | None:
    """Return the focal length in the photo's present pixels, since it may have been shrunk."""
    with suppress(*DAMAGED_TAGS):
        if equivalent := tags.get(ExifTags.Base.FocalLengthIn35mmFilm):
            # A picture that is wider than film is a crop of the sensor, and keeps its width.
            width = min(_FILM_WIDTH, _FILM_DIAGONAL * max(size) / math.hypot(*size))
            focal = float(equivalent) / width * max(size)
        else:
            unit = _MM_IN_UNIT[tags.get(ExifTags.Base.FocalPlaneResolutionUnit, 2)]
            shrunk = size[0] / tags.get(ExifTags.Base.ExifImageWidth, size[0])
            density = float(tags[ExifTags.Base.FocalPlaneXResolution]) / unit * shrunk
            focal = float(tags[ExifTags.Base.FocalLength]) * density
        return focal if 0 < focal < math.inf else None
    return None


def _position(tags: dict, xmp: bytes) -> tuple[float, float] | None:
    # Some of DJI's cameras misspell the tag.
    longitude, latitude = _number(xmp, "GpsLongitude", "GpsLongtitude"), _number(xmp, "GpsLatitude")
    with suppress(*DAMAGED_TAGS):
        longitude, latitude = (
            float(np.dot(np.array(tags[key], float), [1, 1 / 60, 1 / 3600]))
            * (-1 if tags.get(key - 1) in ("W", "S") else 1)
            for key in (ExifTags.GPS.GPSLongitude, ExifTags.GPS.GPSLatitude)
        )
    if longitude is None or latitude is None or not (longitude or latitude):  # as with no fix
        return None
    return (longitude, latitude) if abs(longitude) <= 180 and abs(latitude) < 90 else None


def _altitude(tags: dict) -> float:
    """Metres above the sea, which few cameras are higher above the ground than."""
    with suppress(*DAMAGED_TAGS):
        if 0 < (altitude := float(tags[ExifTags.GPS.GPSAltitude])) < 20_000:
            return altitude
    return 0.0


def flights(devices: Sequence[str], times: Sequence[AcquisitionTime | None]) -> list[list[int]]:
    """Group the photos of one camera that no long pause parts, the earliest flight first."""
    dated, undated = defaultdict(list), defaultdict(list)
    for index, (device, taken) in enumerate(zip(devices, times, strict=True)):
        if taken:
            dated[device].append((taken.time, index))
        else:
            undated[device].append(index)
    found = []
    for photos in map(sorted, dated.values()):
        found.append(photos[:1])
        for (before, _), (time, index) in pairwise(photos):
            if time - before >= _LONGEST_PAUSE:
                found.append([])
            found[-1].append((time, index))
    return [*([index for _, index in flight] for flight in sorted(found)), *undated.values()]


def overlapping(cameras: Sequence[Camera], sizes: Sequence[tuple[int, int]]) -> np.ndarray:
    """Return which of these photos, all with a position, may share ground with another."""
    from scipy.spatial import KDTree

    longitude, latitude = np.radians([camera.lonlat or (0, 0) for camera in cameras]).T
    ring = np.cos(latitude)
    places = (
        EARTH_RADIUS * np.c_[ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]
    )
    halves = np.array(sizes) * [[(camera.gsd or camera.widest_gsd) / 2] for camera in cameras]
    # With no heading, the long side may lie either way.
    is_unknown = np.array([camera.yaw is None for camera in cameras])
    halves[is_unknown] = halves[is_unknown].max(1, keepdims=True)
    yaw = np.radians([camera.yaw or 0 for camera in cameras])
    axes = np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]]).transpose(2, 0, 1)
    corners = (halves[:, None] * [[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes
    tree, radii = KDTree(places), np.hypot(*halves.T)
    overlaps = np.zeros(len(cameras), bool)

    def compare(a: np.ndarray, b: np.ndarray) -> None:
        a, b = a[a != b], b[a != b]
        east = np.sin(longitude[b] - longitude[a]) * ring[a]
        moved = corners[b] + EARTH_RADIUS * np.c_[east, latitude[b] - latitude[a]][:, None]
        iou = RotatedBoxes.of_corners(corners[a]).paired_overlap(RotatedBoxes.of_corners(moved))
        overlaps[a[iou > _TOUCHING]] = overlaps[b[iou > _TOUCHING]] = True

    # In a survey every photo overlaps its nearest, which spares comparing all that are in reach.
    compare(np.arange(len(cameras)).repeat(2), tree.query(places, 2)[1].ravel())
    for some in np.array_split(np.flatnonzero(~overlaps), 1 + len(cameras) // _PHOTOS_AT_ONCE):
        if len(some):
            near = tree.query_ball_point(places[some], radii[some] + radii.max())
            compare(some.repeat(list(map(len, near))), np.concatenate(near).astype(int))
    return overlaps
