"""COCO JSON: a file per split, as COCO, Roboflow, CVAT and Label Studio write it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from mmrs.datasets.discovery.folder import Folder, folded, marked_split
from mmrs.datasets.discovery.named_images import find_listed, split_of_file
from mmrs.datasets.discovery.pairing import MOST_UNLISTED
from mmrs.datasets.formats.coco_parsing import (
    Annotation,
    Category,
    Image,
    outline_of,
    parse_coco,
    section,
)
from mmrs.datasets.parsing.raw_labels import ClassIndex, Labels, RawLabels, renumber, stated_size
from mmrs.datasets.parsing.shapes import Box
from mmrs.datasets.parsing.text import natural_order
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.datasets.records import Id, complete_ids

OTHER_TASKS = re.compile("captions|person_keypoints|panoptic|stuff|image_info")


def of_detection(files: list[Path]) -> list[Path]:
    return [file for file in files if not OTHER_TASKS.match(file.name)] or files


def is_predicted(content: dict[str, Any]) -> bool:
    """Whether `mmrs predict` wrote it."""
    annotations = content.get("annotations")
    first = annotations[0] if isinstance(annotations, list) and annotations else None
    return isinstance(first, dict) and {"width_m", "score"} <= set(first)


def read(folder: Folder, report: Report, files: list[Path]) -> Labels:
    unions = _unions(files, folder)
    files = [file for file in files if file not in unions]
    # The scored split comes first: its ids are those that results must carry.
    files.sort(key=lambda f: {"test": 0, "val": 1}.get(split_of_file(f, folder) or "", 2))
    met = ClassIndex()
    raw_labels: list[RawLabels] = []
    tables: dict[Path, list[Category]] = {}
    for file in files:
        with report.reading(file):
            images, listed = parse_coco(folder.take_json(file), partial(report.bad_label, file))
            is_bare = not any(image.annotations for image in images.values())
            if is_bare and len(files) > 1 and split_of_file(file, folder) == "test":
                report.remarks.append(f"{report.short(file)} has no labels, so it was left out.")
                continue
            table = dict(sorted(listed.items(), key=lambda item: natural_order(str(item[0]))))
            labels = {key: met[category.name] for key, category in table.items()}
            raw_labels += _read_images(images.values(), labels, file, folder, report)
            tables[file] = list(table.values())

    _check_unread(unions, raw_labels, folder, report)
    _check_known_to_training(tables, raw_labels, met, folder, report)
    used = {label for raw in raw_labels for label in raw.table[:, 4].tolist()}
    # The fullest table sets the order, the training split's if there is a tie.
    categories = [
        c for table in sorted(reversed(tables.values()), key=len, reverse=True) for c in table
    ]
    parents = {str(category.parent) for category in categories}
    # Roboflow lists the whole project as a category, above the real ones.
    projects = [c for c in categories if c.parent == "none" and c.name in parents]
    real = [c for c in categories if c not in projects]
    classes = dict.fromkeys(c.name for c in real + [c for c in projects if met[c.name] in used])
    renumber(raw_labels, list(met), list(classes))
    ids = complete_ids(list(classes), {c.name: c.id for c in next(iter(tables.values()), [])})
    return Labels("coco", list(classes), raw_labels, category_ids=ids)


def _check_known_to_training(
    tables: dict[Path, list[Category]],
    raw_labels: list[RawLabels],
    met: ClassIndex,
    folder: Folder,
    report: Report,
) -> None:
    """A name that only a held-out file has is most often another spelling of a class."""
    training = [file for file in tables if split_of_file(file, folder) not in ("val", "test")]
    known = {met[category.name] for file in training for category in tables[file]}
    names = list(met)
    if training:
        for raw in raw_labels:
            for row, label in enumerate(raw.table[:, 4].astype(int).tolist()):
                if label not in known:
                    known.add(label)
                    cause = "A category is not among those of the training file"
                    report.problem(raw.source, cause, quoted(names[label]), raw.place(row))


def _unions(files: list[Path], folder: Folder) -> list[Path]:
    """trainval.json, or the file that was split, where its parts are there too."""
    present = {split_of_file(file, folder) for file in files}
    unions: set[str | None] = {"trainval"} if {"train", "val"} <= present else set()
    if "train" in present and len(present - {None}) > 1:
        unions.add(None)
    return [file for file in files if split_of_file(file, folder) in unions]


def _check_unread(
    files: list[Path], raw_labels: list[RawLabels], folder: Folder, report: Report
) -> None:
    """A file that labels many other images is no union of the splits."""
    read = {folded(raw.image.stem) for raw in raw_labels}
    for file in files:
        report.remarks.append(f"{report.short(file)} was not read: each split has its own file.")
        with suppress(BadLabel, OSError):
            entries = section(folder.take_json(file), "images")
            stems = {folded(PureWindowsPath(str(each.get("file_name"))).stem) for each in entries}
            lost = (stems - read) & folder.images_by_stem.keys()
            if (
                raw_labels
                and len(lost) > MOST_UNLISTED * len(lost | read)
                and folder.lists != "only"
            ):
                cause = (
                    "A file labels many images that the splits' files leave out. Pass each file "
                    "to use with --data, or go without this one by --lists only"
                )
                report.problem(file, cause, f"{len(lost):,} images")


def _read_images(
    images: Iterable[Image], labels: dict[Id, int], file: Path, folder: Folder, report: Report
) -> Iterator[RawLabels]:
    def box(a: Annotation) -> Box:
        x, y, width, height = a.xywh
        label, outline = labels[a.category], outline_of(a)
        return Box(x, y, x + width, y + height, label, a.ignored, a.area, a.difficult, outline)

    of_file, paths = split_of_file(file, folder), set()
    for number, image_id, entry, annotations, unlabelled in images:
        with report.reading(file, f"image {number}"):
            if not isinstance(name := entry.get("file_name"), str):
                raise BadLabel("An image has no file_name", quoted(entry))
            split = of_file or marked_split(entry.get("split"))
            size = stated_size(entry.get("width"), entry.get("height"))
            image = find_listed(name, file, split, folder, size)
            if image in paths:
                raise BadLabel("Two entries lead to one image", folder.name_of(image))
            paths.add(image)
            objects = [(a.number, a) for a in annotations]
            raw = RawLabels.parse(image, file, objects, box, report, unit="annotation")
            raw.stated_size, raw.split = size, split
            raw.image_id, raw.unlabelled = image_id, unlabelled
            yield raw
