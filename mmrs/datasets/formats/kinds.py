"""The format of each label file in a folder, told by parsing it."""

from collections import Counter, defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.vector_files import VECTOR_SUFFIXES, vector_files
from mmrs.datasets.formats import (
    comma_text,
    csv_tables,
    cvat,
    dota,
    label_studio,
    soda,
    spaced_text,
    voc,
    xview,
)
from mmrs.datasets.parsing.text import opening, read_json
from mmrs.datasets.parsing.xml_files import parse_xml, root_tag
from mmrs.datasets.problems import BadLabel

FILES_SAMPLED = 50
# Kinds of file that are not formats.
DAMAGED_JSON, DAMAGED_XML, ARCGIS_CLASSES = "damaged JSON", "damaged XML", "ArcGIS classes"
GEOJSON_TYPES = ("FeatureCollection", "Feature", "Polygon", "MultiPolygon", "GeometryCollection")
SUFFIXES = (".xml", ".json", *csv_tables.SUFFIXES)


def files_by_kind(folder: Folder) -> dict[str, list[Path]]:
    found = defaultdict(list)
    texts = [file for file in folder.files(".txt") if folder.images_named(file.stem)]
    if kind := kind_of_texts(texts):
        found[kind] = texts
    elif texts := [file for file in folder.files(".txt") if folder.images_named(f"{file.stem}_co")]:
        found["vedai"] = texts if kind_of_texts(texts) == "vedai" else []
    for file in vector_files(folder.files(*VECTOR_SUFFIXES)) + folder.files(*SUFFIXES):
        if kind := kind_of(file, folder):
            found[kind].append(file)
    return found


def kind_of(file: Path, folder: Folder) -> str | None:
    suffix = file.suffix.lower()
    if suffix in csv_tables.SUFFIXES:
        if label_studio.table_delimiter(file):
            return "label-studio"
        return "csv" if csv_tables.holds_labels(file) else None
    if suffix == ".xml":
        return _kind_of_xml(file, folder)
    if suffix not in (".json", ".geojson"):
        return "vector" if suffix in (*VECTOR_SUFFIXES, ".gdb") else None
    try:
        content = read_json(file)
    except (BadLabel, OSError):
        return DAMAGED_JSON if suffix == ".json" else "vector"
    if isinstance(content, dict) and "stac_version" in content:  # an image's footprint
        return None
    kind = _kind_of_json(content) or ("vector" if suffix == ".geojson" else None)
    if kind not in (None, "labelme", "soda"):
        folder.parsed[file] = content
    return kind


def _kind_of_json(content: Any) -> str | None:
    if any(map(label_studio.is_task, content if isinstance(content, list) else [content])):
        return "label-studio"
    if not isinstance(content, dict):
        return None
    if isinstance(features := content.get("features"), list):
        return "xview" if any(map(xview.is_feature, features[:1])) else "vector"
    if content.get("type") in GEOJSON_TYPES:
        return "vector"
    if soda.looks_like(content):
        return "soda"
    if "shapes" in content:
        return "labelme"
    if isinstance(content.get("Classes"), list):
        return ARCGIS_CLASSES
    telling = {"images": "file_name", "annotations": "category_id"}
    for section, key in telling.items():
        entries = content.get(section)
        if isinstance(entries, list) and any(isinstance(e, dict) and key in e for e in entries):
            return "coco"
    return None


def _kind_of_xml(file: Path, folder: Folder) -> str | None:
    tag = root_tag(file)
    if tag in voc.ROOT_TAGS:
        return "voc"
    if not tag:
        return DAMAGED_XML
    if folder.images_named(file.stem):
        # It may be the image's metadata, or labels under a root of another name.
        try:
            if voc.objects_in(parse_xml(file)):
                return "voc"
        except BadLabel:
            return "cvat" if tag == cvat.ROOT_TAG else DAMAGED_XML
    return "cvat" if tag == cvat.ROOT_TAG else None


def kind_of_texts(files: list[Path]) -> str | None:
    """What most of their first lines are. Notes and captions may share an image's name too."""
    # Spread over them all, since a first folder may hold only calibrations.
    step = 1 + len(files) // FILES_SAMPLED
    files = [file for start in range(step) for file in files[start::step]]
    starts = ((line.strip() for line in opening(file).splitlines()) for file in files)
    firsts = (next((line for line in lines if line and line[0] != "#"), "") for lines in starts)
    kinds = Counter(map(_kind_of_line, islice(filter(None, firsts), FILES_SAMPLED)))
    return next((kind for kind, _ in kinds.most_common() if kind), None)


def _kind_of_line(line: str) -> str | None:
    for kind, (parse, _) in comma_text.DIALECTS.items():
        with suppress(BadLabel):
            parse(line)
            return kind
    if spaced := spaced_text.kind_of(line):
        return spaced
    if dota.looks_like(line):
        return "dota"
    return "yolo" if line[0].isdigit() and len(line.split()) > 1 else None
