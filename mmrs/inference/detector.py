"""A trained model, applied to photos and scenes."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.card import MODES
from mmrs.errors import UserError
from mmrs.imagery import Letterbox, Scene, letterbox, open_scene

from .backend import Backend, open_backend
from .detections import Detections, Prediction
from .extras import require_extra
from .framing import choose_framing
from .georeference import Georeference
from .selection import DEFAULT_SCORE_THR
from .symmetries import SymmetricBackend
from .tiling import OnTile, check_overlap, plan_tiles, sweep

# Small tiles are batched on a CPU too, which repacks each layer's weights at every call.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 2**19, 2**23


@dataclass
class Job:
    """An opened image, and how the model will look at it."""

    scene: Scene
    tiles: np.ndarray  # (T, 4) xyxy; an image that is resized whole is one tile
    zoom: tuple[float, float] | None
    notes: list[str]
    area: Any = None  # the area of interest in the scene's pixels
    letterboxed: tuple[np.ndarray, Letterbox] | None = None


class Detector:
    """Finds objects in an image file of any size, or in an RGB array.

        found = Detector("last.pth")("scene.tif")
        found.boxes, found.scores, found.names

    Args:
        model: A checkpoint, or an ONNX file from `mmrs export`.
        config: A trusted config, for a checkpoint whose model has the user's own modules.
        score_thr: Boxes must score above this.
        mode: 'resize' fits each image to the input and 'crop' tiles it. By default the model's own.
        gsd: Resample scenes to this many metres a pixel, and tile them.
        bands: One band (grey) or three (red, green, blue), counted from 1.
        aoi: A vector file. Only objects centred in its polygons are sought.
        overlap: The least overlap of tiles, in input pixels. By default a fifth of a tile.
        tta: Merge the detections of all eight flips and quarter turns, at eight times the work.
        batch_size: Tiles per batch. By default it suits the device.
        device: As torch names it. By default a GPU, if there is one.
        half, cuda_graphs: Faster on a GPU. Neither has been run on one yet.
    """

    def __init__(
        self,
        model: str | Path | Backend,
        *,
        config: str | Path | None = None,
        score_thr: float = DEFAULT_SCORE_THR,
        mode: str | None = None,
        gsd: float | None = None,
        bands: Sequence[int] | None = None,
        aoi: str | Path | None = None,
        overlap: int | None = None,
        batch_size: int | None = None,
        device: str | None = None,
        half: bool = False,
        cuda_graphs: bool = False,
        tta: bool = False,
    ) -> None:
        _check_options(score_thr, mode, gsd, batch_size)
        self.mode, self.gsd, self.bands = mode, gsd, bands
        self.aoi = None
        if aoi is not None:
            require_extra("geo", "An area of interest")
            from .area import AreaOfInterest

            self.aoi = AreaOfInterest(aoi)
        if not isinstance(model, Backend):
            model = open_backend(model, score_thr, config, device, half, cuda_graphs)
        self.backend = SymmetricBackend(model) if tta else model
        self.card = model.card
        self.classes = self.card.classes
        self.overlap = check_overlap(overlap, self.card.img_scale)
        pixels = _GPU_BATCH_PIXELS if model.is_gpu else _CPU_BATCH_PIXELS
        self.batch_size = batch_size or max(1, pixels // self.card.img_scale**2)

    def __call__(self, image: str | Path | np.ndarray) -> Prediction:
        job = self.prepare(image)
        with job.scene:
            return self.run(job)

    def prepare(self, image: str | Path | np.ndarray) -> Job:
        """All that precedes the network, so another thread may do it. Close the job's scene."""
        if not isinstance(image, str | os.PathLike):
            image = _as_array(image)
        with ExitStack() as on_error:
            job = self._plan(on_error.enter_context(open_scene(image, self.bands)))
            on_error.pop_all()
        return job

    def _plan(self, scene: Scene) -> Job:
        size = scene.width, scene.height
        framing = choose_framing(scene, self.card, self.mode, self.gsd)
        tiles = np.array([[0, 0, *size]])
        if framing.zoom:
            tiles = plan_tiles(size, self.card.img_scale, self.overlap, framing.zoom)
        job = Job(scene, tiles, framing.zoom, [framing.note] if framing.note else [])
        if self.aoi:
            job.area = self.aoi.in_pixels(scene)
            job.tiles = tiles[job.area.touches_tiles(tiles)]
        if not len(job.tiles):
            job.notes = ["outside the area of interest"]
            return job
        if scene.stretch:
            job.notes.append(f"values {scene.stretch}")
        if not job.zoom:
            job.letterboxed = letterbox(scene.read(), self.card.img_scale)
        return job

    def run(self, job: Job, on_tile: OnTile | None = None) -> Prediction:
        scene = job.scene
        found = Detections.concatenate([])
        if job.letterboxed:
            found = self._detect_whole(*job.letterboxed, on_tile)
        elif job.zoom:
            size = self.card.img_scale
            found = sweep(scene, job.tiles, self.backend, size, job.zoom, self.batch_size, on_tile)
        if job.area:
            found = found[job.area.covers(found.centres)]
        georeference = None
        if scene.transform is not None:
            georeference = Georeference(scene.transform, scene.crs)
        sizes = np.full((len(found), 2), np.nan)
        if georeference and georeference.is_on_earth:
            sizes = georeference.sizes_in_metres(found.boxes)
        return Prediction(
            found.boxes,
            found.scores,
            found.labels,
            self.classes,
            # A file name that is not valid text could not be written to any output.
            source=os.fsencode(scene.name).decode(errors="replace"),
            size=(scene.width, scene.height),
            georeference=georeference,
            sizes_in_metres=sizes,
            notes=tuple(job.notes),
        )

    def _detect_whole(
        self, square: np.ndarray, place: Letterbox, on_tile: OnTile | None
    ) -> Detections:
        if on_tile:
            whole = np.array([0, 0, place.width, place.height])
            x1, y1, x2, y2 = np.rint(place.apply(whole)[0]).astype(int)
            on_tile(whole, square[y1:y2, x1:x2])
        boxes, scores, labels = self.backend(square[None])[0]
        return Detections.of(place.restore(boxes), scores, labels)


def _as_array(image: Any) -> np.ndarray:
    # The array of a Pillow image in these modes would not be its colours.
    is_coded = getattr(image, "mode", None) in ("1", "P", "CMYK", "YCbCr", "HSV")
    return np.asarray(image.convert("RGB") if is_coded else image)


def _check_options(
    score_thr: float, mode: str | None, gsd: float | None, batch_size: int | None
) -> None:
    if not 0 <= score_thr <= 1:
        raise UserError(f"The score threshold is from 0 to 1, not {score_thr:g}.")
    if mode not in (None, *MODES):
        raise UserError(f"The mode is 'resize' or 'crop', not {mode!r}.")
    if gsd is not None and not 0 < gsd < math.inf:
        raise UserError(f"--gsd is a positive number of metres a pixel, not {gsd:g}.")
    if gsd is not None and mode == "resize":
        raise UserError("--gsd sets the scale of tiles, so it cannot go with --mode resize.")
    if batch_size is not None and batch_size < 1:
        raise UserError(f"A batch holds at least one tile, not {batch_size}.")
