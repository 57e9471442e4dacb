"""Which rasters are neighbours in one view of the ground, and which are repeat visits to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import WGS84, CoordinateError, Georeference
from mmrs.imagery.dates import Taken
from mmrs.imagery.opening import open_scene

ONCE, APART = "once", "apart"
# Shares of the smaller footprint: up to these, two rasters only touch, overlap as neighbouring
# sheets do, or may yet be cut from one image.
_TOUCHING, _MARGIN, _CUT_OUT = 0.01, 0.3, 0.9
_SAMPLE_SIDE, _SAME_PIXELS = 96, 0.97


@dataclass(frozen=True)
class Footprint:
    source: str | Path
    place: Georeference
    taken: Taken | None = None

    @classmethod
    def read(cls, source: str | Path) -> "Footprint":
        with open_scene(source) as scene:
            return cls(source, scene.georeference, getattr(scene, "taken", None))


@dataclass(frozen=True)
class Visits:
    """Rasters are given by index. Those with one number never show the same ground at two times."""

    numbers: list[int]  # from 1, in order of date
    neighbours: dict[int, list[int]]  # those that touch it, and show the same objects
    unclear: list[tuple[int, int]]  # pairs that may be either, and are taken for repeats


def sort_visits(footprints: Sequence[Footprint], same_ground: str | None = None) -> Visits:
    """`same_ground` says for all of them whether shared ground counts `once`, or `apart`."""
    together, unclear, repeats = [], [], defaultdict(set)
    for a, b, shared, share in _touching(footprints):
        if same_ground == APART and share <= _TOUCHING:
            continue
        if same_ground:
            is_repeat: bool | None = same_ground == APART
        else:
            is_repeat = _is_repeat(footprints[a], footprints[b], shared, share)
        if is_repeat is None:
            unclear.append((a, b))
        if is_repeat is False:
            together.append((a, b))
        else:
            repeats[a].add(b)
            repeats[b].add(a)

    # January's west sheet also borders June's east one, so the nearest in time are joined first.
    times = [each.taken.time.toordinal() if each.taken else 0 for each in footprints]
    groups = [{index} for index in range(len(footprints))]
    neighbours = defaultdict(list)
    for a, b in sorted(together, key=lambda pair: abs(times[pair[0]] - times[pair[1]])):
        small, large = sorted((groups[a], groups[b]), key=len)
        if small is not large:
            if any(repeats[member] & large for member in small):
                continue
            large |= small
            for member in small:
                groups[member] = large
        neighbours[a].append(b)
        neighbours[b].append(a)

    numbers = [0] * len(footprints)
    for index in sorted(range(len(numbers)), key=lambda i: (times[i], str(footprints[i].taken))):
        if not numbers[index]:
            used = {numbers[other] for member in groups[index] for other in repeats[member]}
            number = next(each for each in count(1) if each not in used)
            for member in groups[index]:
                numbers[member] = number
    return Visits(numbers, dict(neighbours), unclear)


def _is_repeat(a: Footprint, b: Footprint, shared: Any, share: float) -> bool | None:
    if share <= _TOUCHING:
        return False
    differ = bool(a.taken and b.taken and a.taken.differs_from(b.taken))
    if a.taken and b.taken and a.taken.is_sure and b.taken.is_sure:
        is_one_view = share <= _CUT_OUT or (a.taken.has_hour and b.taken.has_hour)
        return differ or (False if is_one_view else None)
    if share <= _MARGIN or (share <= _CUT_OUT and _look_alike(a, b, shared)):
        return False
    return differ or None


def _touching(footprints: Sequence[Footprint]) -> Iterator[tuple[int, int, Any, float]]:
    """Each pair that meets, their shared ground in the first one's pixels, and its share."""
    placed = [index for index, each in enumerate(footprints) if each.place.is_on_earth]
    if len(placed) < 2:
        return
    import shapely

    owners, extents = [], []
    for index in placed:
        try:
            longitudes, latitudes = footprints[index].place.outline(WGS84).T
        except CoordinateError:
            continue  # its corners are off the Earth
        longitudes = np.unwrap(longitudes, period=360)
        extent = np.array([longitudes.min(), latitudes.min(), longitudes.max(), latitudes.max()])
        extent += np.ptp(latitudes) / 50 * np.array([-1, -1, 1, 1])
        for turn in range(int((extent[0] + 180) // 360), int((extent[2] + 180) // 360) + 1):
            owners.append(index)
            extents.append(shapely.box(*extent - [360 * turn, 0, 360 * turn, 0]))
    pairs = np.take(owners, shapely.STRtree(extents).query(np.array(extents, object))).T
    for a, b in np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0).tolist():
        place, other = footprints[a].place, footprints[b].place
        own = shapely.box(0, 0, place.width, place.height)
        try:
            theirs = shapely.make_valid(
                shapely.Polygon(place.to_pixels(other.outline(), other.crs))
            )
        except CoordinateError:
            continue
        if own.dwithin(theirs, 1.5):
            shared = own.intersection(theirs)
            yield a, b, shared, shared.area / min(own.area, theirs.area)


def _look_alike(a: Footprint, b: Footprint, shared: Any) -> bool:
    """Whether the middle of their shared ground has the same pixels in both."""
    import shapely

    steps = np.arange(_SAMPLE_SIDE) - _SAMPLE_SIDE // 2 + 0.5
    points = np.stack(np.meshgrid(steps, steps), 2).reshape(-1, 2)
    points += np.floor(shared.centroid.coords[0])
    points = points[shapely.contains_xy(shared, *points.T)]
    try:
        ours, theirs = _values(a, points), _values(b, b.place.from_image(points, a.place))
    except (UserError, ValueError):
        return False
    has_data = (ours != 0) & (theirs != 0)  # a collar is black
    ours, theirs = ours[has_data], theirs[has_data]
    if not len(ours):
        return False
    if not np.ptp(ours) or not np.ptp(theirs):
        return bool((ours == theirs).all())
    return bool(np.corrcoef(ours, theirs)[0, 1] > _SAME_PIXELS)


def _values(footprint: Footprint, points: np.ndarray) -> np.ndarray:
    with open_scene(footprint.source) as scene:
        cells = points.astype(int).clip(0, [scene.width - 1, scene.height - 1])
        (x, y), (width, height) = cells.min(0).tolist(), (np.ptp(cells, 0) + 1).tolist()
        scene.check_fits_memory(width, height)
        values, valid = scene.read_values((x, y, width, height))
    values = values if valid is None else values * valid[..., None]
    return np.nan_to_num(values[cells[:, 1] - y, cells[:, 0] - x].mean(1))
