"""Fitting an image to a network's square input, and boxes back to the image."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from mmrs.geometry import Boxes, Objects, scaling, translation

PAD_VALUE = 114


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize, averaging areas when shrinking so that small objects do not alias."""
    if image.shape[:2] == (height, width):
        return image
    shrinking = width <= image.shape[1] and height <= image.shape[0]
    interpolation = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return by_fours(
        lambda part: cv2.resize(part, (width, height), interpolation=interpolation), image
    )


def by_fours(operation: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
    """Apply one of OpenCV's operations, some of which take only four bands."""
    if image.ndim == 2 or image.shape[2] <= 4:
        return operation(image)
    parts = (image[..., start : start + 4] for start in range(0, image.shape[2], 4))
    return np.dstack([operation(np.ascontiguousarray(part)) for part in parts])


def resized_size(width: int, height: int, size: int) -> tuple[int, int]:
    """Width and height once the longer side is `size`."""
    scale = size / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize_long_side(image: np.ndarray, size: int) -> np.ndarray:
    """Resize so that the longer side is `size`. An image that already fits is returned itself."""
    return resize(image, *resized_size(image.shape[1], image.shape[0], size))


@dataclass(frozen=True, eq=False)
class Letterbox:
    """Where an image of `width` x `height` lies in the square input."""

    width: int
    height: int
    matrix: np.ndarray  # from the image to the input

    def restore(self, found: Objects) -> Objects:
        """Objects moved from the input to the image. One in the padding is dropped."""
        back = np.linalg.inv(self.matrix)
        if not found.boxes.is_rotated:
            return found.mapped(back).inside(self.width, self.height)
        # Cut first: the image's own pixels may not be square.
        (frame,) = Boxes([0, 0, self.width, self.height]).mapped(self.matrix).envelopes
        boxes = found.boxes.clipped(*frame)
        return found.with_boxes(boxes)[boxes.has_area].mapped(back)


def letterbox(image: np.ndarray, size: int) -> tuple[np.ndarray, Letterbox]:
    """Resize the longer side to `size` and centre the result on a grey square."""
    return on_square(resize_long_side(image, size), (size, size), image.shape[1], image.shape[0])


def on_square(
    resized: np.ndarray, shape: tuple[int, int], width: int, height: int, centred: bool = True
) -> tuple[np.ndarray, Letterbox]:
    """Lay on grey, of so many rows and columns, what was resized from `width` x `height`."""
    rows, columns, bands = resized.shape
    top, left = ((shape[0] - rows) // 2, (shape[1] - columns) // 2) if centred else (0, 0)
    square = resized
    if shape != (rows, columns):
        square = np.full((*shape, bands), PAD_VALUE, np.uint8)
        square[top : top + rows, left : left + columns] = resized
    matrix = translation(left, top) @ scaling(columns / width, rows / height)
    return square, Letterbox(width, height, matrix)
