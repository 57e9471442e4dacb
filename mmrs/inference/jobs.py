"""From image files to one output file: the work of `mmrs predict`."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import CoordinateError
from mmrs.inference import sharing
from mmrs.inference.detector import Detector, Job
from mmrs.inference.inputs import PREVIEW_SUFFIX, check_not_an_input, find_images
from mmrs.inference.prediction import Prediction
from mmrs.inference.preview import Overview, draw_close_ups
from mmrs.inference.progress import Listener
from mmrs.inference.writers import check_output, check_placeable, write_predictions
from mmrs.loading.prefetch import read_ahead
from mmrs.plots.detections import save_sheet

PREVIEWED_IMAGES = 9


@dataclass
class Summary:
    out: Path
    preview: Path | None
    predictions: list[Prediction]
    failures: dict[str, str]  # file -> why it could not be read

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(name for prediction in self.predictions for name in prediction.names)
        return {name: found[name] for name in self.predictions[0].classes}


@dataclass
class _Outcome:
    index: int
    prediction: Prediction | None = None
    error: str = ""
    was_searched: bool = False
    pictures: list[np.ndarray] = field(default_factory=list)


def predict_files(
    detector: Detector,
    inputs: Sequence[str | Path],
    out: str | Path,
    preview: bool = True,
    listener: Listener | None = None,
) -> Summary | None:
    """Detect in files and folders, and write `out` and a picture beside it.

    A file that cannot be read is listed in the report, and the rest are finished. Under torchrun
    the files are shared among the ranks; rank 0 writes, and the others return None.
    """
    out, listener = Path(out), listener or Listener()
    picture = out.with_name(out.stem + PREVIEW_SUFFIX) if preview else None
    images = find_images(inputs, listener.say)
    for output in filter(None, (out, picture)):
        check_not_an_input(output, [*images, detector.aoi.path if detector.aoi else None])
    check_output(out)
    _check_writable(out)

    rank, size = sharing.rank_and_size()
    with sharing.joined():
        work = _Work(detector, images, out, preview, listener)
        outcomes = sharing.gather(list(work.run(range(rank, len(images), size))))
    if rank:
        return None

    outcomes.sort(key=lambda outcome: outcome.index)
    predictions = [each.prediction for each in outcomes if each.prediction is not None]
    failures = {str(images[each.index]): each.error for each in outcomes if each.error}
    if not predictions:
        cause = outcomes[0].error if len(images) == 1 else "No image could be used."
        raise UserError(f"{cause} Nothing was written.")
    if detector.aoi and not any(each.was_searched for each in outcomes):
        raise UserError(f"The area in {detector.aoi.path} touches no image. Check its CRS.")
    write_predictions(predictions, out)
    pictures = [each for outcome in outcomes for each in outcome.pictures]
    if picture and pictures:
        save_sheet(pictures, picture)
    return Summary(out, picture if pictures else None, predictions, failures)


def _check_writable(out: Path) -> None:
    """Find a read-only folder now, and not after hours of work."""
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise UserError(f"Cannot write in {out.parent}: {error.strerror}.") from error


@dataclass
class _Work:
    detector: Detector
    images: list[Path]
    out: Path
    preview: bool
    listener: Listener

    def run(self, indices: Sequence[int]) -> Iterator[_Outcome]:
        self.listener.start(len(indices))
        said: set[str] = set()
        with closing(read_ahead(map(self._prepare, indices))) as jobs:
            for index, job in zip(indices, jobs, strict=True):
                try:
                    if isinstance(job, Exception):
                        raise job
                    with job.scene:
                        if (
                            job.scene.georeference.crs is None
                            and self.out.suffix.lower() == ".gpkg"
                        ):
                            job.notes.append("it has no CRS, so its boxes are not on a map")
                        # A folder of like images gets each note once, not once a file.
                        for note in (note for note in job.notes if note not in said):
                            self.listener.say(f"{self.images[index]}: {note}")
                        said.update(job.notes)
                        yield self._detect(index, job)
                except (UserError, CoordinateError, OSError) as error:
                    name, message = str(self.images[index]), str(error)
                    message = message if name in message else f"{name}: {message}"
                    if len(self.images) > 1:
                        self.listener.say(f"skipped {message}")
                    self.listener.advance(1)
                    yield _Outcome(index, error=message)

    def _prepare(self, index: int) -> Job | Exception:
        try:
            return self.detector.prepare(self.images[index])
        except (UserError, CoordinateError, OSError) as error:
            return error

    def _detect(self, index: int, job: Job) -> _Outcome:
        scene = job.scene
        check_placeable(self.out, scene.name, scene.georeference.is_on_earth)
        is_shown = self.preview and index < PREVIEWED_IMAGES and len(job.tiles)
        overview = Overview(scene.width, scene.height) if is_shown else None

        def on_tile(box: np.ndarray, pixels: np.ndarray | None) -> None:
            if overview:
                overview.add(box, None if pixels is None else scene.as_picture(pixels))
            self.listener.advance(1 / len(job.tiles))

        (found,) = self.detector.run([job], on_tile)
        found.sizes_in_metres  # noqa: B018  (so that a CRS that does not fit fails only this image)
        outcome = _Outcome(index, found, was_searched=len(job.tiles) > 0)
        if not outcome.was_searched:
            self.listener.advance(1)
        if overview:
            outcome.pictures.append(overview.draw(found))
            if job.zoom and len(self.images) == 1:
                outcome.pictures += draw_close_ups(scene, found, job.zoom)
        return outcome
