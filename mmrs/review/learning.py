"""Learning from a review's checked plots while it goes on, and proposing marks for the next."""

import hashlib
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects
from mmrs.geometry.ground import holds
from mmrs.imagery import Imagery
from mmrs.imagery.description import pixel_size
from mmrs.inference.backends.onnx_file import OnnxFile, is_onnx
from mmrs.layer.reading import Layer
from mmrs.models.zoo import SHIPPED
from mmrs.overwrite import is_ours, replacing_ours
from mmrs.quick.examples import read_zoomed, with_context
from mmrs.quick.features import DEFAULT_STARTER, FrozenNetwork, Maps
from mmrs.quick.graph import as_model
from mmrs.quick.learner import Learned, Learner, checked_hits
from mmrs.quick.scoring import Hits
from mmrs.review.examples import Checked, ExampleReader, Lesson
from mmrs.review.pictures import open_searched

# So that it is never taken for a model that the user trained, and named after the layer.
MODEL_SUFFIX = ".quick.onnx"
_MOST_PROPOSED_PIXELS = 2**22  # at the network's scale: a plot that is larger would make one wait
COMING_PLOTS = 2  # the one that is open, and the next
# The Enter that begins a fit also asks for the next plot, which should not share a core with it.
_SECONDS_FOR_PROPOSALS = 0.25
# A new map must promise this share fewer corrections, by a margin that chance seldom gives.
_LEAST_GAIN, _STANDARD_ERRORS, _FEWEST_PLOTS = 0.2, 2, 3


class Taught(NamedTuple):
    """A head, with the layer and the examples that it was fitted for."""

    layer: Layer
    lesson: Lesson
    learned: Learned
    point_size: float | None

    @property
    def objects(self) -> np.ndarray:
        """How many of each class it learned."""
        labels = np.concatenate([example.objects.labels for example in self.lesson.examples])
        return np.bincount(labels, minlength=len(self.layer.job.classes))

    @property
    def f1(self) -> float | None:
        """On the plots that each head left out."""
        pairs = [(e, self.learned.passing(found)) for e, found in self.learned.left_out.items()]
        labels = range(len(self.layer.job.classes))
        hits = Hits.joined([checked_hits(*pair, label) for pair in pairs for label in labels])
        return hits.f1() if hits.objects else None

    def gain(self) -> tuple[int, int] | None:
        """Return the errors of the layer's model and of this head, if the head's are clearly fewer.

        They are compared only on plots that neither learned.
        """
        classes, errors = self.layer.job.classes, []
        detected = np.concatenate([scene.detections.labels for scene in self.layer.scenes])
        if not self.objects[detected].all():
            return None  # a new map would lose a class that no checked plot has shown
        for example, found in self.learned.left_out.items():
            checked = self.lesson.examples[example]
            seen = Boxes.from_xywh(checked.scene.info.trained)
            if not Boxes(checked.ground.bounds).overlap(seen).any():
                mapped = checked.scene.detections.mapped(example.matrix)
                mapped = mapped.inside(*example.is_checked.shape[::-1])
                rivals = mapped, self.learned.passing(found)
                errors.append(
                    [
                        sum(
                            checked_hits(example, each, label).errors()
                            for label in range(len(classes))
                        )
                        for each in rivals
                    ]
                )
        if len(errors) < _FEWEST_PLOTS:
            return None
        (old, new), savings = np.sum(errors, 0).tolist(), -np.diff(errors)[:, 0]
        is_clear = old - new > _STANDARD_ERRORS * savings.std(ddof=1) * len(errors) ** 0.5
        return (old, new) if is_clear and new <= (1 - _LEAST_GAIN) * old else None


class Snapshot(NamedTuple):
    layer: Layer
    checked: list[Checked]
    point_size: float | None
    coming: list[int]  # the cells that will be shown next


class Learning:
    """A thread that fits a head whenever it is woken. Nothing that the page asks waits for it.

    Args:
        snapshot: Reads the layer's checked ground, under the session's lock.
        weights: The starter to build on.
    """

    def __init__(self, snapshot: Callable[[], Snapshot], path: Path, weights: str | Path) -> None:
        self.model = model_beside(path)
        self.network = FrozenNetwork.open(weights)
        self.taught: Taught | None = None
        self.gain: tuple[int, int] | None = None
        self.error = ""
        self.keeps_model = False  # while a map is being made with the file
        self._snapshot, self._reader = snapshot, ExampleReader()
        self._learner: Learner | None = None
        self._features_of = lru_cache(COMING_PLOTS + 1)(self._read_features)
        self._changed, self._saving = threading.Condition(), threading.Lock()
        self._is_due, self._is_fitting, self._is_closed = True, False, False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._is_due or self._is_fitting

    def wake(self) -> None:
        """Call it when checked ground has changed."""
        with self._changed:
            self._is_due = True
            self._changed.notify_all()

    def wait(self) -> None:
        """Return once it has learned all that was checked."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or not self.is_busy)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_fitting = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_due or self._is_closed)
                if self.taught:
                    self._changed.wait_for(lambda: self._is_closed, _SECONDS_FOR_PROPOSALS)
                if self._is_closed:
                    return
                self._is_fitting, self._is_due = True, False
            try:
                self._learn()
                self.error = ""
            except Exception as error:  # the review must outlive its helper, and say why
                if not isinstance(error, UserError | OSError):
                    logging.getLogger(__name__).exception("The learner failed")
                self.error = str(error)

    def _learn(self) -> None:
        layer, checked, point_size, coming = self._snapshot()
        lesson, classes = self._reader.read(layer, checked), len(layer.job.classes)
        if not self._learner or self._learner.classes != classes:
            self._learner = Learner(self.network, classes)
        if not (lesson and (learned := self._learner.learn(list(lesson.examples)))):
            self.taught = self.gain = None
            return
        self.taught = taught = Taught(layer, lesson, learned, point_size)
        self.gain = taught.gain() if layer.job.has_model else None
        if not (layer.job.has_model or self.keeps_model or self._is_due):
            self.save()
        # While the user corrects this plot, so that Enter waits only for the head.
        for cell in (cell for cell in coming if not self._is_due):
            with suppress(UserError, OSError):  # the plot's picture will say why
                self._features_of(layer, cell, lesson.imagery)

    def save(self) -> None:
        """Write the latest head as a model, unless the file has learned the very same.

        The file then stays as it is, so a map that was stopped goes on from where it was.
        """
        assert self.taught
        layer, lesson, learned, point_size = self.taught
        keys = sorted(repr(checked.key) for checked in lesson.examples.values())
        about = repr((keys, layer.job.classes, Path(self.network.file.name).name))
        data = {
            "name": layer.path.name,
            "fingerprint": hashlib.sha256(about.encode()).hexdigest()[:16],
        }
        with self._saving:
            if (held := _read_ours(self.model)) and held.training.get("run") == {"data": data}:
                return
            training = {"run": {"data": data}, "trained_on": lesson.trained_on}
            model = as_model(
                self.network,
                learned,
                list(lesson.examples),
                layer.job.classes,
                lesson.imagery,
                point_size,
                training,
            )
            with replacing_ours(self.model, overwrite=False) as staged:
                staged.write_bytes(model.to_bytes())

    def propose(self, layer: Layer, cell: int) -> Objects:
        """Return what the latest head finds in a cell, in its scene's pixels."""
        taught, scene = self.taught, layer.scene_of(cell)
        if not taught or taught.layer.job.classes != layer.job.classes:
            return Objects.of()
        if not (features := self._features_of(layer, cell, taught.lesson.imagery)):
            return Objects.of()
        maps, to_scene = features
        found = taught.learned.detect(maps).mapped(to_scene).inside(*scene.info.size)
        return found[holds(scene.ground_of(cell), found.boxes.centres)]

    def _read_features(
        self, layer: Layer, cell: int, imagery: Imagery
    ) -> tuple[Maps, np.ndarray] | None:
        """Return a cell's maps and the matrix from them to its scene, unless it is too large."""
        scene = layer.scene_of(cell)
        with open_searched(scene, layer.job, layer.path) as opened:
            zoom = imagery.zoom_of(pixel_size(opened.georeference))
            window = with_context(scene.ground_of(cell).bounds, opened, zoom)
            if np.prod([*window[2:], *zoom]) > _MOST_PROPOSED_PIXELS:
                return None
            pixels, matrix = read_zoomed(opened, window, zoom)
        return self.network.maps(pixels), np.linalg.inv(matrix)


def model_beside(layer: Path) -> Path:
    return layer.with_name(layer.stem + MODEL_SUFFIX)


def _read_ours(model: Path) -> OnnxFile | None:
    return OnnxFile.read(model) if is_onnx(model) and is_ours(model) else None


def starter_for(layer: Layer) -> str | None:
    """The starter that a layer's work descends from, since its terms hold for all that follows.

    None for a layer of another model, whose map must not be put under a starter's terms unasked.
    """
    if layer.job.has_model:
        return next(
            (
                name
                for name in SHIPPED
                if f"starter model, {name}." in layer.job.terms
                # The credit after the colon grows as a starter learns from more sources.
                or SHIPPED[name].terms.partition(":")[0] in layer.job.terms
            ),
            None,
        )
    earlier = _read_ours(model_beside(layer.path))
    return (earlier and earlier.card.started_from) or DEFAULT_STARTER


def why_not_learned(layer: Layer) -> str:
    """What the user should know, if the quick learner cannot help with this layer."""
    bands = layer.job.bands["numbers"] if isinstance(layer.job.bands, dict) else layer.job.bands
    if layer.job.geometry == "rotated":
        cause = "rotated boxes"
    elif bands and len(bands) not in (1, 3):
        cause = f"images of {len(bands)} bands"
    else:
        return ""
    return (
        f"No marks are proposed for {cause}. After about twenty plots, train a model on this "
        f"layer with `mmrs train --data {layer.path.name}`."
    )
