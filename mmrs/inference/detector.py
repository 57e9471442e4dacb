"""A trained model, applied to photos and scenes."""

import math
import os
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, overload
from uuid import uuid4

import numpy as np

from mmrs.errors import UserError, for_caller
from mmrs.geometry import Objects
from mmrs.geometry.selection import one_class_each
from mmrs.geometry.tiles import plan_tiles
from mmrs.imagery import Scene, Stretch, Window, open_scene, resize_long_side
from mmrs.imagery.bands import Choice, input_channels
from mmrs.inference.backends import Backend, open_backend
from mmrs.inference.extras import require_extra
from mmrs.inference.framing import choose_framing
from mmrs.inference.inputs import file_state, source_name
from mmrs.inference.prediction import Prediction
from mmrs.inference.tiling import OnTile, PreparedImage, TileView, blank_cells, view_tiles
from mmrs.inference.tta import detect_in_symmetries
from mmrs.models.card import MODES

Image = str | Path | np.ndarray

# Small tiles are batched on a CPU too, which repacks each layer's weights at every call.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 2**19, 2**23


class Detector:
    """Finds objects in an image file of any size, a URL or an array, or in each of a list.

        found = Detector("last.pth")("scene.tif")
        found.boxes, found.scores, found.names

    Args:
        model: A checkpoint, or an ONNX file from `mmrs export`.
        config: A trusted config, for a checkpoint whose model has the user's own modules.
        score_thr: Boxes must score above this. By default the model's own, class by class.
        mode: 'resize' fits each image to the input and 'crop' tiles it. By default the model's own.
        gsd: Resample scenes to this many metres an input pixel. By default the model's own.
        image_gsd: The metres a pixel of images that are not georeferenced.
        bands: The file's bands that are the model's, by name or counted from 1.
        range: The values that become 0 and 255. By default the model's scaling, or the scene's own.
        aoi: A vector file. Only objects centred in its polygons are sought.
        aoi_field: The field that names them. By default one that looks like a name.
        overlap: The least overlap of tiles, in input pixels. By default a fifth of a tile.
        tta: Merge the detections of all eight flips and quarter turns, at eight times the work.
        batch_size: Tiles per batch. By default it suits the device.
        device: As torch names it. By default a GPU, if there is one.
        half, cuda_graphs: Faster on a GPU.
    """

    def __init__(
        self,
        model: str | Path | Backend,
        *,
        config: str | Path | None = None,
        score_thr: float | None = None,
        mode: str | None = None,
        gsd: float | None = None,
        image_gsd: float | None = None,
        bands: Choice | None = None,
        range: Sequence[float] | None = None,
        aoi: str | Path | None = None,
        aoi_field: str | None = None,
        overlap: int | None = None,
        batch_size: int | None = None,
        device: str | None = None,
        half: bool = False,
        cuda_graphs: bool = False,
        tta: bool = False,
    ) -> None:
        _check_options(score_thr, mode, gsd, image_gsd, batch_size)
        self.mode, self.gsd, self.image_gsd, self.tta = mode, gsd, image_gsd, tta
        self.aoi = None
        if aoi is not None:
            require_extra("geo", "An area of interest")
            from mmrs.inference.area import AreaOfInterest

            self.aoi = AreaOfInterest(aoi, aoi_field)
        elif aoi_field:
            raise UserError("--aoi-field names a field of the file given as --aoi.")
        self.identity = uuid4().hex  # nothing tells whose weights a bare backend holds
        if not isinstance(model, Backend):
            self.identity = repr((file_state(model), config and file_state(config), half))
            model = open_backend(model, config, device, half, cuda_graphs)
        self.backend, self.card, self.classes = model, model.card, model.card.classes
        size, imagery = self.card.img_scale, self.card.imagery
        self.thresholds = self.card.score_thresholds(tta)
        self._is_counting = score_thr is None and self.card.thresholds is not None
        if score_thr is not None:
            self.thresholds[:] = score_thr
        self.bands = imagery.bands if bands is None else bands
        self.stretch = imagery.stretch if range is None else Stretch.of_range(range)
        if bands is not None and input_channels(len(bands)) != imagery.channels:
            wanted = imagery.bands or "one band as grey, or red, green and blue"
            raise UserError(f"The model reads {wanted}, and --bands names {len(bands)}.")
        if image_gsd and not (gsd or imagery.gsd):
            raise UserError(
                "This model does not know its ground resolution, so --image-gsd needs --gsd too: "
                "the metres that an input pixel covered in training."
            )
        if overlap is not None and not 0 < overlap < size:
            raise UserError(
                f"The overlap is in pixels, from 1 to {size - 1} for this model, not {overlap}. "
                "Make it larger than the largest object."
            )
        pixels = _GPU_BATCH_PIXELS if model.is_gpu else _CPU_BATCH_PIXELS
        self.overlap, self.batch_size = overlap, batch_size or max(1, pixels // size**2)

    @overload
    def __call__(self, image: Image) -> Prediction: ...
    @overload
    def __call__(self, image: list[Image] | tuple[Image, ...]) -> list[Prediction]: ...

    def __call__(self, image: Any) -> Prediction | list[Prediction]:
        if isinstance(image, list | tuple):
            return [self(each) for each in image]
        job = self.prepare(image)
        with job.scene:
            return self.run([job])[0]

    def prepare(
        self,
        image: Image,
        resized: Callable[[], np.ndarray] | None = None,
        holes: dict[Window, str] | None = None,
    ) -> PreparedImage:
        """All that precedes the network, so another thread may do it. Close the job's scene.

        `resized` gives the whole image at the input's scale, from a caller that has it cached.
        `holes` is as for `open_scene`.
        """
        if not isinstance(image, str | os.PathLike):
            image = _as_array(image)
        with ExitStack() as on_error:
            scene = on_error.enter_context(open_scene(image, self.bands, self.stretch, holes))
            scene.check_readable()
            job = self._plan(scene)
            job.reopen = partial(open_scene, image, self.bands, self.stretch)
            if not job.zoom and len(job.tiles):
                if resized:
                    job.whole = resized()
                else:
                    pixels, valid = scene.read_masked()
                    job.whole = resize_long_side(pixels, self.card.img_scale)
                    job.blank = blank_cells(job.whole, valid)
            on_error.pop_all()
        return job

    def _plan(self, scene: Scene) -> PreparedImage:
        size = scene.width, scene.height
        framing = choose_framing(scene, self.card, self.mode, self.gsd, self.image_gsd)
        tiles = np.array([[0, 0, *size]])
        if framing.zoom:
            tiles = plan_tiles(size, self.card.img_scale, self.overlap, framing.zoom)
        job = PreparedImage(
            scene, tiles, framing.zoom, [for_caller(framing.note)] if framing.note else []
        )
        if self.aoi:
            job.area = self.aoi.in_pixels(scene.georeference, scene.name)
            job.tiles = tiles[job.area.touches_tiles(tiles)]
        if not len(job.tiles):
            job.notes = ["outside the area of interest"]
        elif scene.stretch:
            is_learned = scene.stretch is self.stretch and not scene.stretch.stated
            if is_learned and not scene.stretch.suits(scene.sample()):
                raise UserError(
                    f"{scene.name} seems to be in other units than the model's training images, "
                    f"whose values {scene.stretch}. Give this file's with --range LOW,HIGH."
                )
            job.notes.append(f"values {scene.stretch}")
        return job

    def run(
        self, images: Sequence[PreparedImage], on_tile: OnTile | None = None
    ) -> list[Prediction]:
        """Return each image's result. Their tiles share batches."""
        views = iter([view for batch in self.view(images, on_tile) for view in batch])
        results = []
        for image in images:
            found, areas = image.merged(list(islice(views, len(image.tiles)))), None
            if image.area:
                found, areas, _ = image.area.select(found)
            results.append(
                Prediction(
                    found,
                    self.classes,
                    source_name(image.scene.name),
                    image.scene.georeference,
                    tuple(image.notes),
                    areas,
                    reopen=image.reopen,
                    is_rotated=self.card.boxes == "rotated",
                )
            )
        return results

    def view(
        self, images: Sequence[PreparedImage], on_tile: OnTile | None = None
    ) -> Generator[list[TileView], None, None]:
        """Yield what the model makes of each tile, a batch at a time, before any merging."""
        return view_tiles(images, self._detect, self.card.img_scale, self.batch_size, on_tile)

    @property
    def settings(self) -> str:
        """All that decides what is found in a file, so that a stopped job is safe to continue."""
        pixels = self.mode, self.gsd, self.image_gsd, self.bands, self.stretch, self.overlap
        aoi = self.aoi and self.aoi.digest
        return repr((self.identity, self.card, self.thresholds.tolist(), self.tta, pixels, aoi))

    def _detect(self, images: np.ndarray) -> list[Objects]:
        least = float(self.thresholds.min())
        found = (
            detect_in_symmetries(self.backend, images, least)
            if self.tta
            else self.backend(images, least)
        )
        if self._is_counting:  # first, as it was when the thresholds were chosen
            found = [each[one_class_each(each)] for each in found]
        thresholds = self.thresholds.astype(np.float32)
        return [each[each.scores > thresholds[each.labels]] for each in found]


def _as_array(image: Any) -> np.ndarray:
    # The array of a Pillow image in these modes would not be its colours.
    is_coded = getattr(image, "mode", None) in ("1", "P", "CMYK", "YCbCr", "HSV")
    return np.asarray(image.convert("RGB") if is_coded else image)


def _check_options(
    score_thr: float | None,
    mode: str | None,
    gsd: float | None,
    image_gsd: float | None,
    batch_size: int | None,
) -> None:
    if score_thr is not None and not 0 <= score_thr <= 1:
        raise UserError(f"The score threshold is from 0 to 1, not {score_thr:g}.")
    if mode not in (None, *MODES):
        raise UserError(f"The mode is 'resize' or 'crop', not {mode!r}.")
    for flag, metres in (("--gsd", gsd), ("--image-gsd", image_gsd)):
        if metres is not None and not 0 < metres < math.inf:
            raise UserError(f"{flag} is a positive number of metres a pixel, not {metres:g}.")
    if gsd is not None and mode == "resize":
        raise UserError("--gsd sets the scale of tiles, so it cannot go with --mode resize.")
    if batch_size is not None and batch_size < 1:
        raise UserError(f"A batch holds at least one tile, not {batch_size}.")
