"""Augmentation decided ahead of any pixel work.

A plan says where each source image lies on a canvas, and how the canvas maps to the output. The
labels follow from that alone, and a renderer then resamples each output pixel once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator

from mmrs.geometry import Boxes, Objects, rotation, translation

# A box that an edge cuts keeps its label if this much of it shows, and it is not a sliver.
MIN_VISIBLE_SHARE = 0.1
MIN_CUT_SIDE = 2.0


@dataclass(frozen=True)
class Augmentation:
    """The `augmentation` of a config. The defaults change nothing."""

    mosaic: float = 0.0  # probability
    mosaic9: float = 0.0  # the share of mosaics that have nine images, not four
    mosaic_until: float = 1.0  # the share of the run after which mosaic and mixup stop
    aim: float = 0.0  # the probability that a mosaic's tile is slid to show one of its objects
    mixup: float = 0.0  # probability
    mixup_beta: float = 32.0  # the blend is Beta(b, b)
    scale: tuple[float, float] = (1.0, 1.0)
    zooms: tuple[float, ...] = (
        1.0,
    )  # an epoch has each resized image at these shares of the input
    translate: float = 0.0  # of the input size
    rotate: float = 0.0  # the largest turn either way, in degrees; 180 by default for rotated boxes
    hsv: tuple[float, float, float] = (0.0, 0.0, 0.0)  # largest relative change of each
    flip: float = 0.0  # probability, left to right
    flip_vertical: float = 0.0
    transpose: float = 0.0  # with both flips at 0.5, 0.5 gives all eight symmetries


class Source(Protocol):
    """An image at training scale. Its objects may reach past a crop's edges."""

    @property
    def size(self) -> tuple[int, int]: ...
    @property
    def objects(self) -> Objects: ...


@dataclass(frozen=True)
class Tile:
    source: Source
    x: int  # of the source's top left corner on the canvas
    y: int
    frame: tuple[int, int, int, int] | None = None  # the part of the canvas that it may cover

    def clipped(self, x1: int, y1: int, x2: int, y2: int) -> tuple[int, int, int, int]:
        """The part of the tile within a canvas rectangle; it may have no area."""
        width, height = self.source.size
        if frame := self.frame:
            x1, y1 = max(x1, frame[0]), max(y1, frame[1])
            x2, y2 = min(x2, frame[2]), min(y2, frame[3])
        left, top = max(self.x, x1), max(self.y, y1)
        return left, top, max(min(self.x + width, x2), left), max(min(self.y + height, y2), top)


@dataclass(frozen=True)
class Collage:
    tiles: list[Tile]
    canvas: int  # side
    matrix: np.ndarray  # (3, 3), from the canvas to the output, in continuous coordinates
    weight: float

    def paste(self, out: Any, pixels_of: Callable[[Source], Any], *window: int) -> None:
        """Copy a window of the canvas into an array or a tensor that starts at its corner."""
        left, top = window[:2]
        for tile in self.tiles:
            x1, y1, x2, y2 = tile.clipped(*window)
            if x1 < x2 and y1 < y2:
                part = pixels_of(tile.source)[y1 - tile.y : y2 - tile.y, x1 - tile.x : x2 - tile.x]
                out[y1 - top : y2 - top, x1 - left : x2 - left] = part


@dataclass(frozen=True)
class Plan:
    collages: list[Collage]  # two under mixup
    hsv_gains: np.ndarray
    objects: Objects


def plan_sample(
    source: Source,
    pool: Sequence[Source],
    size: int,
    settings: Augmentation,
    progress: float,
    rng: Generator,
) -> Plan:
    """Plan one output from `source` and partners in `pool`, `progress` (0-1) into the run."""

    def partners(count: int) -> list[Source]:
        return [pool[index] for index in rng.integers(len(pool), size=count)]

    mixing = progress < settings.mosaic_until
    firsts, weights = [source], [1.0]
    if mixing and rng.random() < settings.mixup:
        blend = rng.beta(settings.mixup_beta, settings.mixup_beta)
        firsts, weights = [source, *partners(1)], [blend, 1 - blend]

    symmetry = _symmetry(size, settings, rng)
    collages = []
    for first, weight in zip(firsts, weights, strict=True):
        canvas = 2 * size
        if not (mixing and rng.random() < settings.mosaic):
            width, height = first.size
            canvas, tiles = size, [Tile(first, (size - width) // 2, (size - height) // 2)]
        elif rng.random() < settings.mosaic9:
            tiles = mosaic9([first, *partners(8)], size, rng.integers(size, size=2))
        else:
            tiles = mosaic4([first, *partners(3)], rng.integers(size // 2, 3 * size // 2, size=2))
        matrix = symmetry @ _zoom(canvas, size, settings, rng)
        if settings.aim and len(tiles) > 1:
            window = seen_window(matrix, canvas, size)
            tiles = [aimed(t, window, rng) if rng.random() < settings.aim else t for t in tiles]
        collages.append(Collage(tiles, canvas, matrix, weight))

    objects = Objects.concatenate([_visible_objects(collage, size) for collage in collages])
    gains = 1 + rng.uniform(-1, 1, 3) * settings.hsv
    return Plan(collages, gains, objects)


def mosaic4(sources: Sequence[Source], centre: np.ndarray) -> list[Tile]:
    """Four images that meet at `centre`, in reading order."""
    x, y = centre.tolist()
    return [
        Tile(source, x - source.size[0] * left, y - source.size[1] * above)
        for source, (left, above) in zip(sources, [(1, 1), (0, 1), (1, 0), (0, 0)], strict=True)
    ]


def mosaic9(sources: Sequence[Source], size: int, offset: np.ndarray) -> list[Tile]:
    """One image, and eight around it clockwise from the top, shifted up and left by `offset`."""
    w, h = zip(*(source.size for source in sources), strict=True)
    corners = [
        (0, 0),
        (0, -h[1]),
        (w[1], -h[2]),
        (w[0], 0),
        (w[0], h[3]),
        (w[0] - w[5], h[0]),
        (w[0] - w[5] - w[6], h[0]),
        (-w[7], h[0] - h[7]),
        (-w[8], h[0] - h[7] - h[8]),
    ]
    left, top = (size - offset).tolist()
    return [Tile(s, left + x, top + y) for s, (x, y) in zip(sources, corners, strict=True)]


def aimed(tile: Tile, window: tuple[int, int, int, int], rng: Generator) -> Tile:
    """The tile slid, behind the part of `window` that it covers, to show one of its objects.

    Each of the image's classes is as likely to be shown as any other.
    """
    source, frame = tile.source, tile.clipped(*window)
    if not len(labels := source.objects.labels):
        return tile
    box = rng.choice(source.objects.boxes.envelopes[labels == rng.choice(np.unique(labels))])
    start, end = np.array(frame[:2]), np.array(frame[2:])
    # From touching the frame's top left corner to touching its bottom right.
    share = rng.random(2)
    corner = (start - box[:2]) * (1 - share) + (end - box[2:]) * share
    x, y = corner.round().clip(end - source.size, start).astype(int).tolist()
    return Tile(source, x, y, frame)


def seen_window(matrix: np.ndarray, canvas: int, size: int) -> tuple[int, int, int, int]:
    """The part of a canvas that reaches the output, with a margin for resampling."""
    (seen,) = Boxes([0, 0, size, size]).mapped(np.linalg.inv(matrix)).envelopes
    left, top = np.clip(seen[:2] - 2, 0, canvas - 1).astype(int).tolist()
    right, bottom = np.clip(seen[2:] + 3, 1, canvas).astype(int).tolist()
    return left, top, right, bottom


def _zoom(canvas: int, size: int, settings: Augmentation, rng: Generator) -> np.ndarray:
    scale = rng.uniform(*settings.scale)
    x, y = size * (0.5 + rng.uniform(-1, 1, 2) * settings.translate) - scale * canvas / 2
    matrix = np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]])
    if not settings.rotate:
        return matrix
    turn, middle = rotation(np.radians(rng.uniform(-1, 1) * settings.rotate)), size / 2
    return translation(middle, middle) @ turn @ translation(-middle, -middle) @ matrix


def _symmetry(size: int, settings: Augmentation, rng: Generator) -> np.ndarray:
    matrix = np.eye(3)
    for axis, probability in enumerate((settings.flip, settings.flip_vertical)):
        if rng.random() < probability:
            matrix[axis, [axis, 2]] = -1, size
    return matrix[[1, 0, 2]] if rng.random() < settings.transpose else matrix


def still_labelled(whole: Boxes, shown: Boxes) -> np.ndarray:
    """Which boxes keep their label when cut down to `shown`. Being tiny is no reason to lose it."""
    sides = shown.sides
    slivers = ((sides < MIN_CUT_SIDE) & (sides < whole.sides / 2)).any(1)
    return (shown.areas > MIN_VISIBLE_SHARE * whole.areas) & ~slivers


def _visible_objects(collage: Collage, size: int) -> Objects:
    placed = [tile.source.objects.moved(tile.x, tile.y) for tile in collage.tiles]
    cut = [
        objects.boxes.clipped(*tile.clipped(0, 0, collage.canvas, collage.canvas))
        for objects, tile in zip(placed, collage.tiles, strict=True)
    ]
    whole = Objects.concatenate(placed).mapped(collage.matrix)
    shown = Boxes.concatenate(cut).mapped(collage.matrix).clipped(0, 0, size, size)
    return whole.with_boxes(shown)[still_labelled(whole.boxes, shown)]
