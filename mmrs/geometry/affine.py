"""Affine maps."""

import numpy as np


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def scaling(x: float, y: float) -> np.ndarray:
    return np.diag([x, y, 1.0])


def rotation(radians: float) -> np.ndarray:
    """Rotate from x towards y, which on an image is clockwise."""
    cos, sin = np.cos(radians), np.sin(radians)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def map_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(..., 2) points through a matrix."""
    return points @ matrix[:2, :2].T + matrix[:2, 2]
