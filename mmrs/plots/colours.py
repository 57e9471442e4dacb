"""One colour per class or run, the same in every picture."""

import colorsys

# Saturated, so that a one-pixel outline shows on asphalt, water and grass.
_FIRST = (
    (255, 56, 56),
    (0, 160, 255),
    (255, 196, 0),
    (0, 200, 83),
    (224, 64, 251),
    (0, 229, 229),
    (255, 128, 0),
    (124, 77, 255),
    (174, 234, 0),
    (255, 128, 171),
)
_GOLDEN_TURN = 0.381966


def class_colour(index: int) -> tuple[int, int, int]:
    if index < len(_FIRST):
        return _FIRST[index]
    red, green, blue = colorsys.hsv_to_rgb(
        index * _GOLDEN_TURN % 1, (0.45, 1.0)[index % 2], (1.0, 0.7)[index % 2]
    )
    return round(255 * red), round(255 * green), round(255 * blue)
