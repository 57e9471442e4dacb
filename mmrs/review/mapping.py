"""Searching all of a layer's ground again with another model, while its review goes on.

The search runs in a thread. Only its two ends touch the layer, and the session stands still for
those. The last is at a moment that the page chooses, when no plot is half done.
"""

import logging
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from mmrs.datasets.formats.vector_layers import VectorLayer
from mmrs.errors import UserError
from mmrs.imagery.visits import APART, ONCE
from mmrs.inference.detector import Detector
from mmrs.inference.inputs import FoundImages
from mmrs.inference.job.files import predict_files
from mmrs.inference.job.progress import Listener
from mmrs.layer.geopackage import transaction
from mmrs.layer.reading import Layer
from mmrs.layer.scenes import SearchedScene


class _Stopped(Exception):
    """The review has ended. What was searched is kept, as for any job that is stopped."""


class Mapping(Listener):
    """Make it, and call `finish`, with the session's lock held."""

    def __init__(self, layer: Layer, model: Path) -> None:
        self.share, self.error, self.is_ready = 0.0, "", False
        self.failures: list[str] = []
        self._images, self._is_stopped = 1, False
        self._has_begun, self._may_write = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=(layer, model), daemon=True)
        self._thread.start()
        self._has_begun.wait()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def finish(self) -> None:
        """Put the map in the layer's place."""
        self._may_write.set()
        self._thread.join()

    def stop(self) -> None:
        self._is_stopped = True
        self.finish()

    def _run(self, layer: Layer, model: Path) -> None:
        try:
            areas = _areas_of(layer)
            detector = Detector(model, aoi=areas, aoi_field="name" if areas else None, device="cpu")
            images, same_ground = _images_of(layer)
            summary = predict_files(
                detector, images, layer.path, False, self, same_ground=same_ground
            )
            self.failures = list(summary.failures.values()) if summary else []
        except _Stopped:
            pass
        except Exception as error:  # the review must outlive its helper, and say why
            if not isinstance(error, UserError | OSError):
                logging.getLogger(__name__).exception("The map failed")
            self.error = str(error)
        finally:
            self.is_ready = False
            self._has_begun.set()

    def start(self, images: int) -> None:
        self._images = images
        self._has_begun.set()

    def advance(self, share: float) -> None:
        self.share += share / self._images
        if self._is_stopped:
            raise _Stopped

    def searched(self) -> None:
        self.is_ready = True
        self._may_write.wait()
        if self._is_stopped:
            raise _Stopped


def _images_of(layer: Layer) -> tuple[FoundImages, str | None]:
    """Return its images, and what makes a job sort them into the same visits: a folder for each."""
    folders = {_file_of(scene, layer): Path(str(scene.info.visit)) for scene in layer.scenes}
    # They are tried again, so that a total still names those that cannot be read.
    searched = {scene.info.source for scene in layer.scenes}
    folders |= {Path(name): Path(name) for name in layer.job.left_out if name not in searched}
    visits = {scene.info.visit for scene in layer.scenes}
    are_placed = all(scene.is_placed for scene in layer.scenes)
    return FoundImages(dict(folders), [], []), APART if len(
        visits
    ) > 1 else ONCE if are_placed else None


def _file_of(scene: SearchedScene, layer: Layer) -> Path:
    """By the name that its detections have, if that still leads to it."""
    if not (files := scene.files(layer.path)):
        raise UserError(f"{scene.info.source} is not where it was, so it cannot be mapped.")
    named = Path(scene.info.source)
    return named if os.path.realpath(named) == os.path.realpath(files[0]) else files[0].resolve()


def _areas_of(layer: Layer) -> Any:
    if not any(layer.job.areas):
        return None
    with transaction(layer.path) as file:
        crs, outlines = layer.area_outlines(file)
    if not outlines:
        raise UserError(
            f"{layer.path} is of an earlier mmrs, which did not keep its areas. Map it with "
            "`mmrs predict` and --aoi."
        )
    shapes = np.array(list(outlines.values()), object)
    return VectorLayer(Path("the layer's areas"), "area", crs, shapes, {"name": list(outlines)})
