"""The report's maps: the searched ground, the named areas, the density of objects and a scale.

A map is a picture of the imagery under SVG paths. Its words are HTML, to stay large on a phone.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from rasterio import features
from rasterio.crs import CRS

from mmrs.errors import UserError
from mmrs.geometry import CoordinateError, reproject
from mmrs.geometry.ground import repaired
from mmrs.inference.outputs.preview import read_overview
from mmrs.layer.scenes import SearchedScene
from mmrs.layer.styles import count_breaks, count_classes
from mmrs.review.areas import Areas, ground_on_map, metric_crs
from mmrs.review.pictures import open_searched
from mmrs.review.plots import Plots

_SIDE, _SMALL_SIDE = 1200, 600  # px of a picture's longer side
_SQUARES_ACROSS = 90  # at most
_MARGIN = 0.02  # of the longer side
_MOST_VISITS, _MOST_PICTURES, _CLOSE_UPS = 4, 6, 3
_MOST_OUTLINES = 2_000
_MOST_PIXELS_READ = 1e9  # beyond which a map has plain ground, so that a report takes no hour
_LEAST_SHOWN = 12  # px on a map, under which a scene is plain ground
_CLOSE_UP_UNDER = 0.08  # of the map's side, for its largest scene
_PAPER, _PLAIN_GROUND = 255, 205


class Label(NamedTuple):
    text: str
    left: float  # in % of the map
    top: float


@dataclass
class Map:
    """Paths are in the picture's pixels."""

    title: str
    picture: np.ndarray
    searched: str
    plots: str
    areas: str
    labels: list[Label]
    scale: tuple[str, float]  # a round length, and its % of the map's width
    square: str  # the side of a square of the density
    squares: np.ndarray  # (N, 4): left, top, side and count
    is_clipped: bool  # whether squares end with the searched ground, which they dwarf on a wide map
    density: list[tuple[str, str, str]] = field(default_factory=list)  # colour, label and path


class Frame:
    """Some scenes' part of a map, or one picture's pixels, and how it is put on the page."""

    def __init__(self, shapes: Sequence[Any], crs: Any, unit: str, side: int) -> None:
        self.crs, self.unit = crs, unit
        low, high = shapely.total_bounds(shapes).reshape(2, 2)
        longer = (high - low).max()
        # A thin strip still gets room for its names and its scale.
        half = np.maximum(high - low, longer / np.array([1.5, 4])) / 2 + _MARGIN * longer
        self.zoom = side / 2 / half.max()
        self.corner = (low + high) / 2 + half * [-1, 1]
        self.size = np.ceil(2 * half * self.zoom).astype(int)

    def on_page(self, points: np.ndarray) -> np.ndarray:
        return (points - self.corner) * [self.zoom, -self.zoom]

    def from_pixels(self, scene: SearchedScene, points: np.ndarray) -> np.ndarray:
        place = scene.place
        on_map = place.to_map(points, self.crs) if place.is_on_earth else place.to_layer(points)
        return self.on_page(on_map)

    def shape(self, scene: SearchedScene, ground: Any) -> Any:
        return shapely.transform(ground_on_map(scene, ground, self.crs), self.on_page)

    def length(self, pixels: float) -> tuple[str, float]:
        """The first round length from so many of the page's pixels up: in words, and in pixels."""
        units = self.crs.linear_units_factor[1] if self.unit == "m" else 1
        least = pixels / self.zoom * units
        power = 10.0 ** math.floor(math.log10(least))
        size = next(step * power for step in (1, 2, 2.5, 5, 10) if step * power >= least)
        is_far = self.unit == "m" and size >= 1000
        text = f"{size / 1000:,g} km" if is_far else f"{size:,g} {self.unit}"
        return text, size / units * self.zoom


class MapMaker:
    """Draws a layer's maps.

    Args:
        objects: The (N, 2) centres whose density is shown, in each scene's pixels.
        checked: The ground that was checked, likewise.
        labels: What to write on the areas that are named.
    """

    def __init__(
        self,
        plots: Plots,
        areas: Areas,
        objects: Mapping[SearchedScene, np.ndarray],
        checked: Mapping[SearchedScene, list[Any]],
        labels: Mapping[str, str],
    ) -> None:
        self.plots, self.areas, self.labels = plots, areas, labels
        self.objects, self.checked = objects, checked
        scenes = [scene for scene in plots.scenes if scene.ground.area]
        self.placed = [scene for scene in scenes if scene.is_placed]
        self.pictures = [scene for scene in scenes if not scene.is_placed]
        self.visits = sorted({scene.info.visit for scene in self.placed})
        self.lacks_images = False

    def overall(self) -> list[Map]:
        """One for each of the first visits, with one frame and one key."""
        if not self.placed:
            return []
        frame = self._overall_frame()
        maps = []
        for visit in self.visits[:_MOST_VISITS]:
            scenes = [scene for scene in self.placed if scene.info.visit == visit]
            days = sorted({scene.info.date[:10] for scene in scenes} - {""})
            title = [f"Visit {visit}"] if len(self.visits) > 1 else []
            title += [" to ".join(dict.fromkeys([days[0], days[-1]]))] if days else []
            outlines = self._outlines(frame.crs)
            on_page = shapely.transform(outlines, frame.on_page)
            maps.append(self._map(", ".join(title), frame, scenes, self.areas.names, on_page))
        return _with_one_key(maps)

    def single_images(self) -> list[Map]:
        """The busiest of the pictures with no place, and of scenes that are specks on the map."""
        scenes = self._busiest(self.pictures, _CLOSE_UPS if self.placed else _MOST_PICTURES)
        if self.placed:
            frame = self._overall_frame()
            sides = [np.sqrt(frame.shape(scene, scene.ground).area) for scene in self.placed]
            if max(sides) < _CLOSE_UP_UNDER * frame.size.max():
                scenes = self._busiest(self.placed, _CLOSE_UPS) + scenes
        maps = []
        for scene in scenes:
            crs, unit = _crs_and_unit([scene])
            whole = ground_on_map(scene, shapely.box(0, 0, *scene.info.size), crs)
            frame = Frame([whole], crs, unit, _SMALL_SIDE if len(scenes) > 1 else _SIDE)
            parts = [part for part in self.areas.on_scenes if part.scene is scene]
            names = [self.areas.names[row] for part in parts for row in part.rows]
            outlines = frame.shape(scene, parts[0].grounds) if parts else np.zeros(0, object)
            title = f"{Path(scene.info.source).name} {scene.info.date[:10]}"
            maps.append(self._map(title, frame, [scene], names, outlines))
        for square in {each.square for each in maps}:
            _with_one_key([each for each in maps if each.square == square])
        return maps

    def _busiest(self, scenes: list[SearchedScene], most: int) -> list[SearchedScene]:
        return sorted(scenes, key=lambda scene: -len(self.objects[scene]))[:most]

    def _overall_frame(self) -> Frame:
        """It holds every area that was searched, whole, and the others if they are near."""
        crs, unit = _crs_and_unit(self.placed)
        shapes = [ground_on_map(scene, scene.ground, crs) for scene in self.placed]
        side = _SIDE if len(self.visits) == 1 else _SMALL_SIDE * 4 // 3
        if not self.areas.names or self.areas.is_grid:
            return Frame(shapes, crs, unit, side)
        outlines = self._outlines(crs)
        searched = np.concatenate([part.rows for part in self.areas.on_scenes])
        shapes += list(outlines[np.unique(searched)])
        around = shapely.box(*shapely.total_bounds(shapes))
        is_near = shapely.within(outlines, around.buffer(around.length / 4, join_style="mitre"))
        return Frame([*shapes, *outlines[is_near]], crs, unit, side)

    def _outlines(self, crs: Any) -> np.ndarray:
        def moved(shapes: Any) -> Any:
            return shapely.transform(shapes, lambda xy: reproject(xy, self.areas.crs, crs))

        outlines = np.full(len(shapes := self.areas.shapes()), None, object)
        try:
            return moved(shapes)
        except CoordinateError:  # some lie where this map is undefined
            for row, shape in enumerate(shapes):
                with suppress(CoordinateError):
                    outlines[row] = moved(shape)
            return outlines

    def _map(
        self,
        title: str,
        frame: Frame,
        scenes: list[SearchedScene],
        names: Sequence[str],
        outlines: np.ndarray,
    ) -> Map:
        grounds = repaired([frame.shape(scene, scene.ground) for scene in scenes])
        # Closing the hairlines between neighbours leaves one outline round a mosaic.
        searched = shapely.union_all(shapely.buffer(grounds, 0.3, join_style="mitre"))
        checked = [
            shape
            for scene in scenes
            for shape in frame.shape(scene, np.array(self.checked.get(scene, []), object))
        ]
        outlines = shapely.clip_by_rect(outlines, -9, -9, *frame.size + 9)
        is_drawn = len(outlines) <= _MOST_OUTLINES and not self.areas.is_grid
        is_named = np.array([name in self.labels for name in names], bool)
        squares_across = _SQUARES_ACROSS * frame.size.max() / _SIDE
        square, side = frame.length(frame.size.max() / squares_across)
        centres = np.vstack([frame.from_pixels(scene, self.objects[scene]) for scene in scenes])
        length, pixels = frame.length(frame.size[0] / (8 if frame.size.max() >= _SIDE else 4.5))
        return Map(
            title=title,
            picture=self._imagery(frame, scenes, grounds, searched),
            searched=_path([searched]),
            plots=_path(checked),
            areas=_path(outlines[is_drawn | is_named]),
            labels=list(self._labels(frame, names, outlines)),
            scale=(length, round(100 * pixels / frame.size[0], 3)),
            square=square,
            is_clipped=bool(np.median(shapely.area(shapely.get_parts(searched))) > 4 * side**2),
            squares=_squares(centres, side, frame.on_page(np.zeros(2)) % side),
        )

    def _labels(self, frame: Frame, names: Sequence[str], outlines: np.ndarray) -> Iterator[Label]:
        for name, outline in zip(names, outlines, strict=True):
            if name in self.labels and shapely.area(outline) > 0:
                middle = shapely.get_coordinates(repaired(outline).point_on_surface())[0]
                left, top = (100 * middle / frame.size).clip(4, 96).round(1).tolist()
                yield Label(self.labels[name], left, top)

    def _imagery(
        self, frame: Frame, scenes: list[SearchedScene], grounds: np.ndarray, searched: Any
    ) -> np.ndarray:
        """Pale and nearly grey, so that the density stands out, and paler where not searched."""
        shape = frame.size[::-1].tolist()
        is_searched = features.rasterize([searched], shape, all_touched=True, dtype="uint8") > 0
        picture = np.full((*shape, 3), _PAPER, np.uint8)
        picture[is_searched] = _PLAIN_GROUND
        is_shown = shapely.length(grounds) >= 4 * _LEAST_SHOWN
        shown = [scene for scene, is_large in zip(scenes, is_shown, strict=True) if is_large]
        if sum(np.prod(scene.info.size, dtype=float) for scene in shown) > _MOST_PIXELS_READ:
            return picture
        for scene in reversed(shown):  # ground that two share is the earlier one's
            try:
                self._paste(picture, frame, scene, is_searched)
            except UserError:
                self.lacks_images = True
        return picture

    def _paste(
        self, picture: np.ndarray, frame: Frame, scene: SearchedScene, is_searched: np.ndarray
    ) -> None:
        corners = np.array([[0, 0], [1, 0], [0, 1]]) * scene.info.size
        on_page = frame.from_pixels(scene, corners.astype(float))
        longer = np.linalg.norm(on_page[1:] - on_page[0], axis=1).max()
        with open_searched(scene, self.plots.job, self.plots.path) as opened:
            side = min(longer + 1, 2 * _SIDE, max(scene.info.size))
            pixels = read_overview(opened, max(int(side), 2)).pixels
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
        pixels = (0.3 * pixels + 0.4 * grey + 70).astype(np.uint8)
        small = corners / scene.info.size * pixels.shape[1::-1]
        matrix = cv2.getAffineTransform(*(np.array(p - 0.5, np.float32) for p in (small, on_page)))
        size = picture.shape[1::-1]
        moved = cv2.warpAffine(pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        whole, own = (
            features.rasterize([frame.shape(scene, ground)], size[::-1], dtype="uint8") > 0
            for ground in (shapely.box(0, 0, *scene.info.size), scene.ground)
        )
        picture[own] = moved[own]
        picture[whole & ~is_searched] = _PAPER - (_PAPER - moved[whole & ~is_searched]) // 4


def _with_one_key(maps: list[Map]) -> list[Map]:
    classes = list(count_classes(count_breaks(np.concatenate([m.squares[:, 3] for m in maps]))))
    for each in maps:
        for low, high, label, colour in classes:
            own = each.squares[(each.squares[:, 3] > low) & (each.squares[:, 3] <= high)]
            path = "".join(f"M{x:.1f} {y:.1f}h{s:.1f}v{s:.1f}h-{s:.1f}z" for x, y, s, _ in own)
            each.density.append(("#{:02x}{:02x}{:02x}".format(*colour), label, path))
    return maps


def _crs_and_unit(scenes: list[SearchedScene]) -> tuple[Any, str]:
    first = scenes[0]
    if not first.place.is_on_earth:
        return None, "px" if first.place.transform is None else "map units"
    middles = np.vstack([s.place.to_lonlat(np.array([s.info.size]) / 2) for s in scenes])
    if np.ptp(middles, axis=0).max() < 3:  # degrees
        return metric_crs(first), "m"
    # Images that lie far apart need a map on which every place has a point.
    longitude, latitude = middles[0]
    return CRS.from_proj4(f"+proj=aeqd +lon_0={longitude:.0f} +lat_0={latitude:.0f}"), "m"


def _squares(centres: np.ndarray, side: float, origin: np.ndarray) -> np.ndarray:
    columns, rows = np.floor((centres - origin) / side).astype(int).T + 1
    width = columns.max(initial=0) + 1
    places, counts = np.unique(rows * width + columns, return_counts=True)
    corners = (np.column_stack([places % width, places // width]) - 1) * side + origin
    return np.column_stack([corners, np.full(len(counts), side), counts])


def _path(shapes: Any) -> str:
    parts = shapely.get_parts(shapely.simplify(np.array(shapes, object), 0.4))
    rings = (shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(parts))
    return "".join("M" + " ".join(f"{x:.1f} {y:.1f}" for x, y in ring) + "z" for ring in rings)
