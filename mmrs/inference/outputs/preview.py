"""Pictures of one image's detections, whatever its size."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, scaling
from mmrs.geometry.tiles import plan_tiles
from mmrs.imagery import PAD_VALUE, Scene, resized_size
from mmrs.inference.tiling import read_tile
from mmrs.plots.colours import class_colour
from mmrs.plots.detections import SHEET_CELL, draw_boxes, with_key

_CLOSE_UPS = 3
_LEGIBLE_SHRINK = 3  # beyond it, objects are dots in the overview
_MOST_CLOSER = 3  # than the model's scale, or a close-up would hold a single object
_READ_SIDE = 2048


class Overview:
    """A scene in small, pieced together from its tiles so that nothing is read twice."""

    def __init__(self, width: int, height: int, size: int | None = None) -> None:
        columns, rows = resized_size(width, height, size or SHEET_CELL)
        self.pixels = np.full((rows, columns, 3), PAD_VALUE, np.uint8)
        self.matrix, self.scale = scaling(columns / width, rows / height), columns / width

    def part(self, box: np.ndarray) -> np.ndarray:
        """A view of the pixels that show a tile."""
        x1, y1, x2, y2 = np.rint(Boxes(box).mapped(self.matrix).envelopes[0]).astype(int).tolist()
        return self.pixels[y1:y2, x1:x2]

    def shrink(self, box: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        part = self.part(box)
        if not part.size:
            return part
        # Halving is OpenCV's fast way to average, and less than that hardly aliases.
        while pixels.shape[0] >= 2 * part.shape[0] and pixels.shape[1] >= 2 * part.shape[1]:
            pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
        return cv2.resize(pixels, part.shape[1::-1])

    def draw(self, found: Objects, classes: Sequence[str]) -> np.ndarray:
        return draw_boxes(self.pixels, found.mapped(self.matrix), classes)


def with_legend(picture: np.ndarray, classes: Sequence[str], counts: np.ndarray) -> np.ndarray:
    """Return the picture with the count of each class that was found, in its colour."""
    order = [label for label in np.argsort(-counts, kind="stable").tolist() if counts[label]]
    entries = {f"{counts[label]:,} {classes[label]}": class_colour(label) for label in order}
    return with_key(picture, entries or {"nothing found": (200, 200, 200)})


def read_overview(scene: Scene, size: int | None = None) -> Overview:
    """Read a part at a time, so the scene may be of any size."""
    overview = Overview(scene.width, scene.height, size)
    with scene.sweeping(_READ_SIDE):
        for box in plan_tiles((scene.width, scene.height), _READ_SIDE, 1):
            overview.part(box)[:] = overview.shrink(box, scene.read((*box[:2], *box[2:] - box[:2])))
    return overview


def draw_close_ups(
    reopen: Callable[[], Scene],
    scene_size: tuple[int, int],
    found: Objects,
    classes: Sequence[str],
    zoom: tuple[float, float],
) -> list[np.ndarray]:
    """The busiest places of a large scene, with more of its own detail than the model saw."""
    closer = float(np.clip(1 / min(zoom), 1, _MOST_CLOSER))
    zoom = zoom[0] * closer, zoom[1] * closer
    size = np.array(scene_size)
    window = np.minimum(np.rint(SHEET_CELL / np.array(zoom)).astype(int), size)
    if (size / window).max() <= _LEGIBLE_SHRINK:
        return []
    pictures = []
    # The layer must not be lost for a picture, if the scene has since become unreadable.
    with suppress(UserError), reopen() as scene, scene.sweeping(1):
        for corner in busiest_windows(found, size, window):
            pixels, _ = read_tile(scene, np.array([*corner, *corner + window]), SHEET_CELL, zoom)
            if pixels is not None:
                shown = found.moved(*-corner).inside(*window).mapped(scaling(*zoom))
                pictures.append(draw_boxes(scene.as_picture(pixels), shown, classes))
    return pictures


def busiest_windows(
    found: Objects, size: np.ndarray, window: np.ndarray, count: int = _CLOSE_UPS
) -> list[np.ndarray]:
    """The corners of windows on the places where most is found."""
    centres = found.boxes.centres
    cell_of = np.unique(centres // window, axis=0, return_inverse=True)[1].ravel()
    cells = np.argsort(-np.bincount(cell_of, found.scores))[:count]
    middles = (np.median(centres[cell_of == cell], axis=0) for cell in cells)
    return [(middle - window / 2).clip(0, size - window).astype(int) for middle in middles]
