"""Drawing a plan with OpenCV, which on a CPU is several times as fast as tensor operations."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from mmrs.imagery import PAD_VALUE
from mmrs.imagery.resizing import by_fours
from mmrs.loading.plans import Collage, Plan, seen_window

PixelsOf = Callable[[Any], np.ndarray]


def render(plan: Plan, pixels_of: PixelsOf, size: int, bands: int = 3) -> np.ndarray:
    """Return the (size, size, bands) uint8 image of a plan."""
    image, *others = (_warp(collage, pixels_of, size, bands) for collage in plan.collages)
    if others:
        image = cv2.addWeighted(
            image, plan.collages[0].weight, others[0], plan.collages[1].weight, 0
        )
    return image if (plan.hsv_gains == 1).all() else _shift_hsv(image, plan.hsv_gains)


def _warp(collage: Collage, pixels_of: PixelsOf, size: int, bands: int) -> np.ndarray:
    # Only the part of the canvas that reaches the output is assembled.
    left, top, right, bottom = seen_window(collage.matrix, collage.canvas, size)
    canvas = np.full((bottom - top, right - left, bands), PAD_VALUE, np.uint8)
    collage.paste(canvas, pixels_of, left, top, right, bottom)

    # OpenCV's coordinates are those of pixel centres.
    matrix = collage.matrix[:2].copy()
    matrix[:, 2] += matrix[:, :2] @ [left + 0.5, top + 0.5] - 0.5
    return by_fours(
        lambda part: cv2.warpAffine(part, matrix, (size, size), borderValue=(PAD_VALUE,) * 4),
        canvas,
    )


def _shift_hsv(image: np.ndarray, gains: np.ndarray) -> np.ndarray:
    table = np.arange(256)[:, None] * gains
    table[:, 0] %= 180
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    cv2.LUT(hsv, table.clip(0, 255).astype(np.uint8)[None], dst=hsv)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=image)
