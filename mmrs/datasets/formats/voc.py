"""An XML file per image: Pascal VOC, its rotated dialects, FAIR1M and HRSC2016."""

from pathlib import Path
from xml.etree.ElementTree import Element

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import read_per_image
from mmrs.datasets.formats.voc_objects import PLACING_TAGS, parse_hrsc_object, parse_object
from mmrs.datasets.parsing.raw_labels import ClassIndex, Labels, RawLabels, stated_size
from mmrs.datasets.parsing.shapes import Box
from mmrs.datasets.parsing.text import to_name
from mmrs.datasets.parsing.xml_files import line_of, parse_xml, text_of
from mmrs.datasets.problems import BadLabel, Report

ROOT_TAGS = ("annotation", "hrsc_image")
OBJECT_TAGS = ("object", "hrsc_object")


def read(folder: Folder, report: Report, files: list[Path], names: dict[str, str]) -> Labels:
    """`names` gives the class that each of ArcGIS's class values stands for."""
    met = ClassIndex()
    # For each object, whether its box is a bndbox as written.
    are_plain: set[bool] = set()

    def parse(element: Element) -> Box:
        if element.tag == "hrsc_object":
            box, is_plain = parse_hrsc_object(element, met), False
        else:
            name = to_name(text_of(element, "name") or text_of(element, "possibleresult/name"))
            box, is_plain = parse_object(element, met[names.get(name, name)])
        are_plain.add(is_plain)
        return box

    def read_file(image: Path, file: Path) -> RawLabels:
        root = parse_xml(file)
        objects = [(line_of(element), element) for element in objects_in(root)]
        size = stated_size(
            root.findtext("size/width") or root.findtext("img_sizewidth"),
            root.findtext("size/height") or root.findtext("img_sizeheight"),
        )
        return RawLabels.parse(image, file, objects, parse, report, stated_size=size)

    raw_labels = read_per_image(files, read_file, folder, report, _named_image)
    if True in are_plain:
        _to_continuous_pixels(raw_labels, False in are_plain, report)
    return Labels.in_name_order("voc", raw_labels, met)


def _named_image(file: Path) -> str:
    return parse_xml(file).findtext("filename") or file.stem


def objects_in(root: Element) -> list[Element]:
    """The objects at any depth. Coordinates that belong to none are refused."""
    objects = [element for element in root.iter() if element.tag in OBJECT_TAGS]
    pending = [root]
    while pending:
        parent = pending.pop()
        for element in (element for element in parent if element.tag not in OBJECT_TAGS):
            if element.tag in PLACING_TAGS or PLACING_TAGS.intersection(element.attrib):
                cause = "Coordinates lie outside any <object>"
                detail = f"<{element.tag}> in <{parent.tag}>"
                raise BadLabel(cause, detail, f"line {line_of(element)}")
            pending.append(element)
    return objects


def _to_continuous_pixels(raw_labels: list[RawLabels], some_rotated: bool, report: Report) -> None:
    """VOC numbers pixels from 1 and includes the last. Some tools write coordinates from 0."""
    corners = [raw.table[:, :4] for raw in raw_labels if len(raw.table)]
    if some_rotated or any((box < 1).any() or (box % 1).any() for box in corners):
        why = "boxes are rotated" if some_rotated else "coordinates are 0 or fractional"
        report.remarks.append(f"Some {why}, so all are read as they are, not from 1.")
        return
    for box in corners:
        box[:, :2] -= 1
