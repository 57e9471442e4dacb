"""From image files to a layer and its counts: the work of `mmrs predict`."""

import copy
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mmrs.errors import UserError
from mmrs.imagery.deliveries.finding import PREVIEW_SUFFIX
from mmrs.imagery.sheet_reading import FootprintReader
from mmrs.imagery.visits import APART, EACH, ONCE, Unclear, Visits, sort_visits
from mmrs.inference.detector import Detector
from mmrs.inference.inputs import FoundImages, distinct_names, find_images
from mmrs.inference.job import distributed
from mmrs.inference.job.collecting import JobResults
from mmrs.inference.job.forms import suited_form
from mmrs.inference.job.journal import Journal, Journals, TilePlan
from mmrs.inference.job.mosaics import forget_changed_sheets, scenes_to_search
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.record import describe_job, describe_scene
from mmrs.inference.job.searching import IMAGE_ERRORS, Input, Search, explain
from mmrs.inference.outputs.counts import Tally, write_counts
from mmrs.inference.outputs.writers import (
    check_keeps_checks,
    check_output,
    check_placeable,
    companions,
    write_parts,
)
from mmrs.inference.prediction import Prediction
from mmrs.layer.peeking import count_ticks, record_format
from mmrs.layer.writing import SearchWriter
from mmrs.overwrite import (
    check_not_an_input,
    check_replaceable,
    is_ours,
    remove_ours,
    replacing_ours,
)
from mmrs.plots.detections import save_sheet

if TYPE_CHECKING:
    from mmrs.layer.carrying import ReviewedLayer

PREVIEWED_IMAGES = 9
_FOR_SCORING = (".json", ".zip")


@dataclass
class Summary:
    out: Path
    preview: Path | None
    classes: tuple[str, ...]
    images: list[str]  # those that were read
    detections: int
    counts: dict[str, int] | None  # by class; None where that would add up repeat visits
    tallies: list[Tally]  # given an area of interest, a file of counts or repeat visits
    notes: dict[str, list[str]]
    failures: dict[str, str]  # file -> what of it could not be read, and why
    images_counted: int  # those that `counts` adds up
    remarks: list[str]  # what to know before relying on the counts
    input_notes: list[str]  # which files were read as one scene, and which were set aside


@dataclass(frozen=True)
class Outputs:
    layer: Path
    counts: Path | None
    preview: Path | None
    overwrite: bool

    def check(self, inputs: Sequence[str | Path | None]) -> None:
        """Refuse, before the work is done, what could not be written after it."""
        check_output(self.layer)
        if self.counts and self.counts.suffix.lower() != ".csv":
            raise UserError(f"--counts takes a .csv file, not {self.counts}.")
        if self.counts and self.counts.resolve() == self.layer.resolve():
            raise UserError("--counts and --out name the same file.")
        for path in filter(None, (self.layer, self.counts, self.preview, *companions(self.layer))):
            check_not_an_input(path, inputs)
            if path == self.layer and self._is_reviewed():
                check_replaceable(path, overwrite=True)
            else:
                check_keeps_checks(path)
                check_replaceable(path, self.overwrite)

    def _is_reviewed(self) -> bool:
        """Whether the layer is one whose checks a new prediction keeps."""
        return bool(record_format(self.layer)) and count_ticks(self.layer) > 0

    def reviewed_layer(self) -> "ReviewedLayer | None":
        if not self._is_reviewed():
            return None
        from mmrs.layer.carrying import ReviewedLayer

        return ReviewedLayer(self.layer, may_drop_edits=self.overwrite)


def predict_files(
    detector: Detector,
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    preview: bool = True,
    listener: Listener | None = None,
    *,
    counts: str | Path | None = None,
    same_ground: str | None = None,
    overwrite: bool = False,
) -> Summary | None:
    """Detect in files, folders and URLs, and write `out` and a picture beside it.

    What cannot be read is listed in the summary, and the rest is finished. A job that was stopped
    continues. Under torchrun the ranks share the tiles; rank 0 writes, and the others return None.
    """
    out, listener = Path(out), listener or Listener()
    picture = out.with_name(out.stem + PREVIEW_SUFFIX) if preview else None
    outputs = Outputs(out, Path(counts) if counts else None, picture, overwrite)
    if same_ground not in (None, ONCE, APART):
        raise UserError(f"--same-ground is '{ONCE}' or '{APART}', not {same_ground!r}.")
    if out.suffix.lower() in _FOR_SCORING and not counts and not detector.aoi:
        same_ground = EACH if same_ground != ONCE else ONCE  # it is scored image by image
        if detector.score_thr is not None:
            detector = copy.copy(detector)
            detector.for_scoring = True
    if out.suffix.lower() == ".gpkg":
        detector = copy.copy(detector)
        detector.keeps_low_confidence = True
    if not isinstance(images := inputs, FoundImages):
        inputs = [inputs] if isinstance(inputs, str | Path) else list(inputs)
        images = find_images(inputs, listener.say, partial(suited_form, detector))
    outputs.check([*images, detector.aoi.path if detector.aoi else None])

    rank, journals = distributed.rank_and_size()[0], Journals(out)
    with _kept_if_stopped(journals), ExitStack() as held:
        with distributed.joined():
            files: list[Input] = []
            scenes: list[Input] = []
            if not rank:
                held.enter_context(journals.held())
                files, failures = read_inputs(images, out, listener, detector.settings)
                visits = sorted_into_visits(files, same_ground, listener)
                if reviewed := outputs.reviewed_layer():  # now, and not after hours of searching
                    infos = [describe_scene(image)[1] for image in files]
                    reviewed.refuse_losses(describe_job(detector), infos)
                joined = {} if detector.mode == "resize" else visits.neighbours
                shown = PREVIEWED_IMAGES if preview else 0
                scenes = scenes_to_search(files, joined, detector.settings, shown)
                journals.fold()
                if len(scenes) < len(files):
                    with journals.folded() as journal:
                        forget_changed_sheets(scenes, files, journal)
            scenes = distributed.from_first(scenes)
            was_needed, journals.is_needed = journals.is_needed, True
            failed = dict(distributed.gather(_search(detector, scenes, journals, rank, listener)))
        if rank:
            return None
        listener.searched()
        journals.fold()
        with journals.folded() as journal:
            journals.is_needed = was_needed or journal.has_tiles()
            plans = _finished_plans(scenes, journal, failed)
            failures |= {files[i].name: why for n, why in failed.items() for i in scenes[n].files}
            record = (
                SearchWriter(out, describe_job(detector), detector.aoi)
                if detector.keeps_low_confidence
                else None
            )
            measures = bool(counts or detector.aoi)
            found = JobResults(detector, files, scenes, plans, visits, journal, measures, record)
            _check_searched(found, failures | found.failures)
            summary = _write(found, outputs, failures, journals, images)
        journals.is_needed = bool(summary.failures)
        return summary


@contextmanager
def _kept_if_stopped(journals: Journals) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise UserError(
            f"Could not write {journals.out}: {error}. Once that is put right, the same command "
            "continues from what was found so far."
        ) from error
    except sqlite3.DatabaseError as error:
        raise UserError(f"The job's progress is damaged: delete {journals.folder}.") from error


def read_inputs(
    images: FoundImages, out: Path, listener: Listener, settings: str = ""
) -> tuple[list[Input], dict[str, str]]:
    """The images that open, and why the others do not."""
    readable, failures, read = [], {}, FootprintReader()
    for source, name in zip(images, distinct_names(images), strict=True):
        try:
            image = Input.of(*read(source), name, settings, images.folders[source])
            check_placeable(out, image.name, image.footprint.place.is_on_earth)
            readable.append(image)
        except IMAGE_ERRORS as error:
            failures[name] = explain(name, error)
    unplaced = [image for image in readable if image.footprint.place.crs is None]
    if unplaced and out.suffix.lower() == ".gpkg":
        listener.say(f"{unplaced[0].name}: it has no CRS, so its boxes are not on a map")
    return readable, failures


def sorted_into_visits(
    inputs: Sequence[Input], same_ground: str | None, listener: Listener
) -> Visits:
    folders = [image.folder for image in inputs]
    try:
        visits = sort_visits([image.footprint for image in inputs], same_ground, folders)
    except Unclear as pair:
        a, b = (inputs[index].name for index in pair.args)
        raise UserError(
            f"{a} and {b} overlap, and mmrs cannot tell if they were taken at the same time. "
            f"Give --same-ground {APART} to count them separately, as repeat visits. Give "
            f"--same-ground {ONCE} to count an object in both only once."
        ) from None
    if visits.neighbours:
        listener.say(f"{len(visits.neighbours):,} files adjoin: an object in two is reported once")
    return visits


def _search(
    detector: Detector, inputs: Sequence[Input], journals: Journals, rank: int, listener: Listener
) -> list[tuple[int, str]]:
    with ExitStack() as files:
        if earlier := journals.earlier():
            files.enter_context(closing(earlier))
            if not rank and (done := sum(len(earlier.finished(each.key)) for each in inputs)):
                listener.say(f"Continuing: {done:,} tiles were searched before")
        journal = files.enter_context(journals.of_rank(rank))
        return Search(detector, inputs, journal, earlier, listener).run()


def _finished_plans(
    scenes: Sequence[Input], journal: Journal, failed: dict[int, str]
) -> dict[int, TilePlan]:
    """Return the plan of each scene that was searched, and add the others to `failed`."""
    plans = {}
    for number, scene in ((n, each) for n, each in enumerate(scenes) if n not in failed):
        plan = journal.plan(scene.key)
        if plan and journal.count_tiles(scene.key) == len(plan.tiles):
            plans[number] = plan
        else:
            failed[number] = f"{scene.name}: the ranks need one shared disk for the output."
    return plans


def _check_searched(found: JobResults, failures: dict[str, str]) -> None:
    causes, aoi = "\n".join(dict.fromkeys(failures.values())), found.detector.aoi
    if not found.scene_of:
        raise UserError(f"{causes} Nothing was written.")
    if aoi and not any(len(plan.tiles) for plan in found.plans.values()):
        raise UserError(
            f"The area in {aoi.path} touches no image. Check its CRS.\n{causes}".strip()
        )


def _write(
    found: JobResults,
    outputs: Outputs,
    failures: dict[str, str],
    journals: Journals,
    given: FoundImages,
) -> Summary:
    classes, images = found.detector.classes, [found.files[index] for index in found.scene_of]
    # Read again, since its review may have gone on during the search.
    out, reviewed = outputs.layer, outputs.reviewed_layer()
    lacked = {*journals.left_out, *(reviewed.layer.job.left_out if reviewed else ())}

    def parts() -> Iterator[Prediction]:
        yield from found.predictions()
        failures.update(found.failures)
        if found.record:
            found.record.job = replace(found.record.job, left_out=list(failures))
        if failures.keys() - lacked and (reviewed or is_ours(out)) and not outputs.overwrite:
            causes = "\n".join(dict.fromkeys(failures.values()))
            raise UserError(
                f"{causes}\n{out} was kept, since this result would lack more than it does. Run "
                "the same command when all can be read, or replace it with --overwrite."
            )

    places = [image.footprint.place for image in images]
    kept = write_parts(
        parts(), places, out, outputs.overwrite, found.outlines, found.record, reviewed
    )
    journals.note_left_out(failures)
    if outputs.counts:
        with replacing_ours(outputs.counts, outputs.overwrite) as staged:
            write_counts(found.tallies, classes, staged)
    if preview := outputs.preview if found.pictures else None:
        with replacing_ours(preview, outputs.overwrite) as staged:
            save_sheet(found.pictures, staged)
    else:
        remove_ours(out.with_name(out.stem + PREVIEW_SUFFIX))
    notes = ((found.files[i].name, found.plans[n].notes) for i, n in found.scene_of.items())
    return Summary(
        out,
        preview,
        classes,
        [image.name for image in images],
        found.detections,
        dict(zip(classes, found.totals.tolist(), strict=True)) if found.has_total else None,
        found.tallies,
        {name: own for name, own in notes if own},
        failures,
        len(found.counted),
        [*found.remarks(), *given.losses, *kept],
        given.notes,
    )
