"""Which rasters are neighbours in one view of the ground, and which are repeat visits to it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import CoordinateError, Georeference
from mmrs.imagery.camera import Camera, flights, overlapping
from mmrs.imagery.dates import AcquisitionTime
from mmrs.imagery.mosaic import Mosaic, may_be_collar
from mmrs.imagery.opening import open_scene
from mmrs.imagery.scene import BandLayout, Scene

ONCE, APART = "once", "apart"
EACH = "each"  # every file keeps its own detections, as a results file for scoring needs
_ONE_FOLDER = "folder"  # that the user called a visit
OFF_THE_MAP = 0  # the visit of a picture with no place, in a job that has maps too
# Shares of the smaller footprint. Up to the first, two rasters only touch. Beyond the second,
# they are no sheets of one mosaic, however alike they look.
_TOUCHING, _CUT_OUT = 0.01, 0.9
_SAMPLE_SIDE, _SAMPLES, _SAME_PIXELS = 96, 5, 0.97


@dataclass(frozen=True)
class Footprint:
    source: str | Path | Mosaic
    place: Georeference
    acquired_at: AcquisitionTime | None = None
    camera: Camera | None = None
    layout: BandLayout | None = None  # of one that may be a sheet of a mosaic

    @classmethod
    def read(cls, source: str | Path) -> "Footprint":
        with open_scene(source) as scene:
            return cls.of(source, scene)

    @classmethod
    def of(cls, source: str | Path, scene: Scene) -> "Footprint":
        camera, place = scene.camera or getattr(scene, "rough_view", None), scene.georeference
        acquired_at = getattr(scene, "acquired_at", None)
        if camera and camera.taken_at and not (acquired_at and acquired_at.is_sure):
            acquired_at = camera.taken_at
        return cls(source, place, acquired_at, camera, scene.layout if place.transform else None)


def are_two_acquisitions(one: Footprint, other: Footprint) -> bool:
    """Whether their metadata says so for sure."""
    a, b = one.acquired_at, other.acquired_at
    return bool(a and b and a.is_sure and b.is_sure and a.differs_from(b))


@dataclass(frozen=True)
class Visits:
    """Rasters are given by index. Those with one number never show the same ground at two times."""

    numbers: list[int]  # from 1, in the order of the folders that are visits, or else of date
    neighbours: dict[int, list[int]]  # those that touch it, and show the same objects
    # Photos that share ground with another of their visit, which therefore has no total.
    overlapping: frozenset[int] = frozenset()

    def has_no_total(self, index: int) -> bool:
        """Whether a raster's visit has photos that overlap."""
        return self.numbers[index] in self._with_overlaps

    @cached_property
    def _with_overlaps(self) -> set[int]:
        return {self.numbers[index] for index in self.overlapping}


class Unclear(Exception):
    """Its arguments are the indices of two rasters that may be one view, or two."""


def sort_visits(
    footprints: Sequence[Footprint],
    same_ground: str | None = None,
    folders: Sequence[Path | None] = (),
) -> Visits:
    """Raises `Unclear` unless `same_ground` says whether shared ground counts once or apart.

    Args:
        folders: For each raster, the folder that the user named to give it, if any. With 'apart'
            and more than one input, each is a visit.
    """
    placed = set(_placed(footprints))
    if same_ground == ONCE and len(placed) < len(footprints) > 1:
        name = footprints[min(set(range(len(footprints))) - placed)].source
        raise UserError(f"{name} has no CRS, so --same-ground once cannot tell what it overlaps.")
    given: dict[Path | None, list[int]] = defaultdict(list)
    are_visits = same_ground == APART and len(set(folders)) > 1
    for index in range(len(footprints)):
        given[folders[index] if are_visits else None].append(index)
    pairs, neighbours = _Pairs(footprints, placed), defaultdict[int, list[int]](list)
    visits: list[list[int]] = []
    for folder, members in given.items():
        if placed:
            pairs.same_ground = _ONE_FOLDER if folder else same_ground
            visits += _visits_of_maps([i for i in members if i in placed], pairs, neighbours)
        elif folder or not _overlapping_photos(footprints, members):
            visits.append(members)
        else:
            visits += _flights(footprints, members)
    numbers = [OFF_THE_MAP] * len(footprints)
    for number, members in enumerate(visits, 1):
        for index in members:
            numbers[index] = number
    pictures = [[i for i in range(len(footprints)) if i not in placed]] if placed else visits
    photos = (index for members in pictures for index in _overlapping_photos(footprints, members))
    return Visits(numbers, dict(neighbours), frozenset(photos))


def _visits_of_maps(
    placed: list[int], pairs: "_Pairs", neighbours: dict[int, list[int]]
) -> Iterator[list[int]]:
    """Where any ground is shown on two days, each day is a visit of its own."""
    footprints, days = pairs.footprints, _days(pairs.footprints, placed)
    day_of = {index: number for number, day in enumerate(days) for index in day}
    is_series = pairs.same_ground != ONCE and any(
        footprints[a].acquired_at and footprints[b].acquired_at and pairs.is_repeat(a, b, share)
        for a, b, share in (pairs.near(placed) if len(days) > 1 else ())
        if day_of[a] != day_of[b]
    )
    for members in days if is_series else [[index for day in days for index in day]]:
        groups, repeats = _linked(members, pairs, neighbours)
        numbers: dict[int, int] = {}
        visits: dict[int, list[int]] = defaultdict(list)
        for index in (index for index in members if index not in numbers):
            used = {numbers.get(other) for member in groups[index] for other in repeats[member]}
            number = next(each for each in count() if each not in used)
            numbers |= dict.fromkeys(groups[index], number)
            visits[number].extend(groups[index])
        yield from visits.values()


def _flights(footprints: Sequence[Footprint], members: list[int]) -> list[list[int]]:
    photos = [footprints[index] for index in members]
    devices = [photo.camera.device if photo.camera else "" for photo in photos]
    found = flights(devices, [photo.acquired_at for photo in photos])
    return [[members[photo] for photo in flight] for flight in found]


def _overlapping_photos(footprints: Sequence[Footprint], members: list[int]) -> list[int]:
    """Their positions are too rough to tell which objects they share."""
    cameras = {i: camera for i in members if (camera := footprints[i].camera) and camera.lonlat}
    if len(cameras) < 2:
        return []
    sizes = [(footprints[i].place.width, footprints[i].place.height) for i in cameras]
    return np.array(list(cameras))[overlapping(list(cameras.values()), sizes)].tolist()


def _placed(footprints: Sequence[Footprint]) -> list[int]:
    """Return those on the Earth or, with none, those on a grid such as a world file gives."""
    places = [each.place for each in footprints]
    return [i for i, place in enumerate(places) if place.is_on_earth] or [
        i for i, place in enumerate(places) if place.transform is not None
    ]


def _days(footprints: Sequence[Footprint], placed: list[int]) -> list[list[int]]:
    """Return the rasters of each day in turn, and then the undated. A pass may span midnight."""
    dated = sorted(
        (acquired_at.time, i, acquired_at)
        for i in placed
        if (acquired_at := footprints[i].acquired_at)
    )
    days = [[index for _, index, _ in dated[:1]]]
    for (*_, before), (_, index, acquired_at) in pairwise(dated):
        if acquired_at.differs_from(before) and acquired_at.time.date() != before.time.date():
            days.append([])
        days[-1].append(index)
    return list(filter(None, [*days, [i for i in placed if not footprints[i].acquired_at]]))


def _linked(
    members: list[int], pairs: "_Pairs", neighbours: dict[int, list[int]]
) -> tuple[dict[int, set[int]], dict[int, set[int]]]:
    """Return each raster's group of neighbours and its repeats, and add to `neighbours`."""
    together, repeats = [], defaultdict(set)
    for a, b, share in pairs.near(members):
        if (is_repeat := pairs.is_repeat(a, b, share)) is None:
            raise Unclear(a, b)
        if is_repeat:
            repeats[a].add(b)
            repeats[b].add(a)
        elif pairs.same_ground != EACH:
            together.append((a, b))
    # A sheet also borders the other visit's next sheet, so the nearest in time or name join first.
    rank = {index: number for number, index in enumerate(members)}
    groups = {index: {index} for index in members}
    for a, b in sorted(
        together, key=lambda pair: (pairs.gap(*pair), abs(rank[pair[0]] - rank[pair[1]]))
    ):
        small, large = sorted((groups[a], groups[b]), key=len)
        if small is not large:
            if any(repeats[member] & large for member in small):
                continue
            large |= small
            groups.update(dict.fromkeys(small, large))
        neighbours[a].append(b)
        neighbours[b].append(a)
    return groups, repeats


class _Pairs:
    """Rasters that meet, and what their dates and pixels say of each pair."""

    same_ground: str | None = None

    def __init__(self, footprints: Sequence[Footprint], placed: set[int]) -> None:
        self.footprints, self._outlines = footprints, None
        if len(placed) > 1:
            from mmrs.geometry.ground import Footprints

            nowhere = Georeference(1, 1)
            places = [f.place if i in placed else nowhere for i, f in enumerate(footprints)]
            self._outlines = Footprints.together(places)
        frames = [
            index
            for index, each in enumerate(footprints)
            if each.camera
            and each.camera.device
            and each.acquired_at
            and each.acquired_at.is_instant
        ]
        self._flight = {i: n for n, own in enumerate(_flights(footprints, frames), 1) for i in own}

    def near(self, members: list[int]) -> Iterator[tuple[int, int, float]]:
        return self._outlines.meeting(members) if self._outlines and members[1:] else iter(())

    def gap(self, a: int, b: int) -> float:
        one, other = self.footprints[a].acquired_at, self.footprints[b].acquired_at
        return abs(one.time - other.time).total_seconds() if one and other else 0

    def is_repeat(self, first: int, second: int, share: float) -> bool | None:
        """Return whether two rasters show one ground twice, or None if nothing tells."""
        a, b = self.footprints[first], self.footprints[second]
        if share <= _TOUCHING or self.same_ground == ONCE:
            return False
        if self.same_ground == EACH or (self.same_ground == APART and share > _CUT_OUT):
            return True
        if self._flight.get(first, 0) == self._flight.get(second):
            return False
        if self.same_ground == _ONE_FOLDER:  # only a whole second view cannot be of that visit
            return share > _CUT_OUT and (are_two_acquisitions(a, b) or not _look_alike(a, b))
        differ = bool(a.acquired_at and b.acquired_at and a.acquired_at.differs_from(b.acquired_at))
        if a.acquired_at and b.acquired_at and a.acquired_at.is_sure and b.acquired_at.is_sure:
            if differ or (a.acquired_at.has_hour and b.acquired_at.has_hour):
                return differ
            if share <= _CUT_OUT and not self.same_ground:
                return False
        if share <= _CUT_OUT and _look_alike(a, b):
            return False
        return differ or self.same_ground == APART or None


def _look_alike(a: Footprint, b: Footprint) -> bool:
    """Return whether patches across their shared ground are the same, where both have data."""
    import shapely

    try:
        outline = shapely.Polygon(a.place.to_pixels(b.place.outline(), b.place.crs))
    except CoordinateError:
        return False
    shared = shapely.box(0, 0, a.place.width, a.place.height) & shapely.make_valid(outline)
    steps = np.arange(_SAMPLE_SIDE) - _SAMPLE_SIDE // 2 + 0.5
    patch = np.stack(np.meshgrid(steps, steps), 2).reshape(-1, 2)
    first, second, third = shapely.get_coordinates(shapely.oriented_envelope(shared))[:3]
    length = max(second - first, third - second, key=np.linalg.norm)
    middles = (first + third) / 2 + np.linspace(-0.4, 0.4, _SAMPLES)[:, None] * length
    patches = [patch + np.floor(middle) for middle in middles]
    patches = [own for each in patches if len(own := each[shapely.contains_xy(shared, *each.T)])]
    try:
        ours = _values(a, patches)
        theirs = _values(b, [b.place.from_image(points, a.place) for points in patches])
    except (UserError, ValueError):
        return False
    has_data = ~np.isnan(ours) & ~np.isnan(theirs)
    ours, theirs = ours[has_data], theirs[has_data]
    if not len(ours):  # only their frames overlap
        return bool(patches)
    if not np.ptp(ours) or not np.ptp(theirs):
        return bool((ours == theirs).all())
    return bool(np.corrcoef(ours, theirs)[0, 1] > _SAME_PIXELS)


def _values(footprint: Footprint, patches: list[np.ndarray]) -> np.ndarray:
    """The mean of the bands at these points, or NaN where there is no data."""
    parts = []
    with open_scene(footprint.source) as scene:
        for points in patches:
            cells = points.astype(int).clip(0, [scene.width - 1, scene.height - 1])
            (x, y), (width, height) = cells.min(0).tolist(), (np.ptp(cells, 0) + 1).tolist()
            scene.check_fits_memory(width, height)
            values, valid = scene.read_values((x, y, width, height))
            at = cells[:, 1] - y, cells[:, 0] - x
            is_blank = may_be_collar(values[at][None])[0] | (False if valid is None else ~valid[at])
            parts.append(np.where(is_blank, np.nan, values[at].mean(1)))
    return np.concatenate(parts)
