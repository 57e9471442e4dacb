"""COCO JSON: a file per split, as COCO, Roboflow, CVAT and Label Studio write it."""

import mmap
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mmrs.datasets import limits
from mmrs.datasets.drafts import (
    MISSING_IMAGE,
    Box,
    ClassIndex,
    Draft,
    Labels,
    envelope,
    parse_boxes,
    renumber,
)
from mmrs.datasets.folder import Folder, split_in
from mmrs.datasets.records import Id, complete_ids
from mmrs.datasets.report import BadLabel, Report, quoted
from mmrs.datasets.text import natural_order, opening, read_json, to_name, to_number, to_numbers

SECTIONS = ("images", "annotations", "categories")
OTHER_TASKS = re.compile("captions|person_keypoints|panoptic|stuff|image_info")
WHOLE_NUMBER = re.compile(r"([0-9]+)(\.0*)?")


@dataclass
class Category:
    id: Id
    name: str
    parent: object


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
            content = _load(file)
            if not content["annotations"] and len(files) > 1 and split_of(file, folder) == "test":
                report.remarks.append(f"{report.short(file)} has no labels, so it was left out.")
                continue
            table = _read_categories(content["categories"])
            labels = {key: met[category.name] for key, category in table.items()}
            drafts += _read_images(content, labels, file, folder, report)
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


def _load(file: Path) -> dict[str, list[dict[str, Any]]]:
    content = read_json(file)
    if not isinstance(content, dict):
        raise BadLabel("A file is not COCO labels", "it is not a JSON object")
    content = {"annotations": [], **content}
    for section in SECTIONS:
        entries = content.get(section)
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise BadLabel("A file is not COCO labels", f"it has no list of objects {section!r}")
    return content


def _key(value: object) -> str:
    """The same for the ids 3, 3.0 and "3"."""
    if type(value) is int:
        return str(value)
    if isinstance(value, bool) or not isinstance(value, str | float):
        raise BadLabel("An id is missing, or is neither a number nor text", quoted(value))
    text = str(value).strip()
    return text.partition(".")[0] if WHOLE_NUMBER.fullmatch(text) else text


def _own_id(value: Any) -> Id:
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return value


def _read_categories(entries: list[dict[str, Any]]) -> dict[str, Category]:
    categories: dict[str, Category] = {}
    for entry in entries:
        key = _key(entry.get("id"))
        category = Category(
            _own_id(entry["id"]), to_name(entry.get("name")), entry.get("supercategory")
        )
        if categories.setdefault(key, category).name != category.name:
            raise BadLabel("Two categories have the same id", quoted(entry["id"]))
    return dict(sorted(categories.items(), key=lambda item: natural_order(item[0])))


def _read_images(
    content: dict[str, list[dict[str, Any]]],
    labels: dict[str, int],
    file: Path,
    folder: Folder,
    report: Report,
) -> Iterator[Draft]:
    objects = defaultdict(list)
    for number, entry in enumerate(content["annotations"], 1):
        try:
            objects[_key(entry.get("image_id"))].append((number, entry))
        except BadLabel as bad:
            report.problem(file, bad.cause, bad.detail, f"annotation {number}")

    split = split_of(file, folder)
    parse = partial(parse_annotation, labels=labels)
    keys, images = set(), set()
    for number, entry in enumerate(content["images"], 1):
        try:
            if (key := _key(entry.get("id"))) in keys:
                raise BadLabel("Two images have the same id", quoted(entry["id"]))
            keys.add(key)
            if not isinstance(name := entry.get("file_name"), str):
                raise BadLabel("An image has no file_name", quoted(entry))
            table = parse_boxes(objects.get(key, []), parse, file, report, "annotation")
            if (image := folder.find_image(name, file, split)) is None:
                raise BadLabel(MISSING_IMAGE, quoted(name))
            if image in images:
                raise BadLabel("Two entries lead to one image", folder.name_of(image))
            images.add(image)
            width, height = (to_number(entry.get(side) or 0) for side in ("width", "height"))
            size = (width, height) if width and height else None
            yield Draft(image, file, table, "annotation", False, size, split, _own_id(entry["id"]))
        except BadLabel as bad:
            report.problem(file, bad.cause, bad.detail, f"image {number}")
    for key in (key for key in objects if key not in keys):
        cause = "An annotation's image_id is not among the images"
        for number, _ in objects[key]:
            report.problem(file, cause, quoted(key), f"annotation {number}")


def parse_annotation(entry: dict[str, Any], labels: dict[str, int]) -> Box:
    if (label := labels.get(_key(entry.get("category_id")))) is None:
        raise BadLabel("A category_id is not among the categories", quoted(entry["category_id"]))
    bbox, outline = entry.get("bbox"), entry.get("segmentation")
    if isinstance(bbox, list) and len(bbox) == 4:
        x, y, width, height = to_numbers(bbox)
        corners = x, y, x + width, y + height
    elif not bbox and isinstance(outline, list) and outline and all(map(_is_ring, outline)):
        corners = envelope([value for ring in outline for value in to_numbers(ring)])
    else:
        raise BadLabel("A bbox is not [x, y, width, height]", quoted(bbox))
    flag = entry.get("iscrowd") or 0
    crowd = flag is True or to_number(flag) != 0
    return Box(*corners, label, crowd, to_number(entry.get("area") or 0))


def _is_ring(value: object) -> bool:
    return isinstance(value, list) and len(value) >= 6 and len(value) % 2 == 0
