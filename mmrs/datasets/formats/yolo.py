"""YOLO: a text file per image, as Darknet, Ultralytics, Roboflow, CVAT and LabelImg lay it out."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder, outermost
from mmrs.datasets.discovery.pairing import (
    Listing,
    label_candidates,
    read_list,
    read_per_image,
)
from mmrs.datasets.formats import yolo_angles, yolo_description
from mmrs.datasets.formats.class_names import check_no_title, folder_names, names_files
from mmrs.datasets.formats.yolo_description import Description, read_description
from mmrs.datasets.formats.yolo_lines import check_polygons, read_label_file
from mmrs.datasets.parsing.raw_labels import Labels
from mmrs.datasets.parsing.text import read_lines
from mmrs.datasets.problems import BadLabel, Report
from mmrs.errors import UserError

USUAL_STEMS = ("data", "dataset", "obj")


def description_files(folder: Folder) -> list[Path]:
    verdicts = {
        f: yolo_description.describes_data(f) for f in folder.files(*yolo_description.SUFFIXES)
    }
    # A damaged file is reported, unless it is some other file of settings beside sound names.
    is_named = any(verdicts.values()) or bool(names_files(folder))
    files = outermost(
        [
            file
            for file, verdict in verdicts.items()
            if verdict or (verdict is None and (file.stem.lower() in USUAL_STEMS or not is_named))
        ]
    )
    usual = [file for file in files if file.stem.lower() in USUAL_STEMS[:2]]
    return usual or [file for file in files if file.suffix.lower() != ".data"] or files


def read(
    folder: Folder, report: Report, file: Path | None = None, format: str | None = None
) -> tuple[Labels, Folder]:
    """The labels, and the folder that holds them: a description may point to another."""
    files = [file] if file else description_files(folder)
    if len(files) > 1:
        rivals = ", ".join(map(report.short, files))
        raise UserError(f"{folder.root} has several descriptions ({rivals}). Pass the one to use.")
    description = Description(folder.root, [], None, 0, [])
    for file in files:
        with report.reading(file):
            description = read_description(file, report, with_splits=folder.lists != "ignore")
    folder = _widen(folder, description)
    report.root = folder.root
    listed_names = [] if description.names else folder_names(folder, report)
    names = description.names or listed_names or _names_above(folder.root)

    count = len(names) or description.class_count
    read_file = partial(
        read_label_file, class_count=count, report=report, keypoints=description.keypoints
    )
    files, listing = label_candidates(folder, ".txt"), _listed(description, folder, report)
    if format not in yolo_angles.UNITS and len(sixths := yolo_angles.sixth_values(files)):
        if format := yolo_angles.certain_unit(sixths):
            report.remarks.append(
                f"Each line ends in an angle, which is read as --format {format}."
            )
        else:
            report.problem(
                files[0], yolo_angles.UNCERTAIN, f"from {sixths.min():g} to {sixths.max():g}"
            )
            format = "yolo-radians"  # for the files' other problems
    if format in yolo_angles.UNITS:
        read_file = partial(yolo_angles.read_file, class_count=count, report=report, format=format)
    raw_labels = read_per_image(files, read_file, folder, report, listing=listing)
    if format not in ("yolo-polygons", *yolo_angles.UNITS):
        check_polygons(raw_labels, report)
    if listed_names:
        used = {label for raw in raw_labels for label in raw.table[:, 4].tolist()}
        check_no_title(listed_names, used, folder, report)
    if not names:
        count = count or max(
            (int(d.table[:, 4].max()) + 1 for d in raw_labels if len(d.table)), default=0
        )
        names = [str(label) for label in range(count)]
        report.remarks.append(
            "No classes.txt or data.yaml names the classes, so they are numbered."
        )
    return Labels("yolo", names, raw_labels), folder


def _names_above(root: Path) -> list[str]:
    """Where `root` is one split of a dataset, the names in the data.yaml beside it."""
    with suppress(BadLabel, OSError):
        description = read_description(root.parent / "data.yaml", Report(root))
        if any(source.is_relative_to(root) for source, _ in description.sources):
            return description.names
    return []


def _listed(description: Description, folder: Folder, report: Report) -> Listing:
    listing: Listing = []
    for source, split in description.sources:
        if source.is_dir():
            start = source.parts
            listing += [(i, split) for i in folder.images if i.parts[: len(start)] == start]
        else:
            listing += read_list(source, split, folder, report)
    return listing


def _widen(folder: Folder, description: Description) -> Folder:
    """Take in the folders of images and labels that lie outside the description's own."""
    places = {source for source, _ in description.sources if source.is_dir()}
    for source in (source for source, _ in description.sources if not source.is_dir()):
        with suppress(BadLabel, OSError):  # Reported when the list is read.
            lines = [line for _, line in read_lines(source, limits.DATASET_LABEL_BYTES)]
            if lines and not folder.find_image(lines[0], source):
                parents = {os.path.dirname(line.replace("\\", "/")) for line in lines}
                paths = (os.path.normpath(source.parent / parent) for parent in parents)
                places |= {Path(path) for path in paths if os.path.isdir(path)}
    outside = sorted(place for place in places if not place.is_relative_to(folder.root))
    if not outside:
        return folder
    tops = outside + [twin for place in outside if (twin := _labels_twin(place)).is_dir()]
    if len(outside) < len(places):
        tops.append(folder.root)
    return Folder(Path(os.path.commonpath(tops)), tops, folder.lists)


def _labels_twin(images: Path) -> Path:
    before, found, after = f"{images.as_posix()}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}") if found else images
