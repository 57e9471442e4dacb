"""KML's placemarks. Of GDAL's two drivers, one loses attributes and one is not in every build."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import shapely

from mmrs.datasets import limits
from mmrs.datasets.parsing.text import to_numbers
from mmrs.datasets.parsing.xml_files import line_of, parse_xml
from mmrs.datasets.problems import BadLabel, quoted

Feature = tuple[Any, dict[str, Any]]
_SHAPES = {"point": shapely.Point, "linestring": shapely.LineString, "linearring": shapely.Polygon}
_NUMBERS = {"double": float, "float": float, "int": int}


def read_kml(file: Path, name: str, beside: set[str]) -> dict[str, list[Feature]]:
    """Return each folder's features, by its name. Links may lead only to the files `beside`."""
    root = parse_xml(file, limits.DATASET_LABEL_BYTES)
    for link in root.iter("networklink"):
        if (target := (link.findtext(".//href") or "").strip()).rpartition("/")[2] not in beside:
            cause = "A KML file links to other data, which is never fetched; save its contents"
            raise BadLabel(cause, quoted(target.partition("?")[0].rpartition("/")[2]))
    kinds = {
        each.get("name"): _NUMBERS.get(each.get("type", "")) for each in root.iter("simplefield")
    }
    layers, pending = defaultdict(list), [(root, name)]
    while pending:
        parent, name = pending.pop()
        name = re.sub(r"(?i)\.km[lz]$", "", (parent.findtext("name") or "").strip()) or name
        pending += [(each, name) for each in parent[::-1] if each.tag in ("document", "folder")]
        for mark in parent.findall("placemark"):
            try:
                parts = list(_shapes(mark))
                shape = shapely.GeometryCollection(parts) if len(parts) != 1 else parts[0]
                layers[name].append((shape, _fields(mark, kinds)))
            except (ValueError, shapely.GEOSException) as error:
                place = f"line {line_of(mark)}"
                raise BadLabel("A placemark is not valid KML", str(error)[:200], place) from None
    return layers


def _shapes(mark: Element) -> Iterator[Any]:
    holes = {ring for each in mark.iter("innerboundaryis") for ring in each}
    for element in mark.iter():
        if element.tag == "polygon":
            rings = sorted(element.iter("linearring"), key=lambda ring: ring in holes)
            outer, *inner = map(_points, rings)
            holes.update(rings)
            yield shapely.Polygon(outer, inner)
        elif element.tag in _SHAPES and element not in holes:
            yield _SHAPES[element.tag](_points(element))


def _points(element: Element) -> list[list[float]]:
    tuples = re.sub(r"\s*,\s*", ",", element.findtext("coordinates") or "").split()
    points = [to_numbers(each.split(",")) for each in tuples]
    if not all(len(p) in (2, 3) and abs(p[0]) <= 360 and abs(p[1]) <= 90 for p in points):
        raise ValueError("its coordinates are not longitudes and latitudes")
    return [point[:2] for point in points]


def _fields(mark: Element, kinds: dict[Any, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": name} if (name := mark.findtext("name")) else {}
    for each in mark.iter():
        if each.tag in ("data", "simpledata") and (key := each.get("name")):
            text = each.findtext("value") if each.tag == "data" else each.text
            fields[key] = kind(text) if text and (kind := kinds.get(key)) else text
    return fields
