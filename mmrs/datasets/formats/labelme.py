"""LabelMe and X-AnyLabeling: a JSON file of `shapes` per image."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import read_per_image
from mmrs.datasets.parsing.raw_labels import (
    NOT_A_BOX,
    ClassIndex,
    Labels,
    RawLabels,
    refuse_turning,
    stated_size,
    with_flags,
)
from mmrs.datasets.parsing.shapes import ANY_CLASS, Box, box_around, centred, envelope, polygon
from mmrs.datasets.parsing.text import objects_under, read_json, to_name, to_points
from mmrs.datasets.problems import BadLabel, Report, quoted

ROTATED = ("rotation", "oriented_rectangle", "quadrilateral")
IGNORED_LABEL = "__ignore__"


def read(folder: Folder, report: Report, files: list[Path]) -> Labels:
    met = ClassIndex()
    parse = partial(_parse_object, met=met)

    def read_file(image: Path, file: Path) -> RawLabels:
        content = _content(file)
        objects = _grouped(objects_under(content, "shapes"))
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        return RawLabels.parse(image, file, objects, parse, report, unit="shape", stated_size=size)

    def named_image(file: Path) -> str:
        return str(_content(file).get("imagePath") or file.stem)

    raw_labels = read_per_image(files, read_file, folder, report, named_image)
    return Labels.in_name_order("labelme", raw_labels, met)


def _content(file: Path) -> dict[str, Any]:
    # A file may hold its whole image.
    if not isinstance(content := read_json(file, limits.DATASET_LABEL_BYTES), dict):
        raise BadLabel("A file is not a JSON object")
    return content


def _kind(shape: dict[str, Any]) -> object:
    return shape.get("shape_type") or "polygon"


def _grouped(shapes: list[dict[str, Any]]) -> list[tuple[int, list[dict[str, Any]]]]:
    """Polygons with one label and group_id are the parts of one object."""
    objects: dict[object, tuple[int, list[dict[str, Any]]]] = {}
    for number, shape in enumerate(shapes, 1):
        is_part = _kind(shape) == "polygon" and shape.get("group_id") is not None
        key = (quoted(shape.get("label")), quoted(shape["group_id"])) if is_part else number
        objects.setdefault(key, (number, []))[1].append(shape)
    return list(objects.values())


def _parse_object(parts: list[dict[str, Any]], met: ClassIndex) -> Box:
    shape, kind = parts[0], _kind(parts[0])
    name = to_name(shape.get("label"))
    label = ANY_CLASS if name == IGNORED_LABEL else met[name]
    points = [value for part in parts for value in to_points(part.get("points"))]
    if kind == "polygon":
        box = box_around(polygon(points), label)
    elif kind in (*ROTATED, "rectangle", "mask") and len(points) == 8:
        box = box_around(points, label)
    elif kind in ("rectangle", "mask") and len(points) == 4:
        refuse_turning(shape)
        box = Box(*envelope(points), label)
    elif kind == "point" and len(points) == 2:
        box = box_around(points, label)
    elif kind == "circle" and len(points) == 4:
        side = 2 * math.dist(points[:2], points[2:])
        box = Box(*centred(points[0], points[1], side, side), label)
    else:
        raise BadLabel(NOT_A_BOX, f"{quoted(kind)} of {len(points) // 2} points")
    for flags in (shape, shape.get("flags"), shape.get("attributes")):
        box = with_flags(box, flags) if isinstance(flags, dict) else box
    return box
