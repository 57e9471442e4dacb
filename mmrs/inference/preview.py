"""Pictures of one image's detections, whatever its size."""

import numpy as np

from mmrs.imagery import PAD_VALUE, Scene, resize, resized_size
from mmrs.plots.detections import SHEET_CELL, draw_boxes

from .detections import Detections, Prediction
from .tiling import read_tile

_CLOSE_UPS = 3
_LEGIBLE_SHRINK = 3  # beyond it, objects are dots in the overview


class Overview:
    """A scene in small, pieced together from its tiles so that nothing is read twice."""

    def __init__(self, width: int, height: int) -> None:
        columns, rows = resized_size(width, height, SHEET_CELL)
        self.pixels = np.full((rows, columns, 3), PAD_VALUE, np.uint8)
        self.scale = np.array([columns / width, rows / height] * 2)

    def add(self, box: np.ndarray, pixels: np.ndarray | None) -> None:
        x1, y1, x2, y2 = np.rint(box * self.scale).astype(int).tolist()
        if pixels is not None and x2 > x1 and y2 > y1:
            self.pixels[y1:y2, x1:x2] = resize(pixels, x2 - x1, y2 - y1)

    def draw(self, found: Prediction) -> np.ndarray:
        boxes = found.boxes * self.scale
        return draw_boxes(self.pixels, boxes, found.labels, found.classes, found.scores)


def draw_close_ups(scene: Scene, found: Prediction, zoom: tuple[float, float]) -> list[np.ndarray]:
    """The busiest places of a large scene, at the scale at which the model saw them."""
    size = np.array([scene.width, scene.height])
    window = np.minimum(np.rint(SHEET_CELL / np.array(zoom)).astype(int), size)
    if (size / window).max() <= _LEGIBLE_SHRINK:
        return []
    cell_of = np.unique(found.centres // window, axis=0, return_inverse=True)[1].ravel()
    pictures = []
    for cell in np.argsort(-np.bincount(cell_of, found.scores))[:_CLOSE_UPS]:
        centre = np.median(found.centres[cell_of == cell], axis=0)
        corner = (centre - window / 2).clip(0, size - window).astype(int)
        with scene.sweeping(1):  # nothing is read twice
            pixels = read_tile(scene, np.array([*corner, *corner + window]), SHEET_CELL, zoom)
        if pixels is not None:
            boxes = (found.boxes - np.tile(corner, 2)).clip(0, np.tile(window, 2))
            shown = Detections.of(boxes * np.tile(zoom, 2), found.scores, found.labels)
            pictures.append(
                draw_boxes(pixels, shown.boxes, shown.labels, found.classes, shown.scores)
            )
    return pictures
