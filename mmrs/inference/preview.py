"""Pictures of one image's detections, whatever its size."""

import numpy as np

from mmrs.geometry import Boxes, scaling
from mmrs.imagery import PAD_VALUE, Scene, resize, resized_size
from mmrs.inference.prediction import Prediction
from mmrs.inference.tiling import read_tile
from mmrs.plots.detections import SHEET_CELL, draw_boxes

_CLOSE_UPS = 3
_LEGIBLE_SHRINK = 3  # beyond it, objects are dots in the overview


class Overview:
    """A scene in small, pieced together from its tiles so that nothing is read twice."""

    def __init__(self, width: int, height: int) -> None:
        columns, rows = resized_size(width, height, SHEET_CELL)
        self.pixels = np.full((rows, columns, 3), PAD_VALUE, np.uint8)
        self.matrix = scaling(columns / width, rows / height)

    def add(self, box: np.ndarray, pixels: np.ndarray | None) -> None:
        x1, y1, x2, y2 = np.rint(Boxes(box).mapped(self.matrix).envelopes[0]).astype(int).tolist()
        if pixels is not None and x2 > x1 and y2 > y1:
            self.pixels[y1:y2, x1:x2] = resize(pixels, x2 - x1, y2 - y1)

    def draw(self, found: Prediction) -> np.ndarray:
        return draw_boxes(self.pixels, found.objects.mapped(self.matrix), found.classes)


def draw_close_ups(scene: Scene, found: Prediction, zoom: tuple[float, float]) -> list[np.ndarray]:
    """The busiest places of a large scene, at the scale at which the model saw them."""
    size = np.array([scene.width, scene.height])
    window = np.minimum(np.rint(SHEET_CELL / np.array(zoom)).astype(int), size)
    if (size / window).max() <= _LEGIBLE_SHRINK:
        return []
    centres = found.objects.boxes.centres
    cell_of = np.unique(centres // window, axis=0, return_inverse=True)[1].ravel()
    pictures = []
    for cell in np.argsort(-np.bincount(cell_of, found.scores))[:_CLOSE_UPS]:
        centre = np.median(centres[cell_of == cell], axis=0)
        corner = (centre - window / 2).clip(0, size - window).astype(int)
        with scene.sweeping(1):  # nothing is read twice
            pixels = read_tile(scene, np.array([*corner, *corner + window]), SHEET_CELL, zoom)
        if pixels is not None:
            shown = found.objects.moved(*-corner).inside(*window).mapped(scaling(*zoom))
            pictures.append(draw_boxes(scene.as_picture(pixels), shown, found.classes))
    return pictures
