"""One box for an object that is longer than any that the model learned, such as a tanker.

In a tile, such an object gets boxes on its parts, or only doubtful ones. Those are hints: the
ground around them is looked at again, shrunk, and a box that is found there replaces its parts.
A scene of small objects has no hints, and so costs no more.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from mmrs.geometry import Boxes, Objects
from mmrs.geometry.selection import OTHER_CLASS_IOU
from mmrs.imagery.description import Pair
from mmrs.inference.looking import Look
from mmrs.inference.merging import same_class_iou

_SHRINKINGS = (1 / 3, 1 / 5, 1 / 9)  # each is for what the one before has left open
_WINDOW = 320  # input pixels
_OFF_CENTRE = 0.3  # of a window: a hint that is this near its edge needs one of its own
# A hint has this share of the reach as its length, and of its class's threshold as its score.
_HINT_LENGTH, _HINT_SCORE = 0.9, 0.25
_DOUBTFUL = 0.5  # of its threshold: the least score of a whole that has a sure part
# A part has this share of its area in the whole's box, and at least that share of its length.
_COVERED, _LEAST_PART = 0.5, 1 / 8
_MOST = 0.7  # of a box's area or width
_EDGE = 0.01  # of a window: a box that ends this near its edge is taken to be cut by it


@dataclass(frozen=True)
class LongObjects:
    """The search for them in one scene."""

    size: tuple[int, int]  # of the scene
    zoom: Pair  # of its tiles
    reach: float  # the length of the longest objects learned, in input pixels
    thresholds: np.ndarray  # for each reported class
    open_look: Callable[[], AbstractContextManager[Look]]  # whose zooms multiply that of the tiles

    def make_whole(self, parts: Iterator[Objects], views: Iterable[Objects]) -> Iterator[Objects]:
        """Return a scene's merged boxes, still in parts, with one for each long object.

        `views` are its tiles', with their low-confidence objects. It looks before it returns.
        """
        hints = [view[rows] for view in views if (rows := self._are_hints(view, 1)).any()]
        return self._with_looks(parts, self._looks(Objects.concatenate(hints))) if hints else parts

    def _with_looks(
        self, parts: Iterator[Objects], looks: list[tuple[Objects, Objects]]
    ) -> Iterator[Objects]:
        # Boxes that may show a long object wait for the end. The last part is sorted with them.
        waiting, rest = [], Objects.of()
        for part in parts:
            if len(rest):
                yield rest
            is_large = self._lengths(part.boxes) >= _LEAST_PART * self.reach
            waiting.append(part[is_large])
            rest = part[~is_large]
        large = Objects.concatenate(waiting)
        for hints, seen in looks:
            large = self._with_wholes(large, seen, hints)
        yield Objects.concatenate([rest, large]).best_first()

    def _lengths(self, boxes: Boxes) -> np.ndarray:
        """In the tiles' input pixels."""
        return (boxes.sides * self.zoom).max(1)

    def _are_hints(self, found: Objects, shrinking: float) -> np.ndarray:
        is_long = self._lengths(found.boxes) * shrinking >= _HINT_LENGTH * self.reach
        return is_long & self._pass(found, _HINT_SCORE)

    def _pass(self, found: Objects, share: float = 1) -> np.ndarray:
        """Which score above a share of their class's threshold."""
        is_above = found.scores > share * self.thresholds[found.labels]
        return is_above & ~found.ignored if share == 1 else is_above

    def _looks(self, hints: Objects) -> list[tuple[Objects, Objects]]:
        """For each shrinking that is needed, its hints and the uncut boxes that it shows."""
        looks = []
        with self.open_look() as look:
            for shrinking in _SHRINKINGS:
                windows = self._windows_around(hints, shrinking)
                views = look(windows, shrinking)
                seen = Objects.concatenate(views)
                is_cut = np.concatenate(
                    [
                        self._are_near_edge(view.boxes, window, _EDGE)
                        for view, window in zip(views, windows, strict=True)
                    ]
                )
                looks.append((hints, seen[~is_cut]))
                is_cut &= (self._lengths(seen.boxes) > self.reach) & self._pass(seen, _DOUBTFUL)
                still_long = seen[self._are_hints(seen, shrinking) | is_cut]
                hints = Objects.concatenate([still_long, self._unexplained(hints, seen)])
                if not len(hints):
                    break
        return looks

    def _unexplained(self, hints: Objects, seen: Objects) -> Objects:
        """Return the sure hints, beyond the reach, that lie in no sure box of a look."""
        hints = hints[self._pass(hints) & (self._lengths(hints.boxes) > self.reach)]
        sure = seen.boxes[self._pass(seen)]
        shares = (_covered(sure, hints.boxes[[row]])[1] for row in range(len(hints)))
        return hints[np.array([share.max(initial=0) < _MOST for share in shares], bool)]

    def _windows_around(self, hints: Objects, shrinking: float) -> np.ndarray:
        """A window centred on each hint, from the top, unless it is near the middle of another."""
        sides = np.minimum(np.round(_WINDOW / np.multiply(self.zoom, shrinking)), self.size)
        waiting, windows = Boxes(np.tile(hints.boxes.centres, 2)), []
        while len(waiting):
            centre = waiting.centres[waiting.centres[:, 1].argmin()]
            corner = np.clip(np.round(centre - sides / 2), 0, self.size - sides)
            windows.append(np.hstack([corner, corner + sides]).astype(int))
            waiting = waiting[self._are_near_edge(waiting, windows[-1], _OFF_CENTRE)]
        return np.array(windows)

    def _are_near_edge(self, boxes: Boxes, window: np.ndarray, share: float) -> np.ndarray:
        """Which end beyond an edge, or within a share of the window of it. The scene's are none."""
        gaps = (boxes.envelopes - window) * [1, 1, -1, -1] / np.tile(window[2:] - window[:2], 2)
        is_inner = np.hstack([window[:2] > 0, window[2:] < self.size])
        return ((gaps < share) & is_inner).any(1)

    def _with_wholes(self, found: Objects, seen: Objects, hints: Objects) -> Objects:
        """Return `found` with the long ones of what was `seen` in place of their parts."""
        seen = seen[self._pass(seen, _DOUBTFUL)].best_first()
        seen = seen[seen.boxes.suppress(OTHER_CLASS_IOU)]  # windows overlap
        lengths, is_sure = self._lengths(seen.boxes), self._pass(seen)
        is_piece = np.zeros(len(seen), bool)
        for row in np.argsort(-lengths)[: (lengths > self.reach).sum()].tolist():
            whole = seen[[row]]
            if is_piece[row] or not (_covered(hints.boxes, whole.boxes)[0] >= _COVERED).any():
                continue
            pieces = _are_pieces(seen, whole) & (np.arange(len(seen)) != row)
            if not is_sure[row] and (pieces & is_sure).sum() > 1:
                continue  # ships that lie bow to stern
            others = is_sure & ~pieces & ~is_piece & (np.arange(len(seen)) != row)
            parts = self._parts(found, whole, seen.boxes[others])
            if best := self._best_box(whole, found[parts], is_sure[row]):
                found = Objects.concatenate([found[np.delete(np.arange(len(found)), parts)], best])
                is_piece |= pieces
        return found

    def _parts(self, found: Objects, whole: Objects, others: Boxes) -> np.ndarray:
        """Return the rows of the boxes that show a whole, or a part of it."""
        covered, covering = _covered(found.boxes, whole.boxes)
        lengths = self._lengths(found.boxes)
        rows = np.flatnonzero(
            np.where(
                found.labels == whole.labels,
                (np.maximum(covered, covering) >= _COVERED)
                & (lengths >= _LEAST_PART * self._lengths(whole.boxes)),
                (covered >= _MOST) & (lengths >= _HINT_LENGTH * self.reach),
            )
        )
        # A tug beside a tanker is in its box, but is also seen apart from it.
        boxes = found.boxes[rows]
        least = np.maximum(boxes.overlap(whole.boxes)[:, 0], same_class_iou(boxes))
        return rows[boxes.overlap(others).max(1, initial=0) < least]

    def _best_box(self, whole: Objects, parts: Objects, is_sure: bool) -> Objects | None:
        """Return the box for an object, or None if neither it nor a long part of it is sure."""
        parts = parts[self._pass(parts)].best_first()
        as_large = parts[_covered(parts.boxes, whole.boxes)[1] >= _MOST]
        if len(as_large) and as_large.scores[0] > whole.scores[0]:
            return as_large[:1]
        if is_sure:
            return whole
        long = parts[self._are_hints(parts, 1) & (parts.labels == whole.labels)]
        return long[:1].with_boxes(whole.boxes) if len(long) else None


def _are_pieces(found: Objects, whole: Objects) -> np.ndarray:
    """Which lie in a whole's box across most of its width, as a neighbour could not."""
    axis = int(whole.boxes.sides[0].argmin())
    are_as_wide = found.boxes.sides[:, axis] >= _MOST * whole.boxes.sides[0, axis]
    are_inside = _covered(found.boxes, whole.boxes)[0] >= _MOST
    return are_inside & are_as_wide & (found.labels == whole.labels)


def _covered(boxes: Boxes, other: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """The share of each box that is in one other box, and the share of that which is in each."""
    (ious,) = other.overlap(boxes)
    shared = ious * (boxes.areas + other.areas) / (1 + ious)
    return shared / boxes.areas, shared / other.areas
