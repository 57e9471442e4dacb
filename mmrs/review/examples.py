"""A layer's checked ground as examples for the quick learner."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise, product
from typing import Any, NamedTuple

import numpy as np
import shapely

from mmrs.datasets.records import content_digest, window_mark
from mmrs.geometry import Boxes, Objects
from mmrs.geometry.ground import holds, polygons_in
from mmrs.imagery import Imagery, Scene
from mmrs.imagery.bands import Bands
from mmrs.imagery.description import Pair, pixel_size
from mmrs.layer.checks import without_glances
from mmrs.layer.reading import Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.quick.examples import Example, fit_zoom, with_context
from mmrs.quick.windows import Part, choose_parts, part_edges
from mmrs.review.pictures import open_searched
from mmrs.review.plots import Plots


class Checked(NamedTuple):
    """Some checked ground and its objects, in a scene's pixels."""

    scene: SearchedScene
    ground: Any
    objects: Objects
    unlabelled: tuple[int, ...]  # the layer's classes that it was not checked for

    @property
    def key(self) -> tuple:
        """The same for as long as its marks are, through a new prediction too."""
        info, objects = self.scene.info, self.objects
        marks = sorted(
            zip(objects.labels.tolist(), objects.boxes.values.round(1).tolist(), strict=True)
        )
        image = info.digest or info.source
        return image, *np.round(self.ground.bounds, 1).tolist(), repr(marks), self.unlabelled

    @property
    def window(self) -> tuple[int, int, int, int]:
        x1, y1, x2, y2 = np.round(self.ground.bounds).astype(int).tolist()
        return x1, y1, x2 - x1, y2 - y1


def read_checked(plots: Plots, file: sqlite3.Connection) -> list[Checked]:
    """Call it inside `plots.opened`. Ground that was only glanced at on a screen is left out."""
    layer, classes, read = plots.layer, plots.job.classes, []
    point_size = layer.point_size(file)
    for check in without_glances(layer, file, plots.checks):
        scene, ground = check.scene, check.ground
        features = (
            plots.objects_in(file, check.number)
            if check.number
            else layer.features_on(file, scene, ground)
        )
        features = features[
            np.array([name in classes and check.covers(name) for name in features.names], bool)
        ]
        boxes = Boxes.around(features.corners)
        if layer.job.geometry == "points":
            metres = pixel_size(scene.place)
            halves = (
                np.divide(point_size, metres) / 2
                if point_size and metres
                else np.divide(scene.info.object, 2)
            )
            boxes = Boxes(np.hstack([features.centres - halves, features.centres + halves]))
        objects = Objects.of(boxes, list(map(classes.index, features.names)))
        unlabelled = tuple(n for n, name in enumerate(classes) if not check.covers(name))
        read.append(Checked(scene, ground, objects[boxes.has_area], unlabelled))
    return read


class Lesson(NamedTuple):
    """All that a head is to learn."""

    imagery: Imagery
    examples: dict[Example, Checked]
    trained_on: list[str]  # as a model records it


class ExampleReader:
    """It keeps what it has read, so that the learner knows an example again."""

    def __init__(self) -> None:
        self._examples: dict[tuple, Example] = {}
        self._scenes: dict[SearchedScene, tuple[Imagery, Pair | None, str]] = {}

    def read(self, layer: Layer, checked: Sequence[Checked]) -> Lesson | None:
        """Return None until an object is marked."""
        if not any(len(each.objects) for each in checked):
            return None
        imageries, sizes, digests = zip(
            *(self._about(layer, each.scene) for each in checked), strict=True
        )
        imagery = fit_zoom(imageries[0], [each.objects for each in checked], sizes)
        zooms, classes = list(map(imagery.zoom_of, sizes)), len(layer.job.classes)
        pieces: list[tuple[Checked, Pair, str]] = []
        parts = []
        for index, (whole, zoom) in enumerate(zip(checked, zooms, strict=True)):
            for piece in _pieces_of(whole, zoom):
                counts = np.bincount(piece.objects.labels, minlength=classes)
                parts.append(
                    Part(len(pieces), piece.window, piece.ground.area * np.prod(zoom), counts)
                )
                pieces.append((piece, zoom, digests[index]))
        # With one seed, the same ones are chosen again as more are checked.
        chosen = [pieces[part.image] for part in choose_parts(parts, np.random.default_rng(0))]

        earlier, self._examples, examples = self._examples, {}, dict[Example, Checked]()
        for scene, of_scene in groupby(chosen, lambda each: each[0].scene):
            keyed = {(piece.key, zoom): piece for piece, zoom, _ in of_scene}
            if new := [key for key in keyed if key not in earlier]:
                with open_searched(scene, layer.job, layer.path) as opened:
                    earlier |= {key: _example(opened, keyed[key], key[1]) for key in new}
            self._examples |= {key: earlier[key] for key in keyed}
            examples |= {earlier[key]: piece for key, piece in keyed.items()}
        return Lesson(
            imagery, examples, [digest + window_mark(p.window) for p, _, digest in chosen]
        )

    def _about(self, layer: Layer, scene: SearchedScene) -> tuple[Imagery, Pair | None, str]:
        """Return how the page reads a scene, its pixel's size, and its file's digest."""
        if scene not in self._scenes:
            with open_searched(scene, layer.job, layer.path) as opened:
                bands = None if opened.wanted is None else Bands.of(opened.bands, opened.band_names)
                imagery, size = (
                    Imagery(bands, opened.given_stretch),
                    pixel_size(opened.georeference),
                )
            digest = scene.info.digest or content_digest(scene.files(layer.path)[0])
            self._scenes[scene] = imagery, size, digest
        return self._scenes[scene]


def _pieces_of(checked: Checked, zoom: Pair) -> Iterator[Checked]:
    """One tick may check a whole site, which is too much to show the network at once."""
    xs, ys = part_edges(checked.window, zoom)
    for (x1, x2), (y1, y2) in product(pairwise(xs), pairwise(ys)):
        ground = polygons_in(checked.ground.intersection(shapely.box(x1, y1, x2, y2)))
        if ground.area >= 1:
            objects = checked.objects[holds(ground, checked.objects.boxes.centres)]
            yield checked._replace(ground=ground, objects=objects)


def _example(scene: Scene, checked: Checked, zoom: Pair) -> Example:
    rings = shapely.get_rings(shapely.get_parts(checked.ground))
    window = with_context(checked.ground.bounds, scene, zoom)
    example = Example.read(
        scene, window, zoom, checked.objects, map(shapely.get_coordinates, rings)
    )
    return replace(example, unlabelled=checked.unlabelled)
