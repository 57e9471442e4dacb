"""CVAT's own XML, version 1.1: shapes under each <image>, or under each <track> of a video."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.named_images import ImageEntry, read_named
from mmrs.datasets.parsing.raw_labels import NOT_A_BOX, ClassIndex, Labels, with_flags
from mmrs.datasets.parsing.shapes import Box, box_around, ellipse, polygon, rotated_corners
from mmrs.datasets.parsing.text import to_flag, to_name, to_number, to_numbers
from mmrs.datasets.parsing.xml_files import line_of, parse_xml
from mmrs.datasets.problems import BadLabel, Report

ROOT_TAG = "annotations"


def read(folder: Folder, report: Report, files: list[Path]) -> Labels:
    met = ClassIndex()
    raw_labels = read_named(files, _entries, partial(_parse_shape, met=met), folder, report)
    return Labels.in_name_order("cvat", raw_labels, met)


def _entries(file: Path) -> Iterator[ImageEntry]:
    frames = defaultdict(list)
    for element in parse_xml(file, limits.DATASET_LABEL_BYTES):
        place = f"line {line_of(element)}"
        if element.tag == "image":
            shapes = [(line_of(shape), shape) for shape in element if shape.tag != "tag"]
            size = element.get("width"), element.get("height")
            split = element.get("subset")
            yield ImageEntry(element.get("name"), place, shapes, size, split)
        elif element.tag == "track":
            for shape in element:
                shape.set("label", element.get("label", ""))
                frames[shape.get("frame", "")].append((line_of(shape), shape))
        elif element.tag not in ("version", "meta", "tag"):
            raise BadLabel("An element is neither an <image> nor a <track>", element.tag, place)
    for frame, shapes in frames.items():
        # A track's last shape only marks where it has left, perhaps past the last frame.
        if shown := [(line, shape) for line, shape in shapes if shape.get("outside") != "1"]:
            yield ImageEntry(f"frame_{frame.zfill(6)}", f"line {shown[0][0]}", shown)


def _parse_shape(shape: Element, met: ClassIndex) -> Box | None:
    def numbers(*keys: str) -> list[float]:
        return to_numbers(shape.get(key) for key in keys)

    if to_flag(shape.get("outside")):
        return None
    label = met[to_name(shape.get("label"))]
    radians = math.radians(to_number(shape.get("rotation") or 0))
    if shape.tag == "box":
        box = box_around(rotated_corners(numbers("xtl", "ytl", "xbr", "ybr"), radians), label)
    elif shape.tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        box = ellipse(x, y, rx, ry, radians, label)
    elif shape.tag == "polygon":
        points = shape.get("points", "").replace(";", ",").split(",")
        box = box_around(polygon(to_numbers(points)), label)
    elif shape.tag == "points" and len(points := shape.get("points", "").split(",")) == 2:
        box = box_around(to_numbers(points), label)
    elif shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        box = Box(x, y, x + width, y + height, label)
    else:
        raise BadLabel(NOT_A_BOX, shape.tag)
    return with_flags(box, {each.get("name", "").lower(): each.text for each in shape})
