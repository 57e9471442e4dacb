"""What a COCO file says, for the dataset reader and for the metric alike."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from mmrs.datasets.parsing.raw_labels import IGNORING_KEYS, TURNING_KEYS, refuse_turning
from mmrs.datasets.parsing.shapes import envelope, polygon, rotated_corners
from mmrs.datasets.parsing.text import to_flag, to_name, to_number, to_numbers
from mmrs.datasets.problems import BadLabel, quoted
from mmrs.datasets.records import Id

Entry = dict[str, Any]

# Keys that change what an annotation's bbox means. Few files have any.
RARE_KEYS = {"attributes", "bbox_mode", "difficult", *TURNING_KEYS, *IGNORING_KEYS} - {"iscrowd"}
POINTS_KEY = "boxes_stand_for_points"  # in `info`
UNLABELLED_KEY = "not_exhaustive_category_ids"  # of an image, as in LVIS
XYWH_MODE = 1  # detectron2's BoxMode.XYWH_ABS


class Category(NamedTuple):
    id: Id  # as the file spells it
    name: str
    parent: object


class Annotation(NamedTuple):
    number: int
    category: Id
    xywh: list[float]
    ignored: bool
    area: float  # 0 if it states none
    difficult: bool
    corners: Sequence[float]  # empty unless the box is rotated
    segmentation: Any


class Image(NamedTuple):
    number: int
    id: Id  # as the file spells it
    entry: Entry
    annotations: list[Annotation]
    unlabelled: frozenset[str]  # classes that were not looked for, unless it has a box of one


class Coco(NamedTuple):
    """Both are in the file's order, by canonical id."""

    images: dict[Id, Image]
    categories: dict[Id, Category]


def parse_coco(content: Any, complain: Callable[[BadLabel], None]) -> Coco:
    """`complain` is told of each bad image or annotation, which is left out."""
    categories = read_categories(section(content, "categories"))
    _refuse_stray_boxes({k: v for k, v in content.items() if k != "annotations"})
    images: dict[Id, Image] = {}
    for number, entry in enumerate(section(content, "images"), 1):
        try:
            if (key := canonical_id(entry.get("id"))) in images:
                raise BadLabel("Two images have the same id", quoted(entry["id"]))
            _refuse_stray_boxes(entry)
            images[key] = Image(
                number, _own_id(entry["id"]), entry, [], _unlabelled(entry, categories)
            )
        except BadLabel as bad:
            complain(BadLabel(bad.cause, bad.detail, f"image {number}"))
    for number, entry in enumerate(section({"annotations": [], **content}, "annotations"), 1):
        try:
            if (key := canonical_id(entry.get("image_id"))) not in images:
                raise BadLabel("An annotation's image_id is not among the images", quoted(key))
            images[key].annotations.append(_read_annotation(number, entry, categories))
        except BadLabel as bad:
            complain(BadLabel(bad.cause, bad.detail, f"annotation {number}"))
    return Coco(images, categories)


def _unlabelled(entry: Entry, categories: dict[Id, Category]) -> frozenset[str]:
    ids = entry.get(UNLABELLED_KEY) or []
    if not isinstance(ids, list) or any(canonical_id(each) not in categories for each in ids):
        raise BadLabel(f"An image's {UNLABELLED_KEY} is not a list of categories", quoted(ids))
    return frozenset(categories[canonical_id(each)].name for each in ids)


def _refuse_stray_boxes(entry: Entry) -> None:
    for key, value in entry.items():
        if type(value) is list and any(type(each) is dict and "bbox" in each for each in value):
            raise BadLabel("Boxes lie outside the file's list 'annotations'", f"in {quoted(key)}")


def section(content: Any, name: str) -> list[Entry]:
    if not isinstance(content, dict):
        raise BadLabel("A file is not in COCO format", "it is not a JSON object")
    entries = content.get(name)
    if not isinstance(entries, list | tuple) or not all(isinstance(e, dict) for e in entries):
        raise BadLabel("A file is not in COCO format", f"it has no list of objects {name!r}")
    return list(entries)


def canonical_id(value: Any) -> Id:
    """The same for the ids 3, 3.0 and "3"."""
    if type(value) is int:
        return value
    if value is None or isinstance(value, bool | list | dict):
        raise BadLabel("An id is missing, or is neither a number nor text", quoted(value))
    text = normalize("NFC", str(value)).strip()
    whole, _, fraction = text.partition(".")
    is_whole = whole.removeprefix("-").isdecimal() and len(whole) < 100 and not fraction.strip("0")
    return int(whole) if is_whole else text


def _own_id(value: Any) -> Id:
    return canonical_id(value) if isinstance(value, float) else value


def read_categories(entries: list[Entry]) -> dict[Id, Category]:
    categories: dict[Id, Category] = {}
    for entry in entries:
        key, name = canonical_id(entry.get("id")), to_name(entry.get("name"))
        category = Category(_own_id(entry["id"]), name, entry.get("supercategory"))
        if categories.setdefault(key, category).name != name:
            raise BadLabel("Two categories have the same id", quoted(entry["id"]))
    return categories


def _read_annotation(number: int, entry: Entry, categories: dict[Id, Category]) -> Annotation:
    if (category := canonical_id(entry.get("category_id"))) not in categories:
        raise BadLabel("A category_id is not among the categories", quoted(entry["category_id"]))
    bbox, outline = entry.get("bbox"), entry.get("segmentation")
    if isinstance(bbox, (list, tuple)) and len(bbox) == 4:
        xywh = to_numbers(bbox)
    elif not bbox and (points := _points_of(outline)):
        x1, y1, x2, y2 = envelope(points)
        xywh = [x1, y1, x2 - x1, y2 - y1]
    else:
        raise BadLabel("A bbox is not [x, y, width, height]", quoted(bbox))
    ignored, difficult, corners = to_flag(entry.get("iscrowd")), False, []
    if not RARE_KEYS.isdisjoint(entry):
        attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
        ignored = any(to_flag(keys.get(k)) for keys in (entry, attributes) for k in IGNORING_KEYS)
        difficult = to_flag((entry | attributes).get("difficult"))
        if entry.get("bbox_mode", XYWH_MODE) != XYWH_MODE:
            cause = "A bbox is not [x, y, width, height]"
            raise BadLabel(cause, f"its bbox_mode is {quoted(entry['bbox_mode'])}")
        if not _points_of(outline):
            refuse_turning(entry)
        # CVAT's is in degrees about the centre, and its bbox is the box before the turn.
        if degrees := to_number(attributes.get("rotation") or 0):
            x, y, width, height = xywh
            corners = rotated_corners((x, y, x + width, y + height), math.radians(degrees))
            x1, y1, x2, y2 = envelope(corners)
            xywh = [x1, y1, x2 - x1, y2 - y1]
    area = to_number(entry.get("area") or 0)
    return Annotation(number, category, xywh, ignored, area, difficult, corners, outline)


def outline_of(annotation: Annotation) -> Sequence[float]:
    if annotation.corners or not annotation.segmentation:
        return annotation.corners
    return (points := _points_of(annotation.segmentation)) and polygon(points)


def _points_of(segmentation: object) -> list[float]:
    if not (segmentation and isinstance(segmentation, list) and all(map(_is_ring, segmentation))):
        return []
    return to_numbers(value for ring in segmentation for value in ring)


def _is_ring(value: object) -> bool:
    return isinstance(value, list) and len(value) >= 6 and len(value) % 2 == 0
