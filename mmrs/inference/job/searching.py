"""The first half of a job: one rank's share of the tiles, through the network into its journal."""

import hashlib
import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, CoordinateError
from mmrs.imagery import Window, open_scene
from mmrs.imagery.visits import Footprint
from mmrs.inference.detector import Detector, PreparedImage
from mmrs.inference.job import distributed
from mmrs.inference.job.journal import Journal, Plan, Tile
from mmrs.inference.job.progress import Listener
from mmrs.inference.outputs.preview import Overview
from mmrs.loading.prefetch import read_ahead

# These cost one image, and not the job. OpenCV has its own error for a lack of memory.
IMAGE_ERRORS = (UserError, CoordinateError, OSError, MemoryError, cv2.error)
_RUNS_PER_RANK = 4  # of consecutive tiles: enough to even out empty ground


@dataclass(frozen=True)
class Input:
    footprint: Footprint
    name: str
    key: str  # in the journal
    is_shown: bool  # in the preview

    @classmethod
    def read(cls, source: str | Path, name: str, settings: str, is_shown: bool) -> "Input":
        with open_scene(source) as scene:
            footprint = Footprint.of(source, scene)
            state = repr((settings, scene.state, footprint.place, footprint.taken, is_shown))
        return cls(footprint, name, hashlib.sha256(state.encode()).hexdigest(), is_shown)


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

    def run(self) -> list[tuple[int, str]]:
        """The index of each image that failed, and why."""
        rank, size = distributed.rank_and_size()
        pixels = [each.footprint.place.width * each.footprint.place.height for each in self.inputs]
        large = sum(pixels) / (size * _RUNS_PER_RANK)
        own = [i for i, count in enumerate(pixels) if count > large or i % size == rank]
        todo = [index for index in own if not self._is_finished(self.inputs[index])]
        self.listener.start(len(own))
        self.listener.advance(len(own) - len(todo))
        failures, said = [], set()
        with closing(read_ahead(map(self._prepare, todo))) as prepared:
            for index, (job, holes) in zip(todo, prepared, strict=True):
                image = self.inputs[index]
                try:
                    if isinstance(job, BaseException):
                        raise job
                    with job.scene:
                        # A folder of like images gets each note once, not once a file.
                        for note in (
                            n for n in job.notes if n not in said and index % size == rank
                        ):
                            self.listener.say(f"{image.name}: {note}")
                        said.update(job.notes)
                        numbers = np.arange(len(job.tiles))
                        if pixels[index] > large:
                            runs = numbers // self._run_length(len(numbers), size)
                            numbers = numbers[(index + runs) % size == rank]
                        self._search(image, job, numbers, holes)
                except IMAGE_ERRORS as error:
                    failures.append((index, explain(image.name, error)))
        return failures

    def _run_length(self, tiles: int, ranks: int) -> int:
        batch = self.detector.batch_size
        length = max(1, math.ceil(tiles / (ranks * _RUNS_PER_RANK)))
        return length if tiles <= batch * (ranks - 1) else batch * math.ceil(length / batch)

    def _is_finished(self, image: Input) -> bool:
        if not self.earlier or not (plan := self.earlier.plan(image.key)):
            return False
        return len(self.earlier.finished(image.key)) == len(plan.tiles)

    def _prepare(self, index: int) -> tuple[PreparedImage | BaseException, dict[Window, str]]:
        holes: dict[Window, str] = {}
        try:
            return self.detector.prepare(self.inputs[index].footprint.source, holes=holes), holes
        except IMAGE_ERRORS as error:
            return error, holes

    def _search(
        self, image: Input, job: PreparedImage, share: np.ndarray, holes: dict[Window, str]
    ) -> None:
        self.journal.add_plan(image.key, Plan(job.tiles, job.zoom, job.notes))
        finished = self.earlier.finished(image.key) if self.earlier else set()
        todo = [number for number in share.tolist() if number not in finished]
        self.listener.advance(1 - len(todo) / max(len(share), 1))
        scene, numbers, patches = job.scene, iter(todo), {}
        overview = Overview(scene.width, scene.height) if image.is_shown else None

        def on_tile(box: np.ndarray, pixels: np.ndarray | None) -> None:
            if overview and pixels is not None:
                patches[box.tobytes()] = overview.shrink(box, scene.as_picture(pixels)).tobytes()

        with closing(self.detector.view([replace(job, tiles=job.tiles[todo])], on_tile)) as batches:
            for views in batches:
                lost = Boxes.from_xywh(list(holes))
                tiles = [
                    Tile(
                        next(numbers),
                        found,
                        blank,
                        patches.pop(box.tobytes(), None),
                        lost[lost.clipped(*box).has_area].envelopes.astype(int).tolist(),
                    )
                    for box, found, blank in views
                ]
                self.journal.add_tiles(image.key, tiles)
                self.listener.advance(len(views) / len(share))
