"""Fitting an image to a network's square input, and boxes back to the image."""

from dataclasses import dataclass

import cv2
import numpy as np

PAD_VALUE = 114


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize, averaging areas when shrinking so that small objects do not alias."""
    if image.shape[:2] == (height, width):
        return image
    shrinking = width <= image.shape[1] and height <= image.shape[0]
    interpolation = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def resized_size(width: int, height: int, size: int) -> tuple[int, int]:
    """Width and height once the longer side is `size`."""
    scale = size / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize_long_side(image: np.ndarray, size: int) -> np.ndarray:
    """Resize so that the longer side is `size`. An image that already fits is returned itself."""
    return resize(image, *resized_size(image.shape[1], image.shape[0], size))


@dataclass(frozen=True)
class Letterbox:
    """Where an image of `width` x `height` lies in the square input."""

    width: int
    height: int
    scale_x: float
    scale_y: float
    left: int
    top: int

    def apply(self, boxes: np.ndarray) -> np.ndarray:
        """Move (N, 4) xyxy boxes from the image to the input."""
        return np.asarray(boxes, np.float64).reshape(-1, 4) * self._scale + self._offset

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """Move (N, 4) xyxy boxes from the input to the image, clipped to it."""
        moved = (np.asarray(boxes, np.float64).reshape(-1, 4) - self._offset) / self._scale
        return moved.clip(0, [self.width, self.height] * 2)

    @property
    def _scale(self) -> np.ndarray:
        return np.array([self.scale_x, self.scale_y] * 2)

    @property
    def _offset(self) -> np.ndarray:
        return np.array([self.left, self.top] * 2)


def letterbox(image: np.ndarray, size: int) -> tuple[np.ndarray, Letterbox]:
    """Resize the longer side to `size` and centre the result on a grey square."""
    resized = resize_long_side(image, size)
    height, width = image.shape[:2]
    rows, columns = resized.shape[:2]
    top, left = (size - rows) // 2, (size - columns) // 2
    square = np.full((size, size, 3), PAD_VALUE, np.uint8)
    square[top : top + rows, left : left + columns] = resized
    return square, Letterbox(width, height, columns / width, rows / height, left, top)
