"""One folder of labels, from its raw labels to records in the splits that it states."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from mmrs.datasets.discovery.folder import SPLIT_WORDS, Folder
from mmrs.datasets.discovery.vector_files import vector_files
from mmrs.datasets.formats.recognition import PAPERS, has_gis_libraries, read_labels
from mmrs.datasets.options import Options
from mmrs.datasets.parsing.archives import entries_of, has_been_unpacked
from mmrs.datasets.parsing.raw_labels import MISSING_IMAGE, UNPAIRED, Labels, RawLabels
from mmrs.datasets.problems import Report
from mmrs.datasets.records import SPLITS, Record
from mmrs.errors import UserError
from mmrs.imagery import IMAGE_SUFFIXES


@dataclass
class DataSource:
    labels: Labels
    folder: Folder
    report: Report

    @property
    def inputs(self) -> list[Path]:
        """The folders that were read, and the label files that lie outside them."""
        folders = set(self.folder.inputs)
        files = dict.fromkeys(raw.source for raw in self.labels.raw_labels)
        is_inside = cache(lambda parent: not folders.isdisjoint([parent, *parent.parents]))
        return [*self.folder.inputs, *(file for file in files if not is_inside(file.parent))]

    @property
    def lacks_val(self) -> bool:
        splits = {raw.split for raw in self.labels.raw_labels}
        return "train" in splits and "val" not in splits


def read_source(path: Path, format: str | None, options: Options) -> DataSource:
    labels, folder, report = read_labels(path, format, options)
    _settle_missing_images(labels, report, options.skip_missing)
    labels.raw_labels = _one_split_each(
        labels.raw_labels, SPLIT_WORDS.get(folder.root.name.lower()), report
    )
    return DataSource(labels, folder, report)


def archives_beside(source: DataSource, format: str | None, options: Options) -> list[DataSource]:
    """The datasets in a folder's zip files. Any other zip file is named in a note."""
    folder, report, sources = source.folder, source.report, []
    read = {raw.source for raw in source.labels.raw_labels}
    read.update(vector_files(folder.files(".zip")))
    for archive in (file for file in folder.files(".zip") if file not in read):
        why = "they hold no images; unpack any that holds labels"
        if has_been_unpacked(archive, folder.images):
            why = "their images are in the folder too"
        elif any(name.endswith(IMAGE_SUFFIXES) for name in entries_of(archive)):
            why = "they are no labelled dataset by themselves; unpack any that belongs to this one"
            if source.labels.format not in PAPERS and not options.before_format_4:
                with suppress(UserError):
                    sources.append(read_source(archive, format, options))
                    report.count("Zip files that were read as further datasets", archive)
                    continue
        report.count(f"Zip files that were not read, since {why}", archive)
    return sources


def corrections_beside(source: DataSource, options: Options) -> DataSource | None:
    """Checked layers from `mmrs predict`, in a folder whose labels are of another format."""
    files = vector_files(
        source.folder.files(".gpkg", ".geojson", ".shp", ".fgb", ".parquet", ".kml")
    )
    if source.labels.format == "vector" or not files or not has_gis_libraries():
        return None
    from mmrs.datasets.formats import vector

    report = Report(source.folder.root)
    options = replace(options, class_field=None, layers=())
    labels = vector.read(source.folder, report, files, options, is_beside=True)
    if not (report.problems or any(raw.is_checked for raw in labels.raw_labels)):
        if not labels.raw_labels:  # so the notes say only what was left unread
            source.report.remarks += report.notes()
        return None
    source.report.formats = [each for each in source.report.formats if each != "vector"]
    _settle_missing_images(labels, report, skip=True)
    labels.raw_labels = _one_split_each(labels.raw_labels, None, report)
    return DataSource(labels, source.folder, report)


def _settle_missing_images(labels: Labels, report: Report, skip: bool) -> None:
    missing = [problem for problem in report.problems if problem.cause == MISSING_IMAGE]
    report.problems = [problem for problem in report.problems if problem.cause != MISSING_IMAGE]
    advice = "correct their names, or go without them by --skip-missing"
    report.problems = [
        problem._replace(cause=f"{UNPAIRED}; {advice}") if problem.cause == UNPAIRED else problem
        for problem in report.problems
        if not (skip and problem.cause == UNPAIRED)
    ]
    if missing and skip:
        report.remarks.append(
            f"Listed images left out because they are missing: {len(missing):,} "
            f"(first: {missing[0].detail})."
        )
    else:
        advice = labels.missing_image_advice or "restore it, or go without it by --skip-missing"
        report.problems += [p._replace(cause=f"{MISSING_IMAGE}; {advice}") for p in missing]


def _one_split_each(
    raw_labels: list[RawLabels], root_split: str | None, report: Report
) -> list[RawLabels]:
    """Put every image in exactly one of train, val and test. Held-out splits win."""
    images_in = defaultdict(set)
    for raw in raw_labels:
        images_in[raw.split].add(raw.image)
    if images_in["val"] and images_in["val"] == images_in["train"]:
        report.remarks.append("The validation split is the training split, so it was set aside.")
        raw_labels = [raw for raw in raw_labels if raw.split != "val"]
    if images_in["test"] and images_in["test"] in (images_in["val"], images_in["train"]):
        raw_labels = [raw for raw in raw_labels if raw.split != "test"]
    # A trainval folder often holds copies of the images in train and val.
    parted = {image.name for image in images_in["train"] | images_in["val"]}
    raw_labels = [d for d in raw_labels if d.split != "trainval" or d.image.name not in parted]
    has_splits = any(raw.split for raw in raw_labels)
    # A folder that is itself called test is meant whole.
    unsplit = "test" if not has_splits and root_split in ("val", "test") else "train"

    precedence = ["test", "val", "train", "trainval", None]
    kept: dict[Path | RawLabels, RawLabels] = {}
    for raw in sorted(raw_labels, key=lambda raw: precedence.index(raw.split)):
        # An image may have several sets of checked labels, each for its own classes.
        first = kept.setdefault(raw if raw.is_ticked else raw.image, raw)
        if first is raw:
            if raw.split is None and has_splits:
                report.count("Images in no split, added to train", raw.image)
        elif first.split == raw.split and first.source != raw.source:
            cause = "An image is labelled in two files; remove one, or pass the one to use"
            detail = f"{report.short(first.source)} and {report.short(raw.source)}"
            report.problem(raw.image, cause, detail)
        elif first.split != raw.split and raw.split in SPLITS:
            what = f"Images in both {raw.split} and {first.split}, kept only in {first.split}"
            report.count(what, raw.image)
    return [d if d.split in SPLITS else replace(d, split=unsplit) for d in kept.values()]


def by_split(records: dict[RawLabels, Record], report: Report) -> dict[str, list[Record]]:
    """Each split's records in name order, with ids that are unique within it."""
    splits = {}
    next_id = 1
    for split in SPLITS:
        raw_labels = sorted((d for d in records if d.split == split), key=lambda d: records[d].name)
        ids = {raw.image_id for raw in raw_labels}
        own_ids = None not in ids and len(set(map(str, ids))) == len(raw_labels)
        if raw_labels and not own_ids and None not in ids:
            report.remarks.append(f"The image ids of {split} repeat others, so it was renumbered.")
        if raw_labels:
            splits[split] = [
                records[raw] if own_ids else replace(records[raw], image_id=image_id)
                for image_id, raw in enumerate(raw_labels, next_id)
            ]
        next_id += len(raw_labels)
    return splits
