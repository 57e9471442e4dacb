"""The first half of a job: one rank's share of the tiles, through the network into its journal."""

import hashlib
import math
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import CoordinateError
from mmrs.imagery import Scene, Window
from mmrs.imagery.mosaic import Mosaic, MosaicScene
from mmrs.imagery.visits import Footprint
from mmrs.inference.detector import Detector, PreparedImage
from mmrs.inference.job import distributed
from mmrs.inference.job.journal import Journal, SearchedTile, TilePlan
from mmrs.inference.job.progress import Listener
from mmrs.inference.outputs.preview import Overview
from mmrs.inference.tiling import TileInput

# These cost one image, and not the job. OpenCV has its own error for a lack of memory.
IMAGE_ERRORS = (UserError, CoordinateError, OSError, MemoryError, cv2.error)
_ALL_BLANK = np.ones((1, 1), bool)
_RUNS_PER_RANK = 4  # of consecutive tiles: enough to even out empty ground


@dataclass(frozen=True)
class Input:
    """One of a job's files, or a scene that it searches: a file, or a mosaic of several."""

    footprint: Footprint
    name: str
    key: str  # in the journal
    folder: Path | None = None  # that the user named to give it
    files: tuple[int, ...] = ()  # of a scene, as indices into the job's files
    is_shown: bool = False  # in the preview

    @classmethod
    def of(
        cls, footprint: Footprint, state: object, name: str, settings: str, folder: Path | None
    ) -> "Input":
        key = repr((settings, state, footprint.place, footprint.acquired_at))
        return cls(footprint, name, hashlib.sha256(key.encode()).hexdigest(), folder)

    @property
    def mosaic(self) -> Mosaic | None:
        return source if isinstance(source := self.footprint.source, Mosaic) else None


def explain(name: str, error: BaseException) -> str:
    if isinstance(error, MemoryError) or getattr(error, "code", None) == cv2.Error.StsNoMem:
        return f"{name}: too large for this machine's memory. As a GeoTIFF it is read in tiles."
    message = os.fsencode(str(error)).decode(errors="replace")
    return message if name in message else f"{name}: {message}"


@dataclass
class Search:
    detector: Detector
    inputs: Sequence[Input]
    journal: Journal
    earlier: Journal | None
    listener: Listener
    failures: list[tuple[int, str]] = field(default_factory=list)

    def run(self) -> list[tuple[int, str]]:
        """Return the index of each image that failed, and why."""
        rank, size = distributed.rank_and_size()
        pixels = [each.footprint.place.width * each.footprint.place.height for each in self.inputs]
        large = sum(pixels) / (size * _RUNS_PER_RANK)
        own = [i for i, count in enumerate(pixels) if count > large or i % size == rank]
        # Here, since a database belongs to one thread.
        done = {
            i: self.earlier.finished(self.inputs[i].key) if self.earlier else set() for i in own
        }
        todo = [index for index in own if not self._is_finished(index, done[index])]
        # The tiles that are done have this zoom, even if the image would now suggest another.
        begun = {i: self.earlier.plan(self.inputs[i].key) for i in todo if self.earlier}
        zooms = {i: plan.zoom[0] for i, plan in begun.items() if plan and plan.zoom}
        self.listener.start(len(own))
        self.listener.advance(len(own) - len(todo))
        plans: deque[tuple[str, TilePlan]] = deque()

        def tiles() -> Generator[TileInput, None, None]:
            said: set[str] = set()
            for index in todo:
                image, holes = self.inputs[index], dict[Window, str]()
                try:
                    opened = self.detector.prepare(
                        image.footprint.source, holes=holes, found_zoom=zooms.get(index)
                    )
                    with opened.scene:
                        # A folder of like images gets each note once, not once a file.
                        for note in opened.notes:
                            if note not in said and index % size == rank:
                                self.listener.say(f"{image.name}: {note}")
                        said.update(opened.notes)
                        plans.append((image.key, TilePlan(opened.tiles, opened.zoom, opened.notes)))
                        every = range(len(opened.tiles))
                        share = _share(opened, index) if pixels[index] > large else every
                        yield from self._read(image, opened, share, done[index], holes)
                except IMAGE_ERRORS as error:
                    self.failures.append((index, explain(image.name, error)))

        with closing(self.detector.view(tiles())) as batches:
            for views in chain(batches, [[]]):  # the last images may have a plan and no tile
                self.journal.add(
                    [plans.popleft() for _ in range(len(plans))],
                    [(view.tag.key, view.tag.tile._replace(found=view.found)) for view in views],
                )
                if views:
                    self.listener.advance(sum(view.tag.share for view in views))
        return self.failures

    def _is_finished(self, index: int, done: set[int]) -> bool:
        plan = self.earlier and self.earlier.plan(self.inputs[index].key)
        return len(done) == len(plan.tiles) if plan else False

    def _read(
        self,
        image: Input,
        opened: PreparedImage,
        share: Sequence[int],
        done: set[int],
        holes: dict[Window, str],
    ) -> Iterator[TileInput]:
        """Yield the tiles that are still to do, each with the rest of its row in the journal."""
        todo, scene = [number for number in share if number not in done], opened.scene
        self.listener.advance(1 - len(todo) / max(len(share), 1))
        overview = Overview(scene.width, scene.height) if image.is_shown else None
        if image.mosaic:
            on_sheets = np.isin(todo, image.mosaic.sheets_under(opened.tiles)[0])
            for number in np.array(todo, int)[~on_sheets].tolist():
                row = SearchedTile(number, None, _ALL_BLANK, None, [])
                tag = _Pending(image.key, row, 1 / len(share))
                yield TileInput(opened, opened.tiles[number], None, _ALL_BLANK, tag)
            left = np.array(todo, int)[on_sheets]
            todo = left[image.mosaic.sweep_order(opened.tiles[left])].tolist()
        with closing(replace(opened, tiles=opened.tiles[todo]).read()) as tiles:
            for number, tile in zip(todo, tiles, strict=True):
                patch = None
                if overview and tile.pixels is not None:
                    patch = overview.shrink(tile.box, scene.as_picture(tile.pixels)).tobytes()
                unread = _holes_in(tile.box, scene, holes)
                row = SearchedTile(number, None, tile.blank, patch, unread)
                yield tile._replace(tag=_Pending(image.key, row, 1 / len(share)))


def _holes_in(tile: np.ndarray, scene: Scene, holes: dict[Window, str]) -> list[list[int]]:
    """What is known to be unreadable in a tile, as `SearchedTile` has it."""
    rows = [[x, y, x + width, y + height] for x, y, width, height in holes]
    if isinstance(scene, MosaicScene):
        rows = scene.unreadable()
    x1, y1, x2, y2 = tile.tolist()
    return [row for row in rows if row[0] < x2 and x1 < row[2] and row[1] < y2 and y1 < row[3]]


class _Pending(NamedTuple):
    key: str
    tile: SearchedTile
    share: float  # of this rank's work on its image


def _share(opened: PreparedImage, index: int) -> list[int]:
    """Return the numbers of this rank's tiles of a large image, in runs of whole batches."""
    rank, ranks = distributed.rank_and_size()
    tiles, batch = len(opened.tiles), opened.feed.batch_size
    length = max(1, math.ceil(tiles / (ranks * _RUNS_PER_RANK)))
    length = length if tiles <= batch * (ranks - 1) else batch * math.ceil(length / batch)
    return [number for number in range(tiles) if (index + number // length) % ranks == rank]
