"""Merging the views that overlapping tiles have of the same objects.

Two boxes are views of one object when they come from different tiles and agree inside the strip
that both tiles cover. Plain IoU would miss a fragment, and containment would swallow a neighbour.
Whole views go first, and each claims at most one box from each other tile, so two objects that any
tile tells apart stay apart. What remains is cut by every tile, and is joined across the seams.

Only tiles that touch are compared, so the time is linear in the number of tiles.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

import numpy as np

from mmrs.geometry import Boxes, Objects, scaling
from mmrs.geometry.selection import OTHER_CLASS_IOU, ROTATED_IOU
from mmrs.imagery.description import Pair

BOXES_AT_ONCE = 20_000
_SAME_CLASS_IOU = 0.5
# A network ends a cut object's box only near the seam: within these shares of the tile or the box.
_TILE_MARGIN, _BOX_MARGIN = 0.01, 0.05


def same_class_iou(boxes: Boxes) -> float:
    """The overlap from which two views of one class show one object."""
    return ROTATED_IOU if boxes.is_rotated else _SAME_CLASS_IOU


def merge_tiles(
    tiles: np.ndarray,
    views: Sequence[Objects],
    scene_size: tuple[int, int],
    zoom: Pair | None = None,
) -> Objects:
    """One box per object, best first.

    `tiles` is (T, 4) xyxy, and `views[t]` holds what tile t found, in the scene's pixels. Those
    become square at `zoom`.
    """
    found = Objects.concatenate(views)
    if not len(found):
        return found
    seams = _Seams(np.asarray(tiles, np.float64), views, found, scene_size, zoom)
    return _merged(seams, np.ones(len(found), bool))


def merge_in_parts(
    seen: Iterable[tuple[np.ndarray, Objects]],
    scene_size: tuple[int, int],
    zoom: Pair | None = None,
) -> Iterator[Objects]:
    """The same boxes in one or more parts, from tiles in reading order, holding only a few rows."""
    tiles: list[np.ndarray] = []
    views: list[Objects] = []
    fresh = 0
    for tile, view in seen:
        if fresh >= BOXES_AT_ONCE and tile[1] > tiles[-1][1]:
            found = Objects.concatenate(views)
            seams = _Seams(np.array(tiles, np.float64), views, found, scene_size, zoom)
            is_open = seams.linked_to(found.boxes.envelopes[:, 3] > tile[1])
            yield _merged(seams, ~is_open)
            top = found.boxes.envelopes[is_open, 1].min(initial=tile[1])
            masks = np.split(is_open, np.cumsum([len(each) for each in views])[:-1])
            kept = [index for index, each in enumerate(tiles) if each[3] > top]
            tiles, views = [tiles[i] for i in kept], [views[i][masks[i]] for i in kept]
            fresh = 0
        tiles.append(tile)
        views.append(view)
        fresh += len(view)
    yield merge_tiles(np.array(tiles), views, scene_size, zoom)


def _merged(seams: "_Seams", is_wanted: np.ndarray) -> Objects:
    found = seams.found
    is_whole = seams.clearance > 1
    is_kept = is_whole.copy()
    boxes, scores = found.boxes.values.copy(), found.scores.copy()

    rank = np.where(is_whole, 2.0 + found.scores, seams.clearance)
    order = np.lexsort((-found.boxes.areas, -rank))
    is_claimed = np.zeros(len(found), bool)
    for first in order[((seams.has_partners | ~is_whole) & is_wanted)[order]].tolist():
        if is_claimed[first] or (not is_whole[first] and seams.whole_elsewhere[first]):
            continue
        group = seams.claim(first, is_claimed, spread=not is_whole[first])
        is_kept[group] = False
        is_kept[first] = True
        if is_whole[first]:
            boxes[first] = found.boxes.values[seams.fullest_view(group)]
        else:
            (boxes[first],) = found.boxes[group].joined().values
            scores[first] = found.scores[group].max()
    kept = Objects.of(boxes, found.labels, scores)[is_kept & is_wanted].best_first()
    return kept if seams.aspect == 1 else kept.mapped(scaling(1, 1 / seams.aspect))


class _Seams:
    """How each box lies against the seams, and which boxes of other tiles may be its object."""

    def __init__(
        self,
        tiles: np.ndarray,
        views: Sequence[Objects],
        found: Objects,
        scene_size: tuple[int, int],
        zoom: Pair | None,
    ) -> None:
        counts = [len(view) for view in views]
        # The scene's own border cuts nothing that another tile could show.
        at_border = np.hstack([tiles[:, :2] <= 0, tiles[:, 2:] >= scene_size])
        # A rotated box is a rectangle, and can be cut or joined as one, only in square pixels.
        self.aspect = zoom[1] / zoom[0] if zoom and found.boxes.is_rotated else 1.0
        if self.aspect != 1:
            found, tiles = found.mapped(scaling(1, self.aspect)), tiles * ([1, self.aspect] * 2)
        self.found = found
        self.tiles = tiles
        self.tile_of = np.repeat(np.arange(len(tiles)), counts)
        self.edges = np.where(at_border, [-np.inf, -np.inf, np.inf, np.inf], tiles)
        tile_size = (tiles[:, 2:] - tiles[:, :2]).max()
        box_sizes = Boxes(found.boxes.envelopes).sides
        self.margins = np.tile(np.maximum(_TILE_MARGIN * tile_size, _BOX_MARGIN * box_sizes), 2)
        self.clearance = self._clearance(np.arange(len(found)), self.tile_of)
        self.whole_elsewhere = np.zeros(len(found), bool)

        members = np.split(np.arange(len(found)), np.cumsum(counts)[:-1])
        nearby = defaultdict(list)
        for a, b in _touching_pairs(tiles, tile_size):
            nearby[a].append(members[b])
            nearby[b].append(members[a])
        reaching = {
            (owner, tile): part
            for tile, others in nearby.items()
            for owner, part in self._seen_from(tile, np.concatenate(others))
        }
        links = [np.empty((3, 0))]
        for a, b in sorted(reaching):
            if a < b and (b, a) in reaching:
                links += self._compare(*reaching[a, b], *reaching[b, a])
        sources, targets, preference = np.hstack(links)
        order = np.lexsort((-preference, sources))
        self.partners = targets[order].astype(np.int64)
        self.starts = np.searchsorted(sources[order], np.arange(len(found) + 1))
        self.has_partners = np.diff(self.starts) > 0

    def _clearance(self, indices: np.ndarray | list[int], tile: np.ndarray | int) -> np.ndarray:
        """The gap to the tile's nearest seam, in margins: 0 touches it, and over 1 is clear."""
        gaps = (self.found.boxes[indices].envelopes - self.edges[tile]) * [1, 1, -1, -1]
        return (gaps / self.margins[indices]).min(axis=1)

    def _compare(
        self, in_a: np.ndarray, cut_a: Boxes, in_b: np.ndarray, cut_b: Boxes
    ) -> list[np.ndarray]:
        """Links both ways between the boxes of two tiles, as rows of source, target, preference."""
        labels, scores, iou = self.found.labels, self.found.scores, cut_a.overlap(cut_b)
        same_class = labels[in_a, None] == labels[in_b]
        pairs = np.nonzero(iou >= np.where(same_class, same_class_iou(cut_a), OTHER_CLASS_IOU))
        i, j, iou = in_a[pairs[0]], in_b[pairs[1]], iou[pairs]
        # The same class first, then an identical box, then a confident box that fits well.
        tier = 4.0 * same_class[pairs] + 2.0 * (iou > 1 - 1e-6)
        return [np.array([i, j, tier + iou * scores[j]]), np.array([j, i, tier + iou * scores[i]])]

    def _seen_from(
        self, tile: int, indices: np.ndarray
    ) -> Iterator[tuple[int, tuple[np.ndarray, Boxes]]]:
        """Each other tile whose boxes reach into `tile`, with their indices and parts in it."""
        cut = self.found.boxes[indices].clipped(*self.tiles[tile])
        if not (reaches := cut.has_area).any():
            return
        indices, cut = indices[reaches], cut[reaches]
        self.whole_elsewhere[indices] |= self._clearance(indices, tile) > 1
        owners = self.tile_of[indices]
        for owner in set(owners.tolist()):
            is_own = owners == owner
            yield owner, (indices[is_own], cut[is_own])

    def linked_to(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of boxes, grown by their partners and by theirs."""
        chosen, sources = chosen.copy(), np.repeat(np.arange(len(chosen)), np.diff(self.starts))
        while (joining := chosen[sources] & ~chosen[self.partners]).any():
            chosen[self.partners[joining]] = True
        return chosen

    def claim(self, first: int, is_claimed: np.ndarray, spread: bool) -> list[int]:
        """Take `first` and one free partner per tile; with `spread`, their partners too."""
        group, tiles = [first], {self.tile_of[first]}
        is_claimed[first] = True
        for member in group:  # which grows on the way
            for partner in self.partners[self.starts[member] : self.starts[member + 1]].tolist():
                if not is_claimed[partner] and self.tile_of[partner] not in tiles:
                    is_claimed[partner] = True
                    tiles.add(self.tile_of[partner])
                    group.append(partner)
            if not spread:
                break
        return group

    def fullest_view(self, group: list[int]) -> int:
        """The first view, unless another shows that the object goes on beyond its tile."""
        if len(group) == 1:
            return group[0]
        reach = self._clearance(group, self.tile_of[group[0]])
        return group[reach.argmin()] if reach.min() < -1 else group[0]


def _touching_pairs(tiles: np.ndarray, cell: float) -> Iterator[tuple[int, int]]:
    """Each pair of tiles that overlap, once. No tile is larger than `cell`."""
    earlier: dict[tuple[int, int], list[int]] = defaultdict(list)
    corners = tiles.tolist()
    for index, (x1, y1, x2, y2) in enumerate(corners):
        column, row = int(x1 // cell), int(y1 // cell)
        for near in product(range(column - 1, column + 2), range(row - 1, row + 2)):
            for other in earlier.get(near, ()):
                left, top, right, bottom = corners[other]
                if left < x2 and x1 < right and top < y2 and y1 < bottom:
                    yield other, index
        earlier[column, row].append(index)
