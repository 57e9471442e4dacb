"""A trained model, applied to photos and scenes."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, overload
from uuid import uuid4

import numpy as np

from mmrs.datasets.options import Renaming
from mmrs.datasets.records import content_digest
from mmrs.errors import UserError, for_caller
from mmrs.files import file_state
from mmrs.geometry import Georeference, Objects
from mmrs.geometry.selection import one_class_each
from mmrs.imagery import Scene, Stretch, Window, open_scene, resize
from mmrs.imagery.bands import Choice, input_channels
from mmrs.imagery.description import Pair, pixel_size
from mmrs.imagery.mosaic import Mosaic
from mmrs.imagery.opening import is_dataset
from mmrs.inference.backends import Backend, open_backend
from mmrs.inference.backends.base import LEAST_LOW_CONFIDENCE
from mmrs.inference.classes import ClassMap
from mmrs.inference.feeding import TILES_TO_SPECIALISE, Feeding
from mmrs.inference.framing import choose_framing, too_coarse
from mmrs.inference.inputs import source_name
from mmrs.inference.long_objects import LongObjects
from mmrs.inference.looking import Look, Looking
from mmrs.inference.merging import merge_in_parts
from mmrs.inference.prediction import Origin, Prediction
from mmrs.inference.scene_checks import check_looks_down, check_values
from mmrs.inference.tiling import (
    Feed,
    PreparedImage,
    TileInput,
    TileView,
    blank_cells,
    view_tiles,
)
from mmrs.inference.tta import detect_in_symmetries
from mmrs.inference.zooming import find_zoom, finds_its_zoom
from mmrs.models.card import MODES
from mmrs.models.card_text import describe_terms
from mmrs.models.zoo import shipped


class RasterDataset(Protocol):
    """An open dataset of rasterio's, which is optional."""

    def read_masks(self, *args: Any, **kwargs: Any) -> Any: ...


class GeoTable(Protocol):
    """A GeoDataFrame or GeoSeries of GeoPandas', which is optional."""

    @property
    def geometry(self) -> Any: ...


Image = str | Path | np.ndarray | RasterDataset

_ROOM_FOR_LONG = 1.25  # times the longest object learned, so that a small chip needs no more work


class Detector:
    """Finds objects in a file of any size, a URL, an array or a rasterio dataset, or in a list.

        found = Detector("last.pth")("scene.tif")
        found.boxes, found.scores, found.names

    Args:
        model: A shipped model's name, a checkpoint, or an ONNX file from mmrs or Ultralytics.
        config: A trusted config, for a checkpoint whose model has the user's own modules.
        score_thr: Boxes must score above this. By default the model's own, class by class.
        classes: The classes to keep. By default all but the model's optional ones.
        rename: From the model's classes to new names, as for labels. Two of one name are merged.
        mode: 'resize' fits each image to the input and 'crop' tiles it. By default the model's own.
        gsd: Resample scenes to this many metres an input pixel. By default the model's own.
        image_gsd: The metres a pixel of images that are not georeferenced.
        bands: The file's bands that are the model's, by name or counted from 1.
        range: The values that become 0 and 255. By default the model's scaling, or the scene's own.
        aoi: A vector file or a GeoDataFrame. Only objects centred in its polygons are sought.
        aoi_field: The field that names them. By default one that looks like a name.
        overlap: The least overlap of tiles, in input pixels. By default a large object.
        tta: Merge the detections of all eight flips and quarter turns, at eight times the work.
        batch_size: Tiles per batch. By default it suits the device.
        device: As torch names it. By default a GPU, if there is one.
        half, cuda_graphs: Faster on a GPU.
        exact: Compute in fp32. By default in the fastest form that was checked against that.
        for_scoring: Report an object under every class that it may be, as AP rewards. Such
            results must not be counted.
    """

    keeps_low_confidence = False  # in tiles' views, for a job whose layer may be reviewed

    def __init__(
        self,
        model: str | Path | Backend,
        *,
        config: str | Path | None = None,
        score_thr: float | None = None,
        classes: Sequence[str] | None = None,
        rename: Renaming | None = None,
        mode: str | None = None,
        gsd: float | None = None,
        image_gsd: float | None = None,
        bands: Choice | None = None,
        range: Sequence[float] | None = None,
        aoi: str | Path | GeoTable | None = None,
        aoi_field: str | None = None,
        overlap: int | None = None,
        batch_size: int | None = None,
        device: str | None = None,
        half: bool = False,
        cuda_graphs: bool = False,
        exact: bool = False,
        tta: bool = False,
        for_scoring: bool = False,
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
        self.mode, self.gsd, self.image_gsd, self.tta = mode, gsd, image_gsd, tta
        self.aoi = None
        if aoi is not None:
            from mmrs.inference.area import AreaOfInterest

            self.aoi = AreaOfInterest(aoi, aoi_field)
        elif aoi_field:
            raise UserError("--aoi-field names a field of the file given as --aoi.")
        self.identity = uuid4().hex  # nothing tells whose weights a bare backend holds
        self.model_name = ""
        if not isinstance(model, Backend):
            self.identity = repr((file_state(model), config and file_state(config), half))
            self.model_name = source_name(Path(model).name)
            # mmrs-lite has only this form of a starter.
            file = weights.exported if (weights := shipped(model)) else Path(model)
            if file.is_file():
                self.model_name += f" {content_digest(file)}"
            model = open_backend(model, config, device, half, cuda_graphs, exact)
        self.card, self.class_map = model.card, ClassMap(model.card, classes, rename)
        self.backend = model.muting(self.class_map.muted)
        self.classes = self.class_map.names
        size, imagery = min(self.card.input_shape), self.card.imagery
        if tta and size != self.card.img_scale:
            raise UserError("--tta turns each tile, so it needs a model whose input is square.")
        self.thresholds = self.card.score_thresholds(tta)
        self.score_thr, self.for_scoring = score_thr, for_scoring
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
        self.overlap, self.batch_size = overlap, batch_size
        # A class that was not asked for has no say in how coarse a scene may be.
        muted = {self.card.classes[label] for label in self.class_map.muted}
        coarsest = {name: gsd for name, gsd in self.card.coarsest.items() if name not in muted}
        self._card_as_asked = replace(self.card, coarsest=coarsest)

    @overload
    def __call__(self, image: Image) -> Prediction: ...
    @overload
    def __call__(self, image: list[Image] | tuple[Image, ...]) -> list[Prediction]: ...

    def __call__(self, image: Any) -> Prediction | list[Prediction]:
        if isinstance(image, list | tuple):
            return self.run(self._opened_in_turn(image))
        return self.run(self._opened_in_turn([image]))[0]

    def _opened_in_turn(self, images: Iterable[Image]) -> Iterator[PreparedImage]:
        for prepared in map(self.prepare, images):
            with prepared.scene:
                yield prepared

    def prepare(
        self,
        image: Any,
        resized: Callable[[], np.ndarray] | None = None,
        holes: dict[Window, str] | None = None,
        found_zoom: float | None = None,
    ) -> PreparedImage:
        """All that precedes the network, so another thread may do it. The caller closes its scene.

        `resized` gives the whole image at the input's scale, from a caller that has it cached.
        `holes` is as for `open_scene`. `found_zoom` is the one that a stopped job had found.
        """
        if not (isinstance(image, str | os.PathLike | Mosaic) or is_dataset(image)):
            image = _as_array(image)
        with ExitStack() as on_error:
            scene = on_error.enter_context(open_scene(image, self.bands, self.stretch, holes))
            scene.check_readable()
            if not self.for_scoring:
                check_looks_down(scene, self.card, self.image_gsd)
            prepared = self._plan(scene, found_zoom)
            prepared.reopen = partial(open_scene, image, self.bands, self.stretch)
            if not prepared.zoom and len(prepared.tiles):
                if resized:
                    prepared.whole = resized()
                else:
                    pixels, valid = scene.read_masked()
                    prepared.whole = resize(pixels, *self._feeding.fitted_size(scene))
                    prepared.blank = blank_cells(prepared.whole, valid)
            on_error.pop_all()
        return prepared

    def _plan(self, scene: Scene, found_zoom: float | None) -> PreparedImage:
        asked = self._card_as_asked, self.mode, self.gsd, self.image_gsd
        framing = choose_framing(scene, *asked, lambda: found_zoom or self._find_zoom(scene))
        tiles, feed = self._feeding.tiles_and_feed(scene, framing.zoom)
        prepared = PreparedImage(scene, tiles, framing.zoom, feed)
        prepared.notes += [for_caller(framing.note)] if framing.note else []
        own = pixel_size(scene.georeference, self.image_gsd)
        prepared.notes += too_coarse(self.card, self.class_map.new_of, own)
        if self.aoi:
            prepared.area = self.aoi.in_pixels(scene.georeference, scene.name)
            prepared.tiles = tiles[prepared.area.touches_tiles(tiles)]
        if not len(prepared.tiles):
            prepared.notes = ["outside the area of interest"]
        elif scene.stretch:
            prepared.notes.append(f"values {scene.stretch}")
            if self.stretch:
                prepared.notes += map(for_caller, check_values(scene, self.for_scoring))
        return prepared

    @property
    def _feeding(self) -> Feeding:
        return Feeding(self.backend, self.image_gsd, self.overlap, self.batch_size)

    def _find_zoom(self, scene: Scene) -> float:
        """By the model's own classes and thresholds, so that no option moves it."""
        if not self._sees_any_scale:
            return 1.0
        look = Looking(scene, (1.0, 1.0), self.backend, self._detect_as_usual)
        return find_zoom(self.card, (scene.width, scene.height), look)

    def _detect_as_usual(self, images: np.ndarray, feed: Feed) -> list[Objects]:
        usual, thresholds = ClassMap(self.card), self.card.score_thresholds().astype(np.float32)
        backend = self._backend_for(feed).muting(usual.muted)
        found = backend(images, float(np.delete(thresholds, usual.muted).min()))
        return [usual.counted_once(each, thresholds) for each in found]

    @property
    def _sees_any_scale(self) -> bool:
        return self.backend.takes_any_size and finds_its_zoom(self.card)

    def _backend_for(self, feed: Feed) -> Backend:
        backend = self.backend.unrecorded() if feed.is_look else self.backend
        return backend.specialised() if feed.recurs else backend

    def run(self, images: Iterable[PreparedImage]) -> list[Prediction]:
        """Return each image's result. Their tiles share batches."""
        begun: list[PreparedImage] = []

        def tiles() -> Generator[TileInput, None, None]:
            for image in images:
                yield from image.read()
                # Without its pixels, which a long list would pile up.
                place = Scene(image.scene.name, image.scene.width, image.scene.height)
                place.georeference = image.scene.georeference
                begun.append(replace(image, scene=place, whole=None))

        views = iter([view for batch in self.view(tiles()) for view in batch])
        results = []
        for image in begun:
            own, scene = list(islice(views, len(image.tiles))), image.scene
            if self._may_hold_long_objects(image.feed.shape):
                seen = [(view.box, view.found) for view in own if view.found is not None]
                parts = self.merge(seen.copy, scene.georeference, image.zoom, image.reopen)
                found = Objects.concatenate(list(parts)).best_first()
            else:
                found = image.merged(own)
            whole = self.prediction(found, source_name(scene.name), scene.georeference, image.zoom)
            whole = replace(whole, notes=tuple(image.notes), reopen=image.reopen)
            results.append(whole.within(image.area))
        return results

    def view(
        self, tiles: Generator[TileInput, None, None]
    ) -> Generator[list[TileView], None, None]:
        """Yield what the model makes of each tile, a batch at a time, before any merging."""
        return view_tiles(tiles, self._detect, self.backend.workers)

    def merge(
        self,
        seen: Callable[[], Iterable[tuple[np.ndarray, Objects]]],
        place: Georeference,
        zoom: Pair | None,
        reopen: Callable[[], Scene] | None,
    ) -> Iterator[Objects]:
        """Return each object once, in parts. The network has done its work by then.

        `seen` gives each tile and its view, in reading order.
        """
        size, scale = (place.width, place.height), self.zoom_on(place, zoom)
        parts = merge_in_parts(((box, own[~own.ignored]) for box, own in seen()), size, zoom)
        if not (zoom and reopen and self._may_hold_long_objects(np.multiply(size, scale))):
            return parts

        @contextmanager
        def open_look() -> Iterator[Look]:
            with reopen() as scene:
                tiles, feed = self._feeding.tiles_and_feed(scene, zoom)
                compiled_for = feed if len(tiles) >= TILES_TO_SPECIALISE else None
                yield Looking(scene, scale, self.backend, self._detect, compiled_for)

        # A result for scoring has the long objects that a count has.
        own = self.card.score_thresholds(self.tta) if self.for_scoring else self.thresholds
        thresholds = self.class_map.least_of(own)
        search = LongObjects(size, zoom, self.card.large_side or 0, thresholds, open_look)
        return search.make_whole(parts, (view for _, view in seen()))

    def _may_hold_long_objects(self, sides: Iterable[float]) -> bool:
        """Whether an image or tile with these sides, in input pixels, has room for one."""
        reach = self.card.large_side or math.inf
        return max(sides) > _ROOM_FOR_LONG * reach and self._sees_any_scale

    @property
    def settings(self) -> str:
        """All that decides what is found in a file, so that a stopped job is safe to continue."""
        pixels = self.mode, self.gsd, self.image_gsd, self.bands, self.stretch, self.overlap
        aoi = self.aoi and self.aoi.digest
        kept = (
            self.thresholds.tolist(),
            self.for_scoring,
            self.keeps_low_confidence,
            self.class_map.new_of,
        )
        network = self.identity, self.backend.precision, self.backend.takes_any_size
        return repr((network, self.card, kept, self.tta, pixels, aoi))

    @property
    def class_thresholds(self) -> dict[str, dict[str, float]]:
        """For each reported class, the thresholds of the model's classes that it holds."""
        own = dict(zip(self.card.classes, self.thresholds.round(6).tolist(), strict=True))
        thresholds: dict[str, dict[str, float]] = {name: {} for name in self.classes}
        for old, new in self.class_map.new_of.items():
            thresholds[new][old] = own[old]
        return thresholds

    def zoom_on(self, place: Georeference, zoom: Pair | None) -> Pair:
        """Return an image's input pixels per pixel, given its zoom if it was tiled."""
        fitted = self.card.zoom_to_fit(place.width, place.height)
        return zoom or (fitted, fitted)

    def prediction(
        self, found: Objects, source: str, place: Georeference, zoom: Pair | None
    ) -> Prediction:
        """Return an image's merged objects, with the record of how it was searched."""
        size, card = pixel_size(place, self.image_gsd), self.card
        gsd = size and float(f"{size[0] / self.zoom_on(place, zoom)[0]:.4g}")
        model = self.model_name, describe_terms(card), self.class_thresholds
        origin = Origin(*model, gsd, self.backend.precision, card.point_size)
        is_rotated, are_points = card.boxes == "rotated", bool(card.point_size)
        return Prediction(found, self.classes, source, place, is_rotated, are_points, origin)

    def _detect(self, images: np.ndarray, feed: Feed) -> list[Objects]:
        least = float(np.delete(self.thresholds, self.class_map.muted).min())
        backend = self._backend_for(feed)
        needs_hints = feed.is_look or self._may_hold_long_objects(feed.shape)
        if not (self.keeps_low_confidence or needs_hints):
            found = (
                detect_in_symmetries(backend, images, least) if self.tta else backend(images, least)
            )
            return list(map(self.reported, found))
        thresholds = self.thresholds.astype(np.float32)
        if self.tta:
            found = detect_in_symmetries(backend, images, min(least, LEAST_LOW_CONFIDENCE))
            once = (each[one_class_each(each)] for each in found)
            low = [each[each.scores <= thresholds[each.labels]] for each in once]
            low = [replace(each, ignored=np.ones(len(each), bool)) for each in low]
        else:
            both = backend(images, least, thresholds)
            found, low = (
                [each[~each.ignored] for each in both],
                [each[each.ignored] for each in both],
            )
        return [
            Objects.concatenate([self.reported(sure), self.class_map(low_confidence)])
            for sure, low_confidence in zip(found, low, strict=True)
        ]

    def reported(self, found: Objects) -> Objects:
        """Return what passes the thresholds, of detections that have the model's own labels."""
        thresholds = self.thresholds.astype(np.float32)
        if self.for_scoring:
            return self.class_map(found[found.scores > thresholds[found.labels]])
        return self.class_map(self.class_map.counted_once(found, thresholds))


def _as_array(image: Any) -> np.ndarray:
    # The array of a Pillow image in these modes would not be its colours.
    is_coded = getattr(image, "mode", None) in ("1", "P", "CMYK", "YCbCr", "HSV")
    return np.asarray(image.convert("RGB") if is_coded else image)
