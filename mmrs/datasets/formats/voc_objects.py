"""One object of VOC XML, as LabelImg, CVAT, roLabelImg, SSDD, DIOR-R and others write it."""

import math
from xml.etree.ElementTree import Element

from mmrs.datasets.parsing.raw_labels import ClassIndex, refuse_turning, with_flags
from mmrs.datasets.parsing.shapes import Box, box_around, centred, polygon, rotated_corners
from mmrs.datasets.parsing.text import to_name, to_number, to_points
from mmrs.datasets.parsing.xml_files import child, numbers_in, text_of
from mmrs.datasets.problems import BadLabel

UPRIGHT = ("xmin", "ymin", "xmax", "ymax")
DIOR_CORNERS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
OUTLINE_TAGS = ("robndbox", "rotated_bndbox", "polygon", "points")
PLACING_TAGS = {"bndbox", "robndbox", "rotated_bndbox", "xmin", "xtl", "box_xmin", "mbox_cx"}


def parse_object(element: Element, label: int) -> tuple[Box, bool]:
    """The box, and whether it is a bndbox as written."""
    upright = child(element, "bndbox")
    own = {e.tag: e.text for e in (*element, *(() if upright is None else upright))}
    refuse_turning({**element.attrib, **({} if upright is None else upright.attrib), **own})
    # CVAT's, whose rotation is in degrees about the centre.
    attributes = {
        text_of(each, "name").lower(): text_of(each, "value")
        for each in element.findall("attributes/attribute")
    }
    degrees = to_number(attributes.get("rotation") or 0)
    outlines = (child(element, tag) for tag in OUTLINE_TAGS)
    outline = next((_outline(each) for each in outlines if each is not None and len(each)), [])
    if upright is None:
        if text_of(element, "coordinate") not in ("", "pixel"):
            raise BadLabel("An object's coordinates are not pixels", text_of(element, "coordinate"))
        if not outline:
            raise BadLabel("An object has no bndbox, robndbox, rotated_bndbox or polygon")
        box = box_around(outline, label)
    elif degrees:
        box = box_around(
            rotated_corners(numbers_in(upright, *UPRIGHT), math.radians(degrees)), label
        )
    else:
        x1, y1, x2, y2 = numbers_in(upright, *UPRIGHT)
        box = Box(x1, y1, x2, y2, label, outline=outline)
    return with_flags(box, own | attributes), upright is not None and not degrees


def _outline(element: Element) -> list[float]:
    tags = {each.tag for each in element}
    if DIOR_CORNERS[0] in tags:
        return numbers_in(element, *DIOR_CORNERS)
    if "point" in tags:  # FAIR1M's, which end where they began
        pairs = to_points([(each.text or "").split(",") for each in element.findall("point")])
        return pairs[:8] if len(pairs) == 10 and pairs[:2] == pairs[8:] else polygon(pairs)
    if "pt" in tags:
        return polygon([v for point in element.findall("pt") for v in numbers_in(point, "x", "y")])
    if "x1" in tags:
        count = sum(f"x{number}" in tags for number in range(1, len(tags) + 1))
        if element.tag != "polygon":
            count = 4
        points = numbers_in(element, *(f"{a}{n}" for n in range(1, count + 1) for a in "xy"))
        return polygon(points) if element.tag == "polygon" else points
    *box, radians = numbers_in(element, "cx", "cy", "w", "h", "angle")
    if abs(radians) > 2 * math.pi + 0.01:
        raise BadLabel("An angle is in degrees, where radians belong", f"{radians:g}")
    return rotated_corners(centred(*box), radians)


def parse_hrsc_object(element: Element, met: ClassIndex) -> Box:
    label = met[to_name(text_of(element, "class_id"))]
    outline: list[float] = []
    if text_of(element, "mbox_cx"):
        *box, radians = numbers_in(element, *(f"mbox_{k}" for k in ("cx", "cy", "w", "h", "ang")))
        outline = rotated_corners(centred(*box), radians)
    if outline and not text_of(element, "box_xmin"):
        found = box_around(outline, label)
    else:
        x1, y1, x2, y2 = numbers_in(element, *(f"box_{key}" for key in UPRIGHT))
        found = Box(x1, y1, x2, y2, label, outline=outline)
    return with_flags(found, {each.tag: each.text for each in element})
