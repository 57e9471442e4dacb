"""Reporting once an object that two scenes show, which their grids or dates keep from one mosaic.

As with tiles, two boxes are one object if they agree on the ground that both scenes saw. The view
that lies further from its scene's edge is kept, and parts that every scene cuts are joined.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from mmrs.geometry import Boxes, Georeference, Objects, RotatedBoxes, scaling
from mmrs.geometry.selection import OTHER_CLASS_IOU
from mmrs.imagery.description import Pair
from mmrs.inference.job.ground import in_pixels_of
from mmrs.inference.merging import same_class_iou

# A network ends a cut object's box only near the edge: within so many input pixels, or this share.
_EDGE_PIXELS, _EDGE_SHARE = 2.0, 0.05
_CLEAR_SHARES = (0.15, 0.4)  # of a box's size: further from the edge, a view is no better


@dataclass(eq=False)
class SceneView:
    """What a search made of one scene."""

    index: int  # of equal views, the earlier scene's is kept
    place: Georeference
    seen: Any
    zoom: Pair  # input pixels per pixel
    parts: Callable[[], Iterable[Objects]]

    @cached_property
    def edge(self) -> Any:
        edge = self.seen.boundary
        shapely.prepare(edge)
        return edge

    def margins(self, boxes: Boxes) -> np.ndarray:
        return np.maximum(_EDGE_PIXELS / min(self.zoom), _EDGE_SHARE * boxes.sides.max(1))

    def clearance(self, boxes: Boxes) -> np.ndarray:
        """0 for a box that the edge cuts, and more for one that is further from it."""
        shapes, margins = shapely.polygons(boxes.corners), self.margins(boxes)
        gaps = [margins, *(margins + share * boxes.sides.max(1) for share in _CLEAR_SHARES)]
        return np.sum([~shapely.dwithin(self.edge, shapes, gap) for gap in gaps], axis=0)


def without_repeats(found: Objects, own: SceneView, others: Sequence[SceneView]) -> Objects:
    """Some of a scene's detections, less those that a neighbour reports."""
    if not len(found):
        return found
    shapes, margins = shapely.polygons(found.boxes.corners), own.margins(found.boxes)
    is_kept = np.ones(len(found), bool)
    pieces: list[tuple[int, np.ndarray]] = []
    for other in others:
        ground = in_pixels_of(own.place, other.seen, other.place)
        shapely.prepare(ground)
        rows = np.flatnonzero(shapely.dwithin(ground, shapes, 2 * margins))
        if not len(rows):
            continue
        ours = found[rows]
        theirs = _near(other, own.place, ours.boxes, 4 * margins[rows].max())
        corners = own.place.from_image(theirs.boxes.corners, other.place)
        clear, their_clear = own.clearance(ours.boxes), other.clearance(theirs.boxes)
        a, b = _match(
            _Views(shapes[rows], ours.labels, clear == 0),
            _Views(shapely.polygons(corners), theirs.labels, their_clear == 0),
            (own.seen, ground),
            margins[rows],
            same_class_iou(found.boxes),
        )
        # A fragment of something that the neighbour saw whole is the neighbour's to judge.
        loses = (clear == 0) & shapely.contains(ground, _grown(shapes[rows], margins[rows]))
        loses[a] = their_clear[b] + (other.index < own.index) / 2 > clear[a]
        is_kept[rows[loses]] = False
        both_cut = (clear[a] == 0) & (their_clear[b] == 0)
        pieces += zip(rows[a[both_cut]], corners[b[both_cut]], strict=True)

    values = found.boxes.values.copy()
    to_square = scaling(1, own.zoom[1] / own.zoom[0])
    for row, piece in pieces:
        rest = (
            RotatedBoxes.of_corners(piece) if found.boxes.is_rotated else Boxes.around(piece[None])
        )
        parts = Boxes.concatenate([Boxes.of(values[row]), rest]).mapped(to_square)
        (values[row],) = parts.joined().mapped(np.linalg.inv(to_square)).values
    return found.with_boxes(Boxes.of(values))[is_kept]


@dataclass
class _Views:
    shapes: np.ndarray
    labels: np.ndarray
    is_cut: np.ndarray


def _near(other: SceneView, place: Georeference, boxes: Boxes, reach: float) -> Objects:
    """A neighbour's detections in the region of some boxes."""
    corners = boxes.corners.reshape(-1, 2)
    region = shapely.box(*corners.min(0) - reach, *corners.max(0) + reach)
    bounds = in_pixels_of(other.place, region, place).bounds
    return Objects.concatenate(
        [each[each.boxes.clipped(*bounds).has_area] for each in other.parts()]
    )


def _grown(shapes: Any, distance: Any) -> Any:
    return shapely.buffer(shapes, distance, join_style="mitre")


def _match(
    ours: _Views, theirs: _Views, grounds: tuple[Any, Any], margins: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the pairs that are one object. No box is in two."""
    a, b = shapely.STRtree(theirs.shapes).query(ours.shapes, "dwithin", 2 * margins)
    own_ground, their_ground = grounds
    left, right = _inside(ours.shapes, their_ground)[a], _inside(theirs.shapes, own_ground)[b]
    shared = shapely.area(shapely.intersection(left, right))
    fit = shared / np.maximum(shapely.area(left) + shapely.area(right) - shared, 1e-12)
    is_alike = ours.labels[a] == theirs.labels[b]

    # Scenes that only abut share no ground, so two halves are compared along the border.
    halves = np.flatnonzero(ours.is_cut[a] & theirs.is_cut[b] & is_alike)
    for pair in halves[fit[halves] < least]:
        margin, both = margins[a[pair]], (ours.shapes[a[pair]], theirs.shapes[b[pair]])
        around = _grown(shapely.union(*both).envelope, 3 * margin)
        border = shapely.intersection(*_grown(shapely.intersection(grounds, around), margin / 2))
        ends = shapely.intersection(_grown(both, 1.5 * margin), border)
        fit[pair] = shapely.intersection(*ends).area / max(shapely.area(ends).min(), 1e-12)

    likely = np.flatnonzero(fit >= np.where(is_alike, least, OTHER_CLASS_IOU))
    chosen: dict[int, int] = {}
    taken = set()
    for pair in likely[np.argsort(-(fit + is_alike)[likely], kind="stable")].tolist():
        if a[pair] not in chosen and b[pair] not in taken:
            chosen[a[pair]] = b[pair]
            taken.add(b[pair])
    return np.array(list(chosen), int), np.array(list(chosen.values()), int)


def _inside(shapes: np.ndarray, ground: Any) -> np.ndarray:
    shapely.prepare(ground)
    parts, is_cut = shapes.copy(), ~shapely.contains(ground, shapes)
    parts[is_cut] = shapely.intersection(shapes[is_cut], ground)
    return parts
