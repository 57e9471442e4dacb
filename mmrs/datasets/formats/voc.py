"""Pascal VOC: an XML file per image, with splits in ImageSets/Main or in folders."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.pairing import make_drafts, pair_labels, read_lists
from mmrs.datasets.formats.drafts import (
    DIFFICULT,
    MISSING_IMAGE,
    Box,
    ClassIndex,
    Draft,
    Labels,
    in_name_order,
    parse_boxes,
)
from mmrs.datasets.formats.text import check_size, opening, to_name, to_number, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted

ROOT_TAG = re.compile(r"<(!DOCTYPE\s+)?annotation[\s>/\[]")
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def looks_like(file: Path) -> bool:
    return bool(ROOT_TAG.search(opening(file)))


def read(folder: Folder, report: Report) -> Labels:
    met = ClassIndex()

    listing = read_lists(folder, report)

    def find_named(file: Path) -> Path | None:
        name = parse_xml(file).findtext("filename") or file.stem
        image = folder.find_image(name, file, folder.split_of(file))
        # Where there are lists, they say which images are wanted.
        if image is None and listing is None:
            raise BadLabel(MISSING_IMAGE, quoted(name))
        return image

    def read_file(image: Path, file: Path) -> Draft:
        def parse(element: Element) -> Box:
            if (element.findtext("difficult") or "").strip() == "1":
                report.count(DIFFICULT, file)
            return parse_object(element, met)

        root = parse_xml(file)
        objects = [(int(element.attrib["line"]), element) for element in root.findall("object")]
        width, height = (
            to_number((root.findtext(f"size/{side}") or "").strip() or 0)
            for side in ("width", "height")
        )
        table = parse_boxes(objects, parse, file, report)
        return Draft(image, file, table, stated_size=(width, height) if width and height else None)

    files = folder.files(".xml")
    labelling = {file for file in files if looks_like(file)}
    # A file that is cut short or empty must be reported, though it cannot be recognised.
    files = [f for f in files if f in labelling or _is_damaged_label(f, folder)]
    pairs = pair_labels(files, folder, report, find_named)
    drafts = make_drafts(pairs, listing, read_file, folder, report)
    _to_continuous_pixels(drafts, report)
    return Labels("voc", in_name_order(drafts, met), drafts)


def _is_damaged_label(file: Path, folder: Folder) -> bool:
    other_root = re.search(r"<(?!annotation)\w[^>]*>", opening(file))
    return not other_root and file.stem.casefold() in folder.images_by_stem


def parse_xml(file: Path) -> Element:
    """The root, with each element's line in its attribute 'line'. Entities are refused."""

    class Builder(TreeBuilder):
        def start(self, tag: str, attributes: dict[str, str], /) -> Element:
            return super().start(tag, {"line": str(expat.CurrentLineNumber)})

    check_size(file, limits.IMAGE_LABEL_BYTES)
    if not (content := file.read_bytes()).strip():
        return Element("annotation")
    parser = DefusedXMLParser(target=Builder())
    expat = parser.parser
    try:
        parser.feed(content)
        return parser.close()
    except DefusedXmlException:
        raise BadLabel("An XML file declares entities, which are never expanded") from None
    except (ParseError, ValueError, LookupError) as error:
        detail = str(error).partition(": line")[0][:100]
        raise BadLabel("A file is not valid XML", detail, f"line {expat.ErrorLineNumber}") from None


def parse_object(element: Element, met: ClassIndex) -> Box:
    values = [element.findtext(f"bndbox/{corner}") for corner in CORNERS]
    if None in values:
        raise BadLabel("An object has no bndbox with xmin, ymin, xmax and ymax")
    x1, y1, x2, y2 = to_numbers(values)
    return Box(x1, y1, x2, y2, met[to_name(element.findtext("name"))])


def _to_continuous_pixels(drafts: list[Draft], report: Report) -> None:
    """VOC numbers pixels from 1 and includes the last. Some tools write coordinates from 0."""
    corners = [draft.table[:, :4] for draft in drafts if len(draft.table)]
    if any((box < 1).any() or (box % 1).any() for box in corners):
        report.remarks.append(
            "Some coordinates are 0 or fractional, so all are read as they are, not from 1."
        )
        return
    for box in corners:
        box[:, :2] -= 1
