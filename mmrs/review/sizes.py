"""The usual size of each class's objects, which a mark gets when it is added by a click."""

import sqlite3

import numpy as np

from mmrs.layer.geopackage import Table
from mmrs.layer.reading import Features, Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.layer.schema import DETECTIONS
from mmrs.review.scene_views import page_scale

_SAMPLES = 9  # sent for each class. The page takes the median of these and of the marks in view
_MOST_READ = 200


class UsualSizes:
    """They are those of the scene's detections or, for a class with few, of the layer's rows."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self._shapes: dict[tuple[str, str], np.ndarray] = {}  # by layer and class

    def forget(self, names: set[str]) -> None:
        """Call it with the classes that a save has changed."""
        self._shapes = {key: shapes for key, shapes in self._shapes.items() if key[1] not in names}

    def of(self, file: sqlite3.Connection, scene: SearchedScene) -> list[list[list[float]]]:
        """For each class, the long and short sides of some objects, in the page's units."""
        found, sizes = scene.detections, []
        for label, name in enumerate(self.layer.job.classes):
            rows = np.flatnonzero(found.labels == label)
            if len(rows) >= _SAMPLES:
                corners = found.boxes[rows[:: 1 + len(rows) // _MOST_READ]].corners
            else:
                corners = self._in_layer(file, scene, name)
            sides = np.linalg.norm(np.diff(corners[:, :3] * page_scale(scene), axis=1), axis=2)
            sides = -np.sort(-sides[np.argsort(sides.prod(1))], axis=1)
            spread = np.linspace(0, len(sides), min(len(sides), _SAMPLES) + 2)[1:-1].astype(int)
            sizes.append(sides[spread].round(2).tolist())
        return sizes

    def _in_layer(self, file: sqlite3.Connection, scene: SearchedScene, name: str) -> np.ndarray:
        """The corners of its latest objects, in this scene's pixels wherever they lie."""
        table = Table(file, DETECTIONS + scene.info.suffix)
        if (key := (table.name, name)) not in self._shapes:
            self._shapes[key] = table.shapes_where("class", name, _MOST_READ)
        return Features(scene.to_pixels(self._shapes[key], table.crs), []).corners
