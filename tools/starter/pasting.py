"""Generated marinas and car parks: real objects, cut out and pasted side by side."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.random import Generator

SIDE = 384
CANVAS = 560  # covers the scene at any angle
CLEAR_EDGE = 160  # in Sobel's units: a step of 40 grey levels
Cutout = np.ndarray  # RGBA, with its length upright


def is_hull(outline: np.ndarray) -> bool:
    """Long, convex, and less full than the rectangle that a pier or a boat's part would be."""
    (width, length), area = sorted(cv2.minAreaRect(outline)[1]), cv2.contourArea(outline)
    return (
        length >= 22
        and 2.1 * width <= length <= 6 * width
        and area > 0.86 * cv2.contourArea(cv2.convexHull(outline))
        and 0.62 < area / (width * length) < 0.9
    )


def cut_out(image: np.ndarray, outline: np.ndarray) -> Cutout:
    hull = cv2.convexHull(outline)
    centre, (width, length), angle = cv2.minAreaRect(hull)
    if width > length:
        width, length, angle = length, width, angle + 90
    size = round(width) + 3, round(length) + 3
    matrix = cv2.getRotationMatrix2D(centre, angle, 1)
    matrix[:, 2] += (np.array(size) - 1) / 2 - centre
    alpha = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), hull, 255)
    return cv2.warpAffine(np.dstack([image, alpha]), matrix, size, flags=cv2.INTER_CUBIC)


def boats_on_water(image: np.ndarray, boxes: np.ndarray) -> Iterator[Cutout]:
    """The labelled boats that their colour alone parts from the water."""
    for x1, y1, x2, y2 in boxes.round().astype(int):
        part = image[y1:y2, x1:x2]
        if min(part.shape[:2]) < 16:
            continue
        water = np.median(np.vstack([part[0], part[-1], part[:, 0], part[:, -1]]), 0)
        mask = np.uint8((part - water).max(2) > 35)
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
        if parts := cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            outline = max(parts, key=cv2.contourArea)[:, 0]
            if (
                is_hull(outline)
                and (np.ptp(outline, axis=0) > [x2 - x1, y2 - y1] * np.array(0.6)).all()
            ):
                yield cut_out(part, outline)


def cars_along_axes(
    image: np.ndarray, boxes: np.ndarray, ratios: tuple[float, float] = (1.95, 3)
) -> Iterator[Cutout]:
    """Only their boxes hold little but the car. `ratios` bound its length over its width."""
    for x1, y1, x2, y2 in boxes:
        width, length = sorted([x2 - x1, y2 - y1])
        if ratios[0] * width < length < ratios[1] * width and length >= 18:
            c = 0.2 * width
            left = [(x1 + c, y1), (x1, y1 + c), (x1, y2 - 1 - c), (x1 + c, y2 - 1)]
            yield cut_out(image, np.int32([*left, *((x1 + x2 - 1 - x, y) for x, y in left)]))


def buses_along_axes(image: np.ndarray, boxes: np.ndarray) -> Iterator[Cutout]:
    return cars_along_axes(image, boxes, (2.7, 7))


def buses_aslant(image: np.ndarray, boxes: np.ndarray, width: float) -> Iterator[Cutout]:
    """Given their width, a box tells their length and angle, but not which diagonal they lie on."""
    angles = np.radians(np.arange(90))
    for x1, y1, x2, y2 in boxes:
        cos, sin = np.cos(angles), np.sin(angles)
        lengths = (x2 - x1 + y2 - y1) / (cos + sin) - width
        best = int(np.abs(lengths * cos + width * sin - (x2 - x1)).argmin())
        centre, sides = ((x1 + x2) / 2, (y1 + y2) / 2), (lengths[best], width)
        if sides[0] > 2.5 * width and min(x1, y1) > 1 and max(x2, y2) < len(image) - 1:
            outlines = (np.int32(cv2.boxPoints((centre, sides, turn * best))) for turn in (1, -1))
            # A roof looks the same along its length.
            yield min(
                (cut_out(image, each) for each in outlines),
                key=lambda c: c[3:-3, 3:-3, :3].std(0).mean(),
            )


def with_plain_roof(bus: Cutout, paint: np.ndarray, rng: Generator) -> Cutout:
    """Its own sides and ends, round a roof of one colour, as school buses and trailers have."""
    length, width = bus.shape[:2]
    side, cab = round(0.15 * width), round(rng.uniform(0.04, 0.16) * length)
    roof = np.zeros((length, width), np.float32)
    roof[cab : length - side, side : width - side] = rng.uniform(0.85, 1)
    roof = cv2.GaussianBlur(roof, (0, 0), 0.6)[..., None]
    return np.dstack([np.uint8(bus[..., :3] * (1 - roof) + paint * roof), bus[..., 3]])


def strips(image: np.ndarray, is_free: np.ndarray, rng: Generator) -> Iterator[Cutout]:
    """What has a bus's shape and a clear edge along both sides, as skylights and sheds have.

    They lie wholly where `is_free`.
    """
    layers, side = np.dstack([image, np.uint8(is_free)]), 256
    for _ in range(is_free.size // 50**2):
        width = round(12 * 2.2 ** rng.random())
        length = round(width * rng.uniform(2.7, 7))
        centre = rng.uniform(0, image.shape[1::-1])
        matrix = cv2.getRotationMatrix2D(centre, rng.uniform(0, 180), 1)
        matrix[:, 2] += side / 2 - centre
        part = cv2.warpAffine(layers, matrix, (side, side), flags=cv2.INTER_CUBIC)
        fits = cv2.erode(part[..., 3], np.ones((length + 8, width + 8)), borderValue=0)
        slopes = cv2.Sobel(np.float32(part[..., 1]), -1, 1, 0)
        edges = np.abs(cv2.blur(slopes, (1, length)))
        left, right = (np.roll(edges, way * (width // 2 - 1), 1) for way in (1, -1))
        _, clearness, _, (x, y) = cv2.minMaxLoc(np.minimum(left, right) * fits)
        if clearness > CLEAR_EDGE:
            box = np.array([[x, y, x, y]]) + np.array([-width, -length, width, length]) // 2
            yield from filter(_is_even, cars_along_axes(part[..., :3], box, (2, 8)))


def _is_even(cutout: Cutout) -> bool:
    """Its thirds have much the same cross-section."""
    sections = np.array([third.mean(0) for third in np.array_split(cutout[..., :3], 3)])
    return sections.std(0).mean() < 0.4 * sections.mean(0).std(0).mean()


def waves(height: float, rng: Generator) -> np.ndarray:
    """What wind adds to the brightness of water: a swell, ripples and some white crests."""

    def noise(*cells: int) -> np.ndarray:
        values = rng.normal(0, 1, cells)
        return cv2.resize(values, (CANVAS, CANVAS), interpolation=cv2.INTER_CUBIC)

    crests = (noise(*rng.integers(80, 400, 2)) - rng.uniform(1.5, 4)).clip(0) * rng.uniform(0, 12)
    return 4 * noise(6, 6) + height * (noise(*rng.integers(40, CANVAS, 2)) + crests)


def packed_scene(
    cutouts: Sequence[Cutout],
    ground: np.ndarray,
    is_marina: bool,
    is_sea: bool,
    rng: Generator,
    zoom: float = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows that face each other across a pier or a line, at any angle, and their boxes.

    At sea there are no piers, and few boats. `zoom` is for objects longer than cars.
    """
    canvas = cv2.resize(ground, (CANVAS, CANVAS), interpolation=cv2.INTER_CUBIC).astype("f")
    shadow = rng.uniform(-3, 3, 2), rng.uniform(0, 0.7)
    paint = rng.uniform(110, 250) * rng.uniform(0.92, 1.08, 3)
    if is_marina and rng.random() < 0.3:
        paint *= (0.8, 0.68, 0.55)  # timber
    typical, spread = (rng.uniform(26, 64), 0.25) if is_marina else (rng.uniform(24, 44), 0.08)
    typical *= rng.uniform(0.7, 2.5) if is_sea else zoom
    taken, cover = (0.12, 0) if is_sea else (rng.uniform(0.55, 1), 1 if is_marina else 0.35)
    outlines, y = [], rng.uniform(0, 2) * typical
    while y < CANVAS:
        length = typical * rng.uniform(1 - spread, 1 + spread)
        pier = rng.uniform(0.06, 0.14) * length if is_marina else 1
        start, end = np.sort(rng.uniform(0, CANVAS, 2)) if rng.random() < 0.3 else (0, CANVAS)
        _paint(canvas, (start, y - pier, end, y + pier), paint, cover, rng)
        for side in (-1, 1)[: 1 + (rng.random() < 0.85)]:
            x, gap, fingers = (
                start,
                rng.uniform(0.01, 0.16) * length / zoom**0.5,
                rng.integers(0, 3),
            )
            for berth in range(CANVAS):
                cutout = cutouts[rng.integers(len(cutouts))][:: rng.choice([-1, 1])]
                own = length * rng.uniform(1 - spread, 1 + spread / 2)
                width = own * cutout.shape[1] / cutout.shape[0]
                if x + width > end:
                    break
                if fingers and berth % fingers == 0:
                    finger = rng.uniform(1.5, 4) if is_marina else 1
                    top, bottom = sorted([y, y + side * 0.9 * length])
                    _paint(canvas, (x, top, x + finger, bottom), paint, cover, rng)
                    x += finger + gap / 2
                if rng.random() < taken:
                    centre = x + width / 2, y + side * (pier + own * rng.uniform(0.5, 0.6))
                    outlines.append(_paste(canvas, cutout, own, centre, shadow, rng))
                x += width + gap * rng.uniform(0, 1)
        y += length * rng.uniform(2.9, 4.5)

    angle = rng.uniform(0, 360) if rng.random() < 0.8 else 0
    matrix = cv2.getRotationMatrix2D((CANVAS / 2, CANVAS / 2), angle, 1)
    matrix[:, 2] -= (CANVAS - SIDE) / 2
    scene = cv2.warpAffine(canvas, matrix, (SIDE, SIDE), flags=cv2.INTER_CUBIC)
    scene = cv2.GaussianBlur(scene, (0, 0), rng.uniform(0.3, 0.9))
    turned = [cv2.transform(outline[None], matrix)[0] + 0.5 for outline in outlines]
    boxes = np.array([[*each.min(0), *each.max(0)] for each in turned]).reshape(-1, 4)
    shown = boxes.clip(0, SIDE)
    areas = [(each[:, 2:] - each[:, :2]).prod(1) for each in (shown, boxes)]
    return np.uint8(scene.clip(0, 255)), shown[areas[0] > 0.2 * areas[1]]


def _paint(
    canvas: np.ndarray, box: tuple, colour: np.ndarray, cover: float, rng: Generator
) -> None:
    x1, y1, x2, y2 = np.round(box).clip(0, CANVAS).astype(int)
    part = canvas[y1:y2, x1:x2]
    part += cover * (colour * rng.normal(1, 0.07, (*part.shape[:2], 1)) - part)


def _paste(
    canvas: np.ndarray, cutout: Cutout, length: float, centre: tuple, shadow: tuple, rng: Generator
) -> np.ndarray:
    """Return the outline of what was pasted."""
    scale, side = length / len(cutout), int(1.2 * length) + 8
    small = cv2.resize(np.ascontiguousarray(cutout), None, None, scale, scale, cv2.INTER_AREA)
    middle = (np.array(small.shape[1::-1]) - 1) / 2
    matrix = cv2.getRotationMatrix2D(middle, rng.normal(0, 2), 1)
    left, top = np.round(np.array(centre) - side / 2).astype(int)
    matrix[:, 2] += centre - middle - (left, top)
    placed = cv2.warpAffine(small, matrix, (side, side)).astype("f")
    alpha = placed[..., 3] / 255
    shade = cv2.warpAffine(alpha, np.c_[np.eye(2), shadow[0]], (side, side)) * shadow[1]
    part = canvas[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
    y, x = max(-top, 0), max(-left, 0)
    seen = np.s_[y : y + part.shape[0], x : x + part.shape[1]]
    part *= 1 - shade[seen][..., None]
    part += alpha[seen][..., None] * (placed[seen][..., :3] * rng.uniform(0.85, 1.1) - part)
    return np.float32(cv2.convexHull(cv2.findNonZero(np.uint8(alpha > 0.3)))[:, 0] + (left, top))
