"""Finding the zoom for an image of unknown resolution, from what a model sees in a few tiles.

The sizes of the objects propose a zoom, and the scores must bear it out against the image's own
scale, on the same ground. Zooms are powers of two. Nothing but the image and the model has a say.
"""

import math
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from mmrs.geometry import Objects
from mmrs.geometry.tiles import plan_tiles
from mmrs.inference.looking import GLANCE, Look
from mmrs.models.card import ModelCard

_LARGEST_CHIP = 512 * 512  # pixels: so few say too little, and any look would slow a folder of them
_LEAST_ZOOM, _MOST_ZOOM = 1 / 16, 2.0
_GLANCES_ACROSS, _CLOSE_LOOKS = 3, 4  # tiles
_LEAST_EVIDENCE = 0.5
# The shares of the evidence that shrinking must keep, and that enlarging must gain.
_KEPT, _GAINED = 0.75, 1.2
_SMALL_SHARE = 0.25  # of the evidence; a zoom must suit the smaller objects


class _Evidence(NamedTuple):
    weight: float  # the number of objects, where each counts from 0 at its threshold up to 1
    side: float  # of the smaller ones in the image's pixels, as if all were of the smallest class


def finds_its_zoom(card: ModelCard) -> bool:
    """Whether a model learned a range of resolutions, and says how large its objects then are."""
    return bool(card.imagery.gsd and card.imagery.coarsest_gsd and card.object_side)


def find_zoom(card: ModelCard, size: tuple[int, int], look: Look) -> float:
    """Return input pixels per pixel, for an image of this width and height.

    `look` must give the objects that pass the card's thresholds, under the model's own labels.
    """
    if math.prod(size) <= _LARGEST_CHIP:
        return 1.0
    tiles = plan_tiles(size, card.img_scale, 1, multiple=card.size_divisor)
    look = partial(_marking_cut, look)
    zoom = _shrinking(card, tiles, look)
    # A look at the only tile would double the work.
    return _enlarging(card, tiles, look) if zoom == 1 and len(tiles) > 1 else zoom


def _shrinking(card: ModelCard, tiles: np.ndarray, look: Look) -> float:
    """The least zoom that leaves objects as large as the card's, and loses few of them."""
    for axis in (0, 1):
        tiles = tiles[np.isin(tiles[:, axis], _spread(np.unique(tiles[:, axis]), _GLANCES_ACROSS))]
    glances = look(tiles, GLANCE)
    if len(tiles) == 1:
        # Only the smallest class tells the scale, and one large ship is no reason for more work.
        glances = [seen[_relative_sizes(card)[seen.labels] == 1] for seen in glances]
    # Half are the busiest. The others may show small objects, which a glance cannot.
    order = np.argsort([-_weigh(card, [seen]).weight for seen in glances], kind="stable")
    half = _CLOSE_LOOKS // 2
    chosen = np.sort([*order[:half], *_spread(np.sort(order[half:]), half)]).astype(int)
    glance = _weigh(card, [glances[index] for index in chosen])
    if glance.weight < _LEAST_EVIDENCE:
        return 1.0

    @cache
    def weight_at(zoom: float) -> float:
        return _weigh(card, look(tiles[chosen], zoom)).weight

    zoom = max(2.0 ** math.ceil(math.log2((card.object_side or 0) / glance.side)), _LEAST_ZOOM)
    if len(tiles) == 1 and zoom > GLANCE:
        return 1.0  # too small a gain for a second look at every such chip
    while zoom < 1 and weight_at(zoom) < _KEPT * max(glance.weight, weight_at(1.0)):
        zoom *= 2
    return min(zoom, 1.0)


def _enlarging(card: ModelCard, tiles: np.ndarray, look: Look) -> float:
    """Enlarge if objects are smaller than in the coarsest imagery learned, and if that helps."""
    chosen = _spread(tiles, min(math.ceil(len(tiles) / 4), _CLOSE_LOOKS))
    seen, imagery = _weigh(card, look(chosen, 1.0)), card.imagery
    least_side = (card.object_side or 0) * (imagery.gsd or 0) / (imagery.coarsest_gsd or 1)
    if seen.weight < _LEAST_EVIDENCE or seen.side >= least_side:
        return 1.0
    helps = _weigh(card, look(chosen, _MOST_ZOOM)).weight > _GAINED * seen.weight
    return _MOST_ZOOM if helps else 1.0


def _marking_cut(look: Look, tiles: np.ndarray, zoom: float) -> list[Objects]:
    """An object that a tile's edge cuts is marked ignored, since its size says nothing."""
    views = []
    for tile, seen in zip(tiles, look(tiles, zoom), strict=True):
        gaps = (seen.boxes.envelopes - tile) * [1, 1, -1, -1]
        views.append(replace(seen, ignored=gaps.min(1) * zoom < 1))
    return views


def _weigh(card: ModelCard, views: list[Objects]) -> _Evidence:
    found = Objects.concatenate(views)
    if not len(found):
        return _Evidence(0.0, math.nan)
    thresholds = card.score_thresholds()[found.labels]
    weights = (found.scores - thresholds) / (1 - thresholds)
    sides = np.sqrt(found.boxes.areas) / _relative_sizes(card)[found.labels]
    order = np.argsort(sides)
    if not found.ignored.all():
        order = order[~found.ignored[order]]
    sums = np.cumsum(weights[order])
    return _Evidence(weights.sum(), sides[order[np.argmax(sums >= _SMALL_SHARE * sums[-1])]])


def _relative_sizes(card: ModelCard) -> np.ndarray:
    """For each class, against the smallest. One that is found in coarser imagery is that larger."""
    known = [card.coarsest[name] for name in card.default_classes if name in card.coarsest]
    finest = min(known, default=1)
    return np.array([card.coarsest.get(name, finest) / finest for name in card.classes])


def _spread(items: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of them, each from the middle of an equal share."""
    count = min(count, len(items))
    return items[(2 * np.arange(count) + 1) * len(items) // (2 * max(count, 1))]
