"""xView's GeoJSON, whose properties hold each object's image, class id and box in pixels."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.named_images import ImageEntry, read_named
from mmrs.datasets.parsing.raw_labels import ClassIndex, Labels
from mmrs.datasets.parsing.shapes import DROPPED, Box
from mmrs.datasets.parsing.text import objects_under, read_lines, to_name, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

BOX_KEY = "bounds_imcoords"
# The official labels name this image, which is not distributed, and these ids, which are no class.
WITHHELD_IMAGE, STRAY_IDS = "1395.tif", ("75", "82")
NAMES_FILE = "xview_class_labels.txt"


def is_feature(value: object) -> bool:
    properties = value.get("properties") if isinstance(value, dict) else None
    return isinstance(properties, dict) and {BOX_KEY, "image_id", "type_id"} <= set(properties)


def read(folder: Folder, report: Report, files: list[Path]) -> Labels:
    names: dict[str, str] = {}
    for file in (file for file in folder.files(".txt") if file.name.lower() == NAMES_FILE):
        with report.reading(file):
            pairs = (line.partition(":") for _, line in read_lines(file, limits.SETTINGS_BYTES))
            names = {key.strip(): to_name(name) for key, _, name in pairs}
    if not names:
        report.remarks.append(f"No {NAMES_FILE} names the classes, so they are numbered.")
    met = ClassIndex()

    def parse(properties: dict[str, Any]) -> Box:
        box = properties.get(BOX_KEY)
        values = box.split(",") if isinstance(box, str) else box
        if not isinstance(values, list) or len(values) != 4:
            raise BadLabel(f"A {BOX_KEY} is not 'xmin,ymin,xmax,ymax'", quoted(box))
        x1, y1, x2, y2 = to_numbers(values)
        key = to_name(properties.get("type_id"))
        is_stray = key in STRAY_IDS and key not in names
        return Box(x1, y1, x2, y2, DROPPED if is_stray else met[names.get(key, key)])

    entries = partial(_entries, folder=folder, report=report)
    raw_labels = read_named(files, entries, parse, folder, report, "feature")
    return Labels.in_name_order("xview", raw_labels, met)


def _entries(file: Path, folder: Folder, report: Report) -> Iterator[ImageEntry]:
    images = defaultdict(list)
    for number, feature in enumerate(objects_under(folder.take_json(file), "features"), 1):
        if not is_feature(feature):
            cause = f"A feature lacks one of {BOX_KEY}, image_id and type_id"
            raise BadLabel(cause, place=f"feature {number}")
        images[str(feature["properties"]["image_id"])].append((number, feature["properties"]))
    if not folder.find_image(WITHHELD_IMAGE, file) and WITHHELD_IMAGE in images:
        del images[WITHHELD_IMAGE]
        report.remarks.append(f"{WITHHELD_IMAGE}, which xView does not distribute, was left out.")
    return (ImageEntry(name, f"feature {own[0][0]}", own) for name, own in images.items())
