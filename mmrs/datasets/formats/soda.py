"""SODA-A: a JSON file per image, like COCO's but with each object's corners as `poly`."""

from pathlib import Path
from typing import Any

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import read_per_image
from mmrs.datasets.parsing.raw_labels import ClassIndex, Labels, RawLabels, stated_size
from mmrs.datasets.parsing.shapes import ANY_CLASS, Box, box_around, polygon
from mmrs.datasets.parsing.text import objects_under, read_json, to_name, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

IGNORED_CLASS = "ignore"


def looks_like(content: dict[str, Any]) -> bool:
    return isinstance(content.get("images"), dict) and "annotations" in content


def read(folder: Folder, report: Report, files: list[Path]) -> Labels:
    met = ClassIndex()

    def read_file(image: Path, file: Path) -> RawLabels:
        content = read_json(file)
        listed = objects_under(content, "categories")
        names = {quoted(each.get("id")): to_name(each.get("name")) for each in listed}

        def parse(entry: dict[str, Any]) -> Box:
            if (name := names.get(quoted(entry.get("category_id")))) is None:
                raise BadLabel("A category is not listed", quoted(entry.get("category_id")))
            if not isinstance(points := entry.get("poly"), list):
                raise BadLabel("An object has no list of corners under 'poly'", quoted(entry))
            points, label = to_numbers(points), ANY_CLASS if name == IGNORED_CLASS else met[name]
            return box_around(points if len(points) == 8 else polygon(points), label)

        objects = list(enumerate(objects_under(content, "annotations"), 1))
        about = content["images"] if looks_like(content) else {}
        size = stated_size(about.get("width"), about.get("height"))
        return RawLabels.parse(
            image, file, objects, parse, report, unit="annotation", stated_size=size
        )

    raw_labels = read_per_image(files, read_file, folder, report)
    return Labels.in_name_order("soda", raw_labels, met)
