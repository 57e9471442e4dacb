"""Any window of a layer's scenes as a picture, quickly enough to follow a zoom or a pan."""

import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from mmrs.errors import UserError
from mmrs.imagery import Scene, resize
from mmrs.layer.reading import Layer
from mmrs.layer.scenes import SearchedScene
from mmrs.review.pictures import open_searched, read_window
from mmrs.review.stored_overviews import stored_overviews

_STEP = 4  # by which each level of an overview is smaller than the last
_LEVELS = 3
_BLOCK = 2048  # px of the scene that are read at once; a multiple of the coarsest level's pixel
_MOST_READ = 2**22  # pixels of the scene for one picture, beyond which an overview serves it
_MOST_AWAITED = 2**25  # pixels of a scene whose overview is made too soon to be shown in parts
_MOST_BLURRED = 2  # pixels of a picture to one of the level that it is made from
_MOST_OVERVIEWS = 4
_MOST_OPEN = 8


class Overview:
    """A large scene at a quarter of its resolution and less, filled in by a thread of its own.

    The levels are temporary files, which the system keeps in memory while there is room.
    """

    def __init__(self, size: list[int], open_scene: Callable[[], Scene]) -> None:
        # A full disk would end the process at a later write, with no message.
        if shutil.disk_usage(folder := tempfile.gettempdir()).free < size[0] * size[1] // _STEP:
            raise UserError(f"{folder} has no room for an overview of this image. Set TMPDIR.")
        self.levels = {}
        for shrink in (_STEP ** (level + 1) for level in range(_LEVELS)):
            columns, rows = (-(-side // shrink) for side in size)
            with tempfile.TemporaryFile() as file:
                self.levels[shrink] = np.memmap(file, np.uint8, "w+", shape=(rows, columns, 3))
        self.share_done, self.error = 0.0, ""
        self._is_wanted = True
        self._thread = threading.Thread(target=self._fill, args=[open_scene], daemon=True)
        self._thread.start()

    def _fill(self, open_scene: Callable[[], Scene]) -> None:
        try:
            with open_scene() as scene, scene.sweeping(_BLOCK):
                corners = np.mgrid[: scene.height : _BLOCK, : scene.width : _BLOCK].reshape(2, -1).T
                for done, (y, x) in enumerate(corners.tolist(), 1):
                    if not self._is_wanted:
                        return
                    size = min(_BLOCK, scene.width - x), min(_BLOCK, scene.height - y)
                    pixels = scene.read((x, y, *size))
                    for shrink, level in self.levels.items():
                        part = level[y // shrink :, x // shrink :]
                        part = part[: _BLOCK // shrink, : _BLOCK // shrink]
                        part[:] = pixels = resize(pixels, part.shape[1], part.shape[0])
                    self.share_done = done / len(corners)
        except UserError as error:
            self.error = str(error)

    def read(self, box: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a picture, and the box that it shows, which ends on a level's whole pixels."""
        if self.error:
            raise UserError(self.error)
        wanted = (box[2:] - box[:2]).max() / most
        shrink = max([_STEP, *(each for each in self.levels if each <= wanted)])
        left, top = box[:2] // shrink
        right, bottom = -(-box[2:] // shrink)
        pixels = np.asarray(self.levels[shrink][top:bottom, left:right])
        zoom = min(1.0, most / max(pixels.shape[:2]))
        size = (max(1, round(side * zoom)) for side in pixels.shape[1::-1])
        return resize(pixels, *size), np.array([left, top, right, bottom]) * shrink

    def stop(self) -> None:
        self._is_wanted = False
        self.wait()

    def wait(self) -> None:
        self._thread.join()


class ScenePictures:
    """Any thread may ask for a picture."""

    def __init__(self, layer: Layer) -> None:
        self._scenes = layer.scenes
        self._open = partial(open_searched, job=layer.job, layer=layer.path)
        self._opened = lru_cache(_MOST_OPEN)(self._open)
        self._stored = lru_cache(_MOST_OPEN)(lambda scene: stored_overviews(self._opened(scene)))
        self._overviews: dict[SearchedScene, Overview] = {}  # the latest in use comes last
        self._lock = threading.Lock()
        # With more, each plot's scene would push out another's overview before it was used.
        self._prepares = sum(map(_is_large, layer.scenes)) <= _MOST_OVERVIEWS

    def read(self, index: int, box: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Return a picture of up to `most` px a side, its box, and the share that is ready."""
        scene = self._scenes[index]
        with self._lock:
            if not _is_far(box, most):
                pixels = read_window(self._opened(scene), box, most)
                if self._prepares and _is_large(scene) and not self._stored(scene):
                    with suppress(UserError):  # which is said when it is needed
                        self._overview(scene)
                return pixels, box, 1.0
            if stored := self._from_stored(scene, box, most):
                return *stored, 1.0
            overview = self._overview(scene)
        if np.prod(scene.info.size) <= _MOST_AWAITED:
            overview.wait()
        share_done = overview.share_done
        return *overview.read(box, most), share_done

    def _from_stored(
        self, scene: SearchedScene, box: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """From the coarsest of the file's own overviews that has the detail, if it is quick."""
        for reduced in reversed(self._stored(scene)):
            shrink = np.divide(scene.info.size, [reduced.width, reduced.height])
            low, high = box.reshape(2, 2) / shrink
            own = np.concatenate([np.floor(low), np.ceil(high.round(6))]).astype(int)
            has_detail = (high - low).max() >= most or reduced is self._stored(scene)[0]
            if has_detail and (high - low).max() * _MOST_BLURRED >= most and not _is_far(own, most):
                return read_window(reduced, own, most), own * np.tile(shrink, 2)
        return None

    def _overview(self, scene: SearchedScene) -> Overview:
        overview = self._overviews.pop(scene, None)
        if not overview or overview.error:
            self._opened(scene)  # which refuses an image that is missing
            overview = Overview(scene.info.size, lambda: self._open(scene))
        self._overviews[scene] = overview
        if len(self._overviews) > _MOST_OVERVIEWS:
            self._overviews.pop(next(iter(self._overviews))).stop()
        return overview

    def close(self) -> None:
        with self._lock:
            while self._overviews:
                self._overviews.popitem()[1].stop()
            self._opened.cache_clear()
            self._stored.cache_clear()


def _is_far(box: np.ndarray, most: int) -> bool:
    sides = box[2:] - box[:2]
    return bool(sides.prod() > _MOST_READ and sides.max() / most >= _STEP / _MOST_BLURRED)


def _is_large(scene: SearchedScene) -> bool:
    return scene.info.size[0] * scene.info.size[1] > _MOST_READ
