"""Rotated boxes, as their corners. They have no angle, and so no convention for one."""

import numpy as np

from mmrs.geometry.affine import map_points
from mmrs.geometry.boxes import Boxes
from mmrs.geometry.intersection import area_in_unit_square

_NEXT = [1, 2, 3, 0]
# The ways to walk round four corners.
_ORDERS = np.array(
    [np.roll(way, shift) for way in ([0, 1, 2, 3], [3, 2, 1, 0]) for shift in range(4)]
)
_SUPPRESSED_AT_ONCE = 256
_ASKEW = np.radians(10)


class RotatedBoxes(Boxes):
    """Rows of x, y for four corners, in order round the box from any corner and in either sense.

    Maps are exact, so a rectangle may become a parallelogram, and a label may be any quadrilateral.
    """

    __slots__ = ()
    NUMBERS = 8

    @staticmethod
    def of_corners(corners: np.ndarray) -> "RotatedBoxes":
        return RotatedBoxes(corners.reshape(-1, 8))

    @property
    def corners(self) -> np.ndarray:
        return self.values.reshape(-1, 4, 2)

    @property
    def envelopes(self) -> np.ndarray:
        a, b, c, d = self.corners.swapaxes(0, 1)
        low, high = (pick(pick(a, b), pick(c, d)) for pick in (np.minimum, np.maximum))
        return np.hstack([low, high])

    @property
    def centres(self) -> np.ndarray:
        return self.corners.mean(1)

    @property
    def sides(self) -> np.ndarray:
        """(N, 2) lengths of the first two edges."""
        edges = np.diff(self.corners[:, :3], axis=1)
        return np.hypot(edges[..., 0], edges[..., 1])

    @property
    def areas(self) -> np.ndarray:
        a, b, c, d = self.corners.swapaxes(0, 1)
        return np.abs(_cross(c - a, d - b)) / 2

    @property
    def has_area(self) -> np.ndarray:
        return self.areas > 0

    def mapped(self, matrix: np.ndarray) -> Boxes:
        return self.of_corners(map_points(self.corners, matrix))

    def squared(self) -> Boxes:
        """The least rectangles around them. A rectangle keeps its corners' order."""
        if self._are_rectangles().all():
            return self
        edges = self.corners[:, _NEXT] - self.corners
        options = [_rectangles(self.corners, edges[:, edge]) for edge in range(4)]
        best = np.argmin(
            [option.areas * (1 + 1e-9 * n) for n, option in enumerate(options)], axis=0
        )
        return RotatedBoxes(
            np.stack([option.values for option in options])[best, np.arange(len(self))]
        )

    def _are_rectangles(self) -> np.ndarray:
        a, b, c, d = self.corners.swapaxes(0, 1)
        diagonals = np.hypot(*(c - a).T), np.hypot(*(d - b).T)
        return _are_parallelograms(self.corners) & (
            np.abs(np.subtract(*diagonals)) <= 1e-6 * diagonals[0]
        )

    def clipped(self, x1: float, y1: float, x2: float, y2: float) -> Boxes:
        """A cut box is the least rectangle, at its own angle, around what is inside."""
        frame, ends = np.array([x1, y1, x2, y2], np.float64), self.envelopes
        is_outside = ((ends[:, 2:] <= frame[:2]) | (ends[:, :2] >= frame[2:])).any(1)
        is_cut = ~is_outside & ((ends[:, :2] < frame[:2]) | (ends[:, 2:] > frame[2:])).any(1)
        corners = self.corners.copy()
        corners[is_outside] = frame[:2]
        if is_cut.any():
            cut = corners[is_cut]
            corners[is_cut] = _rectangles(_parts_inside(cut, frame), cut[:, 1] - cut[:, 0]).corners
        return self.of_corners(corners)

    def overlap(self, others: Boxes) -> np.ndarray:
        ious = np.zeros((len(self), len(others)))
        rows, columns = np.nonzero(_shared_by_envelopes(self, others) > 0)
        ious[rows, columns] = self[rows].paired_overlap(others[columns])
        return ious

    def paired_overlap(self, others: Boxes, of_own_area: np.ndarray | bool = False) -> np.ndarray:
        """(N,) IoU with the same row of `others`, or else the share of each that is covered."""
        shared, own = _shared_areas(self.corners, others.corners), self.areas
        return shared / np.maximum(np.where(of_own_area, own, own + others.areas - shared), 1e-30)

    def suppress(self, iou: float) -> np.ndarray:
        kept = np.zeros(0, np.int64)
        for start in range(0, len(self), _SUPPRESSED_AT_ONCE):
            block = np.arange(start, min(start + _SUPPRESSED_AT_ONCE, len(self)))
            block = np.delete(block, self[kept]._rivals(self[block], iou)[1])
            is_kept = [True] * len(block)
            for better, worse in zip(
                *self[block]._rivals(self[block], iou, only_later=True), strict=True
            ):
                if is_kept[better]:
                    is_kept[worse] = False
            kept = np.concatenate([kept, block[np.array(is_kept, bool)]])
        return kept

    def _rivals(
        self, others: Boxes, iou: float, only_later: bool = False
    ) -> tuple[list[int], list[int]]:
        """Pairs of indices, sorted by the first, of boxes that overlap by more than `iou`."""
        could = _shared_by_envelopes(self, others) > iou * np.maximum(
            self.areas[:, None], others.areas
        )
        rows, columns = np.nonzero(np.triu(could, 1) if only_later else could)
        do = self[rows].paired_overlap(others[columns]) > iou
        return rows[do].tolist(), columns[do].tolist()

    def __getitem__(self, selection: object) -> "RotatedBoxes":
        return RotatedBoxes(self.values[selection])  # type: ignore[call-overload]

    def fused(self, weights: np.ndarray) -> Boxes:
        """Each view's corners are first put in the order that lies nearest the first view's."""
        walks = self.corners[:, _ORDERS]
        nearest = np.square(walks - self.corners[0]).sum((2, 3)).argmin(1)
        mean = np.tensordot(weights, walks[np.arange(len(self)), nearest], 1) / weights.sum()
        return self.of_corners(mean).squared()

    def joined(self) -> Boxes:
        """The least rectangle around all the parts, at one of their angles.

        The angle of a scrap is a guess, as is that of a corner which the largest part shows too.
        If it is not that part's, only its centre counts.
        """
        edges, areas = self.corners[:, 1] - self.corners[:, 0], self.areas
        angles = np.arctan2(edges[:, 1], edges[:, 0])
        is_askew = np.cos(4 * (angles - angles[areas.argmax()])) < np.cos(4 * _ASKEW)
        covered = self.paired_overlap(self[np.full(len(self), areas.argmax())], of_own_area=True)
        is_scrap = is_askew & ((areas < areas.max() / 3) | (covered > 1 / 3))
        points = np.where(is_scrap[:, None, None], self.centres[:, None], self.corners)
        options = _rectangles(np.tile(points.reshape(-1, 2), (len(self), 1, 1)), edges)
        return options[[options.areas.argmin()]]


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _are_parallelograms(corners: np.ndarray) -> np.ndarray:
    a, b, c, d = corners.swapaxes(0, 1)
    return np.abs(a + c - b - d).max(1) <= 1e-4 * np.minimum(
        np.abs(b - a).max(1), np.abs(d - a).max(1)
    )


def _rectangles(points: np.ndarray, directions: np.ndarray) -> RotatedBoxes:
    """Around each of (N, K, 2) sets of points, with the first edge along its direction."""
    lengths = np.hypot(*directions.T)[:, None]
    along = np.where(lengths > 0, directions / np.maximum(lengths, 1e-300), [1, 0])
    axes = np.stack([along, along[:, ::-1] * [-1, 1]], 1)
    origin = points[:, :1]  # so that map coordinates keep their precision
    frames = Boxes.around((points - origin) @ axes.swapaxes(1, 2))
    return RotatedBoxes.of_corners(frames.corners @ axes + origin)


def _parts_inside(corners: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """(N, 12, 2): the corners of each convex box's part inside an upright frame, with repeats."""
    edges = corners[:, _NEXT] - corners
    steps = np.where(np.abs(edges) < 1e-12, 1e-12, edges)
    low, high = (frame[:2] - corners) / steps, (frame[2:] - corners) / steps
    enters = np.minimum(low, high).max(2).clip(min=0)
    leaves = np.maximum(low, high).min(2).clip(max=1)
    (posts,) = Boxes(frame).corners
    sides = _cross(edges[:, None], posts[:, None] - corners[:, None])
    holds_post = (sides >= 0).all(2) | (sides <= 0).all(2)

    ends = [corners + share[..., None] * edges for share in (enters, leaves)]
    points = np.concatenate([*ends, np.broadcast_to(posts, corners.shape)], 1)
    is_real = np.hstack([enters < leaves, enters < leaves, holds_post])
    stand_in = points[np.arange(len(points)), is_real.argmax(1)][:, None]
    return np.where(is_real[..., None], points, stand_in)


def _shared_by_envelopes(first: Boxes, second: Boxes) -> np.ndarray:
    a, b = first.envelopes.T[:, :, None], second.envelopes.T[:, None]
    width, height = (np.minimum(a[n + 2], b[n + 2]) - np.maximum(a[n], b[n]) for n in (0, 1))
    return width.clip(min=0) * height.clip(min=0)


def _shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the area that each pair of (N, 4, 2) quadrilaterals shares."""
    is_frame = _are_parallelograms(second)
    frames, polygons = (
        np.where(is_frame[:, None, None], *pair) for pair in ((second, first), (first, second))
    )
    u, v = frames[:, 1] - frames[:, 0], frames[:, 3] - frames[:, 0]
    offsets, area = (polygons - frames[:, :1]).swapaxes(0, 1), _cross(u, v)
    scale = np.where(area == 0, 1, area)
    shared = np.abs(area) * area_in_unit_square(
        _cross(offsets, v) / scale, _cross(u, offsets) / scale, np, 1e-12
    )
    if len(rest := np.flatnonzero(~is_frame)) and len(
        rest := rest[~_are_parallelograms(first[rest])]
    ):
        import shapely

        pair = (shapely.make_valid(shapely.polygons(each[rest])) for each in (first, second))
        shared[rest] = shapely.area(shapely.intersection(*pair))
    return shared
