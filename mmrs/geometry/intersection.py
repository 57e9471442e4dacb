"""The exact area that a polygon shares with a parallelogram, for NumPy and torch alike.

In the parallelogram's own coordinates it is the unit square, and the area is a sum over the
polygon's edges. Nothing is sorted and no crossing is tested for, so edges that coincide, on which
clipping algorithms fail, are no special case. It has a gradient, and so serves as a loss.
"""

from typing import Any


def area_in_unit_square(x: Any, y: Any, xp: Any, eps: float) -> Any:
    """Return it for simple polygons whose corners are the first axis. `xp` is numpy or torch."""
    run, rise = xp.roll(x, -1, 0) - x, xp.roll(y, -1, 0) - y
    start = x.clip(0, 1)
    end = xp.roll(start, -1, 0)
    slope = rise / xp.where(abs(run) < eps, 1.0, run)
    first, last = y + (start - x) * slope, y + (end - x) * slope

    # The mean, along the part of the edge over the square, of its height held between 0 and 1.
    low, high = xp.minimum(first, last), xp.maximum(first, last)
    bottom, top = low.clip(0, 1), high.clip(0, 1)
    middle, is_level = (bottom + top) / 2, high - low < eps
    total = (top - bottom) * middle + (high.clip(min=1) - low.clip(min=1))
    height = xp.where(is_level, middle, total / xp.where(is_level, 1.0, high - low))
    return abs(((end - start) * height).sum(0))
