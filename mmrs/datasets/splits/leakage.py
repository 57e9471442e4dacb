"""Which images show the same ground, by their footprints and by their pixels."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets.checks.image_scan import ImageInfo
from mmrs.datasets.records import Record
from mmrs.datasets.splits.near_copies import copies_among, near_copies
from mmrs.datasets.splits.scenes import identical_files, linked_groups
from mmrs.geometry import Georeference

IDENTICAL, OVERLAPPING, NEAR_COPY = "identical", "same ground", "near copy"


class Leakage:
    """Relations among the images of `infos`, each worked out when it is first needed."""

    def __init__(self, infos: Mapping[Path, ImageInfo], on_map: Collection[Path] = ()) -> None:
        """`on_map` images have labels in map coordinates, which vouch for their place."""
        self.infos, self.on_map = infos, on_map

    @cached_property
    def twins(self) -> dict[Path, Hashable]:
        """For each image, a key that only identical ones share."""
        large = identical_files(
            path for path, info in self.infos.items() if info.descriptor is None
        )
        return {
            path: large.get(path, path) if info.descriptor is None else info.digest
            for path, info in self.infos.items()
        }

    @cached_property
    def places(self) -> dict[Path, int]:
        """For each georeferenced image, a number that only those on the same grid share."""
        numbers: dict[Georeference, int] = {}
        return {
            path: numbers.setdefault(info.grid, len(numbers))
            for path, info in self.infos.items()
            # Some tools give every picture the origin 0, 0.
            if info.grid
            and (info.grid.crs or path in self.on_map or abs(info.grid.transform.c) > 1)
        }

    @cached_property
    def _layout(self) -> tuple[np.ndarray, list[set[int]]]:
        """Each place's bounds, and the places that it overlaps, itself among them."""
        grids = {place: self.infos[path].grid for path, place in self.places.items()}
        neighbours = [{place} for place in grids]
        if not grids:
            return np.zeros((0, 4)), neighbours
        import shapely

        from mmrs.geometry.ground import Footprints

        footprints = Footprints.together([grid for grid in grids.values() if grid])
        for one, other in footprints.overlaps():
            neighbours[one].add(other)
            neighbours[other].add(one)
        return shapely.bounds(footprints.outlines), neighbours

    @cached_property
    def ground(self) -> dict[Path, int]:
        """For each georeferenced image, a number shared by all that overlaps lead to."""
        groups = linked_groups(self._layout[1])
        group_of = {place: number for number, group in enumerate(groups) for place in group}
        return {path: group_of[place] for path, place in self.places.items()}

    @cached_property
    def _graph(self) -> Any:
        """A sparse matrix over `infos`, with enough links to join every set of near copies."""
        from scipy.sparse import csr_matrix

        first: dict[Hashable, int] = {}
        links = [(row, first.setdefault(key, row)) for row, key in enumerate(self.twins.values())]
        every = [info.descriptor for info in self.infos.values()]
        own = {row: descriptor for row in first.values() if (descriptor := every[row]) is not None}
        rows = list(own)
        links += [(rows[one], rows[other]) for one, other in near_copies(list(own.values()))]
        return csr_matrix((np.ones(len(links)), tuple(np.array(links).T)), (len(every),) * 2)

    @cached_property
    def views(self) -> dict[Path, int]:
        """For each image, a number shared by all that copies and near copies lead to."""
        from scipy.sparse.csgraph import connected_components

        numbers = connected_components(self._graph, directed=False)[1]
        return dict(zip(self.infos, numbers.tolist(), strict=True))

    def along_the_views(self, records: Sequence[Record]) -> dict[Record, list[float]]:
        """Sort keys that run from one end of a chain of near copies to the other."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        ranks = np.argsort(reverse_cuthill_mckee(self._graph)).tolist()
        rank_of = dict(zip(self.infos, ranks, strict=True))
        return {record: [rank_of[record.path]] for record in records}

    def _with_descriptors(self, paths: Sequence[Path]) -> tuple[list[Path], list[np.ndarray]]:
        found = {
            p: descriptor for p in paths if (descriptor := self.infos[p].descriptor) is not None
        }
        return list(found), list(found.values())

    def keys(self, record: Record) -> list[Hashable]:
        """Shared by images that a split must not part."""
        view, ground = self.views[record.path], self.ground.get(record.path)
        return [view] if ground is None else [view, ("ground", ground)]

    def along_the_ground(self, records: Sequence[Record]) -> dict[Record, list[float]] | None:
        """Sort keys that run along the longer extent, where every image has a place."""
        if not all(record.path in self.places for record in records):
            return None
        corners = self._layout[0][[self.places[record.path] for record in records], :2]
        longer_first = np.argsort(-np.ptp(corners, axis=0), kind="stable")
        return dict(zip(records, corners[:, longer_first].tolist(), strict=True))

    def touching(
        self, records: Sequence[Record], others: Sequence[Record]
    ) -> dict[Record, tuple[Record, str]]:
        """For each of `records` that shows what one of `others` shows: that one, and how."""
        by_twin = {self.twins[other.path]: other for other in others}
        by_place = {self.places[o.path]: o for o in others if o.path in self.places}
        found = {}
        for record in records:
            if twin := by_twin.get(self.twins[record.path]):
                found[record] = (twin, IDENTICAL)
            elif record.path in self.places and (
                shared := [p for p in self._layout[1][self.places[record.path]] if p in by_place]
            ):
                found[record] = (by_place[min(shared)], OVERLAPPING)
        record_of = {record.path: record for record in (*records, *others)}
        own, descriptors = self._with_descriptors([r.path for r in records if r not in found])
        theirs, their_descriptors = self._with_descriptors(
            [other.path for other in by_twin.values()]
        )
        for one, other in copies_among(descriptors, their_descriptors).items():
            found[record_of[own[one]]] = (record_of[theirs[other]], NEAR_COPY)
        return {record: found[record] for record in records if record in found}
