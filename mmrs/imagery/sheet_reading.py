"""Where each of many files lies, without asking GDAL the same of a thousand like chips."""

import os
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from mmrs.files import file_state
from mmrs.imagery.deliveries.finding import product_at
from mmrs.imagery.deliveries.listing import on_disk
from mmrs.imagery.header import TiffTags, read_header
from mmrs.imagery.opening import open_scene
from mmrs.imagery.remote import is_url
from mmrs.imagery.scene import gdal_settings
from mmrs.imagery.visits import Footprint


class FootprintReader:
    """A GeoTIFF whose tags differ from an earlier one's only in its corner is that one, moved.

    GDAL takes longer to look up a chip's CRS than a model takes to search its pixels.
    """

    def __init__(self) -> None:
        self._by_tags: dict[str, Footprint] = {}
        self._names_in = cache(_stems_in)

    def __call__(self, source: str | Path) -> tuple[Footprint, object]:
        """Return its footprint, and what changes whenever its pixels may have."""
        tags = None if is_url(source) else self._own_tags(Path(source))
        if tags and (known := self._by_tags.get(tags.others)):
            a, b, _, d, e, _ = known.place.transform[:6]
            grid = type(known.place.transform)(a, b, tags.corner[0], d, e, tags.corner[1])
            moved = replace(known, source=source, place=replace(known.place, transform=grid))
            return moved, [file_state(source)]
        with gdal_settings(), open_scene(source) as scene:
            footprint, state = Footprint.of(source, scene), scene.state
        grid = footprint.place.transform
        if tags and grid and (grid.c, grid.f) == tags.corner and state == [file_state(source)]:
            self._by_tags[tags.others] = footprint
        return footprint, state

    def _own_tags(self, path: Path) -> TiffTags | None:
        """None if more than its tags may describe it: a side file, a product, or its pixels."""
        if not path.name.lower().endswith((".tif", ".tiff")) or product_at(path):
            return None
        if self._names_in(path.parent)[path.stem.lower()] != 1:
            return None
        header = read_header(path)
        return header.tags if header and not (header.has_alpha or header.camera) else None


def _stems_in(folder: Path) -> Counter[str]:
    """Count the files under each name that they may be a side file of, such as a for a.tif.ovr."""
    stems = Counter[str]()
    for name in (os.path.basename(file).lower() for file in on_disk(folder)):
        stems.update(name[:end] for end, mark in enumerate(name) if mark == ".")
    return stems
