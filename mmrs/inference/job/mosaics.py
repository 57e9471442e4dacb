"""A job's files joined into mosaics for the search, and what was found shared out among them.

Only the search sees a mosaic. Every output, count and plot is of one of the user's files.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Objects
from mmrs.geometry.tiles import plan_tiles
from mmrs.imagery import open_scene
from mmrs.imagery.mosaic import Mosaic, have_one_grid
from mmrs.imagery.visits import are_two_acquisitions
from mmrs.inference.job.journal import Journal, SearchedTile
from mmrs.inference.job.searching import Input
from mmrs.inference.tiling import read_tile
from mmrs.text import counted

# A long strip of sheets that runs aslant has a frame that is nearly all empty. Past this many
# pixels, and this many times the sheets' own, planning its tiles would take too much memory.
_LARGEST_SPARSE_FRAME, _MOST_EMPTY = 2**34, 16
_READ_SIDE, _CELLS = 2048, 128


def scenes_to_search(
    files: Sequence[Input], neighbours: Mapping[int, list[int]], settings: str, shown: int
) -> list[Input]:
    """Each mosaic, and each file that is in none. The first `shown` of them get a preview."""
    groups = _groups(files, neighbours)
    scenes = [scene for group in groups for scene in _joined(files, group, settings)]
    scenes.sort(key=lambda scene: scene.files[0])
    return [
        replace(scene, key=f"{scene.key} shown", is_shown=True) if number < shown else scene
        for number, scene in enumerate(scenes)
    ]


def _groups(files: Sequence[Input], neighbours: Mapping[int, list[int]]) -> Iterator[list[int]]:
    """Yield the files that are linked by their borders, and share an acquisition and a grid."""
    grouped: set[int] = set()
    for start in (index for index in range(len(files)) if index not in grouped):
        group, first = [start], files[start].footprint
        grouped.add(start)
        for member in group:  # which grows on the way
            for other in neighbours.get(member, ()):
                sheet = files[other].footprint
                if (
                    other not in grouped
                    and first.layout
                    and first.layout == sheet.layout
                    and have_one_grid(first.place, sheet.place)
                    and not are_two_acquisitions(files[member].footprint, sheet)
                ):
                    grouped.add(other)
                    group.append(other)
        yield sorted(group)


def _joined(files: Sequence[Input], group: list[int], settings: str) -> Iterator[Input]:
    first, sheets = files[group[0]], [files[index].footprint for index in group]
    if len(group) == 1 or not (layout := first.footprint.layout):
        yield replace(first, files=tuple(group))
        return
    name = f"{first.name} and {counted(len(group) - 1, 'other file')}"
    sources = [s.source for s in sheets if not isinstance(s.source, Mosaic)]
    mosaic = Mosaic.of(name, sources, [s.place for s in sheets], layout)
    place, covered = mosaic.place, sum(s.place.width * s.place.height for s in sheets)
    if place.width * place.height > max(_LARGEST_SPARSE_FRAME, _MOST_EMPTY * covered):
        order = np.argsort(mosaic.boxes[:, int(place.height > place.width)], kind="stable")
        for half in np.array_split(np.array(group)[order], 2):
            yield from _joined(files, sorted(half.tolist()), settings)
        return
    # A mended sheet costs only the tiles on it, unless the stretch or the zoom follows from all.
    is_local = layout.dtype == "uint8" and place.is_on_earth
    state = place.transform, place.width, place.height, first.name, settings
    key = repr((state, layout, None if is_local else [files[index].key for index in group]))
    footprint = replace(first.footprint, source=mosaic, place=place)
    digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    yield replace(first, footprint=footprint, name=name, key=digest, files=tuple(group))


def forget_changed_sheets(
    scenes: Sequence[Input], files: Sequence[Input], journal: Journal
) -> None:
    """Drop a stopped job's tiles where a mosaic's sheet has since changed, come or gone."""
    for scene in scenes:
        if mosaic := scene.mosaic:
            keys = (files[index].key for index in scene.files)
            journal.set_sheets(scene.key, dict(zip(keys, mosaic.boxes.tolist(), strict=True)))


def unread_sheets(mosaic: Mosaic, holes: Sequence[tuple[int, ...]]) -> set[int]:
    """Those that failed whole, given a mosaic's holes as the journal has them."""
    return {sheet for *box, sheet in holes if box == mosaic.boxes[sheet].tolist()}


class SheetGrounds:
    """Which sheet of a searched mosaic each place belongs to: the one whose pixels were shown.

    Args:
        holes: x1, y1, x2, y2 and the sheet's number, for each part that could not be read.
        reading: The bands and the stretch that the model reads.
    """

    def __init__(self, mosaic: Mosaic, holes: Sequence[tuple[int, ...]], reading: tuple) -> None:
        import shapely

        self.mosaic, self.holes = mosaic, defaultdict(list)
        for *box, sheet in holes:
            self.holes[sheet].append(box)
        self.unread = unread_sheets(mosaic, holes)
        self.grounds = shapely.box(*mosaic.boxes.T)
        for sheet, boxes in self.holes.items():
            self.grounds[sheet] -= shapely.union_all(shapely.box(*np.transpose(boxes)))
        later, earlier = defaultdict(list), defaultdict(list)
        for one, other in mosaic.sheets_under(mosaic.boxes).T.tolist():
            if one < other and self.unread.isdisjoint((one, other)):
                later[one].append(other)
                earlier[other].append(one)
        for sheet in sorted({*later, *earlier}):
            taken = [*self.grounds[earlier[sheet]], *self._collar(sheet, later[sheet], reading)]
            self.grounds[sheet] -= shapely.union_all(taken)
        self._tree = shapely.STRtree(self.grounds)

    def _collar(self, sheet: int, later: list[int], reading: tuple) -> list[Any]:
        """The ground where a sheet has no data, and a later one may."""
        import shapely

        from mmrs.inference.job.ground import seen_ground

        if not later:
            return []
        frame, source, parts = self.mosaic.boxes[sheet], self.mosaic.sources[sheet], []
        bands, stretch = reading
        shared = self.mosaic.boxes[later].clip(np.tile(frame[:2], 2), np.tile(frame[2:], 2))
        with suppress(UserError), open_scene(source, bands, stretch, {}) as scene:
            for x1, y1, x2, y2 in shared.tolist():
                boxes = plan_tiles((x2 - x1, y2 - y1), _READ_SIDE, 1) + np.array([x1, y1] * 2)
                with scene.sweeping(_READ_SIDE):
                    local = boxes - np.tile(frame[:2], 2)
                    blanks = [read_tile(scene, box, _READ_SIDE, (1, 1))[1] for box in local]
                if any(blank is not None for blank in blanks):
                    tiles = (SearchedTile(n, None, mask, None, []) for n, mask in enumerate(blanks))
                    parts.append(shapely.box(x1, y1, x2, y2) - seen_ground(boxes, tiles))
        return parts

    def with_exact_edges(self, seen: Any, tiles: np.ndarray) -> Any:
        """Nodata is traced on a coarse grid, which would also shave the sheets beside a gap."""
        import shapely

        from mmrs.geometry.ground import polygons_in

        place, cell = self.mosaic.place, (tiles[:, 2:] - tiles[:, :2]).max(initial=0) / _CELLS
        if shapely.area(self.grounds).sum() >= place.width * place.height:
            return seen
        gaps = shapely.box(0, 0, place.width, place.height) - shapely.union_all(self.grounds)
        grown = shapely.buffer([seen, gaps], cell, join_style="mitre")
        return polygons_in((seen | shapely.intersection(*grown)) - gaps)

    def shared_out(self, ground: Any) -> np.ndarray:
        """Each sheet's part of some ground of the mosaic, in that sheet's own pixels."""
        import shapely

        from mmrs.geometry.ground import polygons_in

        shapely.prepare(ground)
        parts = self.grounds.copy()
        for sheet in np.flatnonzero(~shapely.contains(ground, parts)):
            near = shapely.intersects(ground, parts[sheet])
            parts[sheet] = polygons_in(parts[sheet] & ground) if near else shapely.Polygon()
        owners = shapely.get_coordinates(parts, return_index=True)[1]
        return shapely.transform(parts, lambda xy: xy - self.mosaic.boxes[owners, :2])

    def split(self, found: Objects) -> Iterator[tuple[int, Objects]]:
        """Yield each sheet that holds some centres, and those objects in its pixels.

        One that is centred in a gap goes to the nearest sheet, if its box reaches that far.
        """
        import shapely

        from mmrs.geometry.ground import OFF_THE_BORDER

        centres, owners = shapely.points(found.boxes.centres + OFF_THE_BORDER), -np.ones(len(found))
        rows, sheets = self._tree.query(centres, "intersects")
        owners[rows] = sheets
        for row in np.flatnonzero(owners < 0):
            reach = max(found.boxes.sides[row].max() / 2, 1)
            owners[row] = next(iter(self._tree.query_nearest(centres[row], reach)), -1)
        order = np.argsort(owners, kind="stable")
        sheets, starts = np.unique(owners[order].astype(int), return_index=True)
        for sheet, rows in zip(sheets.tolist(), np.split(order, starts)[1:], strict=True):
            if sheet >= 0:
                yield sheet, found[rows].moved(*-self.mosaic.boxes[sheet, :2])
