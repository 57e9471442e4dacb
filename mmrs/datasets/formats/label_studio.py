"""Label Studio's JSON, JSON-MIN and CSV exports: tasks, with regions in percent of an image."""

import csv
import io
import json
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.named_images import ImageEntry, read_named
from mmrs.datasets.parsing.raw_labels import NOT_A_BOX, ClassIndex, Labels
from mmrs.datasets.parsing.shapes import Box, box_around, ellipse, polygon, rotated_corners
from mmrs.datasets.parsing.text import (
    field_key,
    objects_under,
    opening,
    read_text,
    to_name,
    to_number,
    to_numbers,
    to_points,
)
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.imagery import IMAGE_SUFFIXES

Json = dict[str, Any]

LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "keypointlabels", "labels")
PLACING_KEYS = {"x", "points", "rle", "vertices", "sequence", "imageDataURL"}
# An upload is stored under its name with eight hexadecimal digits in front.
UPLOAD_PREFIX = re.compile(r"^.*/[0-9a-f]{8}-")


def is_task(value: object) -> bool:
    return isinstance(value, dict) and (
        (isinstance(value.get("data"), dict) and "annotations" in value) or "annotation_id" in value
    )


def table_delimiter(file: Path) -> str | None:
    """Return it if the file is the CSV export."""
    header = opening(file).partition("\n")[0].replace('"', "")
    for delimiter in ",;\t":
        if {"annotationid", "annotator"} <= set(map(field_key, header.split(delimiter))):
            return delimiter
    return None


def _table(file: Path, delimiter: str) -> list[Json]:
    """A row is a task of JSON-MIN, whose lists are JSON."""
    try:
        text = io.StringIO(read_text(file, limits.DATASET_LABEL_BYTES))
        rows = csv.DictReader(text, restval="", delimiter=delimiter, skipinitialspace=True)
        cells = ({k.strip().lower(): v.strip() for k, v in row.items() if k} for row in rows)
        return [{k: json.loads(v) if v[:2] == "[{" else v for k, v in row.items()} for row in cells]
    except (csv.Error, ValueError, RecursionError) as error:
        raise BadLabel("A file is not valid CSV", str(error)[:100]) from None


def _as_uploaded(name: str) -> str:
    """Return a file's name as Django stores it."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", name).strip().replace(" ", "_"))


def read(folder: Folder, report: Report, files: list[Path]) -> Labels:
    met = ClassIndex()
    entries = partial(_entries, folder=folder, report=report)
    parse = partial(_parse_region, met=met)
    raw_labels = read_named(files, entries, parse, folder, report, "task")
    return Labels.in_name_order("label-studio", raw_labels, met)


def _entries(file: Path, folder: Folder, report: Report) -> Iterator[ImageEntry]:
    delimiter = table_delimiter(file)
    content = _table(file, delimiter) if delimiter else folder.take_json(file)
    uploads = defaultdict(list)
    for image in folder.images:
        uploads[_as_uploaded(image.name)].append(image.name)
    tasks = objects_under({"tasks": [content] if is_task(content) else content}, "tasks")
    for number, task in enumerate(tasks, 1):
        place = f"task {number}"
        with report.reading(file, place):
            regions = _regions(task) if "data" in task else _minimal_regions(task)
            if regions is None:
                report.count("Tasks left out for having no finished annotation", file, place)
                continue
            name = _image_name(task.get("data", task))
            if not folder.find_image(name, file):
                name = UPLOAD_PREFIX.sub("", name)
                if len(own := set(uploads[unquote(name).rpartition("/")[2]])) == 1:
                    (name,) = own
            sized = regions[0] if regions else {}
            size = sized.get("original_width"), sized.get("original_height")
            yield ImageEntry(name, place, [(number, region) for region in regions], size)


def _image_name(data: object) -> str:
    texts = [v for v in data.values() if isinstance(v, str)] if isinstance(data, dict) else []
    # Local storage gives the path as ?d=PATH, and a signed address has a query after it.
    paths = [text.rpartition("?d=")[2].partition("?")[0] for text in texts]
    names = list(dict.fromkeys(path for path in paths if path.lower().endswith(IMAGE_SUFFIXES)))
    if len(names) != 1:
        raise BadLabel("A task does not name exactly one image", quoted(names))
    return names[0]


def _regions(task: Json) -> list[Json] | None:
    """Each region's keys together, as JSON-MIN has them. Results with one id are one region."""
    done = [each for each in objects_under(task, "annotations") if not each.get("was_cancelled")]
    done = [each for each in done if each.get("ground_truth")] or done
    if len(done) > 1:
        raise BadLabel("A task has several annotations; keep one, or mark it as ground truth")
    if not done:
        return None
    regions: dict[object, Json] = {}
    for index, result in enumerate(objects_under(done[0], "result")):
        if not isinstance(value := result.get("value", {}), dict):
            raise BadLabel("A result's value is not a JSON object", quoted(value))
        if PLACING_KEYS & set(value) or result.get("type") not in (
            "choices",
            "textarea",
            "relation",
        ):
            key = (quoted(result.get("id", index)), quoted([value.get("x"), value.get("points")]))
            regions.setdefault(key, {}).update(result | value)
    return [r for r in regions.values() if PLACING_KEYS & set(r) or set(LABEL_KEYS) & set(r)]


def _minimal_regions(task: Json) -> list[Json] | None:
    lists = (value for value in task.values() if isinstance(value, list))
    regions = [r for each in lists for r in each if isinstance(r, dict) and PLACING_KEYS & set(r)]
    return regions if regions or task.get("annotation_id") else None


def _parse_region(region: Json, met: ClassIndex) -> Box:
    def pixels(*keys: str) -> list[float]:
        return scaled(to_numbers(region.get(key) for key in keys))

    def scaled(percents: list[float]) -> list[float]:
        return [value * size[index % 2] / 100 for index, value in enumerate(percents)]

    if not {"points", "radiusX", "height", "keypointlabels"} & set(region):
        raise BadLabel(NOT_A_BOX, quoted(region.get("type", list(region))))
    if to_number(region.get("image_rotation") or 0):
        raise BadLabel("A region was drawn on a rotated image", quoted(region["image_rotation"]))
    size = to_numbers(region.get(key) for key in ("original_width", "original_height"))
    names = next((region[key] for key in LABEL_KEYS if key in region), None)
    if not isinstance(names, list) or len(names) != 1:
        raise BadLabel("A region does not have exactly one label", quoted(names))
    label = met[to_name(names[0])]
    radians = math.radians(to_number(region.get("rotation") or 0))
    if "keypointlabels" in region:
        return box_around(pixels("x", "y"), label)
    if "points" in region:
        return box_around(polygon(scaled(to_points(region["points"]))), label)
    if "radiusX" in region:
        x, y, rx, ry = pixels("x", "y", "radiusX", "radiusY")
        return ellipse(x, y, rx, ry, radians, label)
    x, y, width, height = pixels("x", "y", "width", "height")
    return box_around(rotated_corners((x, y, x + width, y + height), radians, (x, y)), label)
