"""COCO JSON, for labels and for detections."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmrs.datasets.formats.coco_parsing import POINTS_KEY, UNLABELLED_KEY
from mmrs.datasets.records import Id, Record
from mmrs.geometry import Objects


class CocoImage(NamedTuple):
    id: Id
    file_name: str
    size: tuple[int, int]
    objects: Objects
    columns: Mapping[str, list]  # further keys of its annotations; `area` replaces the boxes' own


def coco_labels(
    records: Sequence[Record], classes: Sequence[str], category_ids: Sequence[Id] | None = None
) -> dict[str, Any]:
    if len({record.image_id for record in records}) < len(records):
        raise ValueError("Image ids are unique within a split or a role, and these repeat.")
    images = []
    for r in (record.for_each_class(len(classes)) for record in records):
        known = {"area": r.areas, "difficult": r.difficult}
        columns = {key: each.tolist() for key, each in known.items() if each is not None}
        images.append(CocoImage(r.image_id, r.name, (r.width, r.height), r.objects, columns))
    content = coco_file(images, classes, category_ids)
    if any(record.point_size for record in records):
        content["info"][POINTS_KEY] = True
    for entry, record in zip(content["images"], records, strict=True):
        if record.unlabelled:
            unlabelled = (c for c in content["categories"] if c["name"] in record.unlabelled)
            entry[UNLABELLED_KEY] = [category["id"] for category in unlabelled]
    return content


def coco_file(
    images: Iterable[CocoImage],
    classes: Sequence[str],
    category_ids: Sequence[Id] | None = None,
    decimals: int | None = None,
) -> dict[str, Any]:
    """Label `i` becomes category `category_ids[i]`, or `i + 1` without them."""
    ids = category_ids or range(1, len(classes) + 1)
    listed, annotations = [], []
    for id_, name, (width, height), objects, columns in images:
        listed.append({"id": id_, "file_name": name, "width": width, "height": height})
        usual = {
            "area": _rounded(objects.boxes.areas, decimals),
            "iscrowd": objects.ignored.astype(int).tolist(),
        }
        annotations += coco_entries(id_, objects, ids, {**usual, **columns}, decimals)
    return {
        "info": {},
        "images": listed,
        # From 1: pycocotools reads a match with id 0 as no match.
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
        "categories": [{"id": id_, "name": name} for id_, name in zip(ids, classes, strict=True)],
    }


def coco_entries(
    image_id: Id,
    objects: Objects,
    category_ids: Sequence[Id],
    columns: Mapping[str, list],
    decimals: int | None,
) -> list[dict[str, Any]]:
    """One image's annotations or results. A rotated box's corners are its segmentation."""
    boxes = objects.boxes
    corners = (
        {"segmentation": _rounded(boxes.values[:, None], decimals)} if boxes.is_rotated else {}
    )
    table = {
        "image_id": [image_id] * len(objects),
        "category_id": [category_ids[label] for label in objects.labels.tolist()],
        "bbox": _rounded(boxes.xywh, decimals),
        **corners,
        **columns,
    }
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def _rounded(values: np.ndarray, decimals: int | None) -> list:
    return (values if decimals is None else values.round(decimals)).tolist()
