"""COCO JSON: a file per split, as COCO, Roboflow, CVAT and Label Studio write it."""

import mmap
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder, split_in
from mmrs.datasets.formats.coco_parsing import Annotation, Category, Image, parse_coco
from mmrs.datasets.formats.drafts import (
    MISSING_IMAGE,
    Box,
    ClassIndex,
    Draft,
    Labels,
    parse_boxes,
    renumber,
)
from mmrs.datasets.formats.text import (
    natural_order,
    opening,
    read_json,
    to_number,
)
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.datasets.records import Id, complete_ids

OTHER_TASKS = re.compile("captions|person_keypoints|panoptic|stuff|image_info")


def label_files(folder: Folder) -> list[Path]:
    files = [file for file in folder.files(".json") if looks_like_coco(file)]
    return [file for file in files if not OTHER_TASKS.match(file.name)] or files


def looks_like_coco(file: Path) -> bool:
    """Judged without parsing, so that a damaged file is reported and not passed over."""
    start = opening(file).lstrip()
    if start.startswith("[") or '"Feature' in start:
        return False
    if len(start) < 1000 and not start.rstrip().endswith("}"):
        # Cut short before anything telling, so only its name is left to go by.
        if split_in(file.stem) or "annotations" in file.stem:
            return True
        if not start:
            return False
    if file.stat().st_size > limits.DATASET_LABEL_BYTES:
        return True
    return _holds(file, "file_name") or _holds(file, "category_id")


def is_predicted(file: Path) -> bool:
    """Whether `mmrs predict` wrote it."""
    return _holds(file, "width_m") and _holds(file, "score")


def _holds(file: Path, key: str) -> bool:
    with file.open("rb") as f, mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(f'"{key}"'.encode(code)) >= 0 for code in ("utf-8", "utf-16-le"))


def split_of(file: Path, folder: Folder) -> str | None:
    return split_in(file.stem) or folder.split_of(file)


def read(folder: Folder, report: Report, files: list[Path] | None = None) -> Labels:
    files = _without_unions(files or label_files(folder), folder, report)
    # The scored split comes first: its ids are those that results must carry.
    files.sort(key=lambda f: {"test": 0, "val": 1}.get(split_of(f, folder) or "", 2))
    met = ClassIndex()
    drafts: list[Draft] = []
    tables: dict[Path, list[Category]] = {}
    for file in files:
        with report.reading(file):
            images, listed = parse_coco(read_json(file), partial(report.bad_label, file))
            is_bare = not any(image.annotations for image in images.values())
            if is_bare and len(files) > 1 and split_of(file, folder) == "test":
                report.remarks.append(f"{report.short(file)} has no labels, so it was left out.")
                continue
            table = dict(sorted(listed.items(), key=lambda item: natural_order(str(item[0]))))
            labels = {key: met[category.name] for key, category in table.items()}
            drafts += _read_images(images.values(), labels, file, folder, report)
            tables[file] = list(table.values())

    _check_known_to_training(tables, drafts, met, folder, report)
    used = {label for draft in drafts for label in draft.table[:, 4].tolist()}
    # The fullest table sets the order, the training split's if there is a tie.
    categories = [
        c for table in sorted(reversed(tables.values()), key=len, reverse=True) for c in table
    ]
    parents = {str(category.parent) for category in categories}
    # Roboflow lists the whole project as a category, above the real ones.
    projects = [c for c in categories if c.parent == "none" and c.name in parents]
    real = [c for c in categories if c not in projects]
    classes = dict.fromkeys(c.name for c in real + [c for c in projects if met[c.name] in used])
    renumber(drafts, list(met), list(classes))
    ids = complete_ids(list(classes), {c.name: c.id for c in next(iter(tables.values()), [])})
    return Labels("coco", list(classes), drafts, category_ids=ids)


def _check_known_to_training(
    tables: dict[Path, list[Category]],
    drafts: list[Draft],
    met: ClassIndex,
    folder: Folder,
    report: Report,
) -> None:
    """A name that only a held-out file has is most often another spelling of a class."""
    training = [file for file in tables if split_of(file, folder) not in ("val", "test")]
    known = {met[category.name] for file in training for category in tables[file]}
    names = list(met)
    for draft in drafts if training else ():
        for row, label in enumerate(draft.table[:, 4].astype(int).tolist()):
            if label not in known:
                known.add(label)
                cause = "A category is not among those of the training file"
                report.problem(draft.source, cause, quoted(names[label]), draft.place(row))


def _without_unions(files: list[Path], folder: Folder, report: Report) -> list[Path]:
    """Leave out trainval.json, or the file that was split, where its parts are there too."""
    present = {split_of(file, folder) for file in files}
    unions: set[str | None] = {"trainval"} if {"train", "val"} <= present else set()
    if "train" in present and len(present - {None}) > 1:
        unions.add(None)
    for file in files:
        if split_of(file, folder) in unions:
            report.remarks.append(
                f"{report.short(file)} was not read: each split has its own file."
            )
    return [file for file in files if split_of(file, folder) not in unions]


def _read_images(
    images: Iterable[Image], labels: dict[Id, int], file: Path, folder: Folder, report: Report
) -> Iterator[Draft]:
    def box(annotation: Annotation) -> Box:
        _, category, (x, y, width, height), ignored, area = annotation
        return Box(x, y, x + width, y + height, labels[category], ignored, area)

    split, paths = split_of(file, folder), set()
    for number, image_id, entry, annotations in images:
        try:
            if not isinstance(name := entry.get("file_name"), str):
                raise BadLabel("An image has no file_name", quoted(entry))
            table = parse_boxes([(a.number, a) for a in annotations], box, file, report)
            if (image := folder.find_image(name, file, split)) is None:
                raise BadLabel(MISSING_IMAGE, quoted(name))
            if image in paths:
                raise BadLabel("Two entries lead to one image", folder.name_of(image))
            paths.add(image)
            width, height = (to_number(entry.get(side) or 0) for side in ("width", "height"))
            size = (width, height) if width and height else None
            yield Draft(image, file, table, "annotation", False, size, split, image_id)
        except BadLabel as bad:
            report.problem(file, bad.cause, bad.detail, f"image {number}")
