"""KML's placemarks. Of GDAL's two drivers, one loses attributes and one is not in every build."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import shapely

from mmrs.datasets import limits
from mmrs.datasets.parsing.text import to_numbers
from mmrs.datasets.parsing.xml_files import line_of, parse_xml
from mmrs.datasets.problems import BadLabel, quoted

Feature = tuple[Any, dict[str, Any]]
Point = tuple[float, float]
# What Google Earth and My Maps call anything that its author has not named, in several languages.
_DEFAULT_NAME = re.compile(
    r"(untitled|unbenannte?[srn]?|naamlo\w+)( \w+)?( \d+)?|(polygon|point|line|layer) \d+"
    r"|(\w+ )+(sans titre|sin título|sem título|senza titolo|ohne titel|без названия"
    r"|bez tytułu|bez nazwy)"
    r"|(未命名|無題|제목 ?없는).*|(my|temporary) places",
    re.I,
)
_TABLE_ROW = re.compile(r"<td[^<>]*>([^<>]+)</td>\s*<td[^<>]*>([^<>]*)</td>", re.I)
_DECIMAL = re.compile(r"-?\d+\.\d+")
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
        name = re.sub(r"(?i)\.km[lz]$", "", _given_name(parent)) or name
        pending += [(each, name) for each in parent[::-1] if each.tag in ("document", "folder")]
        for mark in parent.findall("placemark"):
            try:
                parts = list(_shapes(mark))
                # Exporters add a point to a polygon, at which to draw its name.
                parts = [part for part in parts if part.geom_type != "Point"] or parts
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
            holes.update(rings)
            yield _polygon(*map(_points, rings))
        elif element.tag == "linearring" and element not in holes:
            yield _polygon(_points(element))
        elif element.tag in ("point", "linestring") and (points := _points(element)):
            if element.tag == "point":
                yield shapely.Point(points)
            else:
                yield shapely.LineString(points) if points[1:] else _polygon(points)


def _polygon(outer: Sequence[Point] = (), *inner: Sequence[Point]) -> Any:
    """A stray click leaves a ring of one or two points. It is given no area, and dropped later."""
    if len(set(outer)) < 3:
        return shapely.Polygon(list(outer[:1]) * 4)
    return shapely.Polygon(outer, [ring for ring in inner if len(set(ring)) >= 3])


def _given_name(element: Element) -> str:
    name = (element.findtext("name") or "").strip()
    return "" if _DEFAULT_NAME.fullmatch(name) else name


def _points(element: Element) -> list[Point]:
    tuples = re.sub(r"\s*,\s*", ",", element.findtext("coordinates") or "").split()
    points = [to_numbers(each.split(",")) for each in tuples]
    if not all(len(p) in (2, 3) and abs(p[0]) <= 360 and abs(p[1]) <= 90 for p in points):
        raise ValueError("its coordinates are not longitudes and latitudes")
    return [(point[0], point[1]) for point in points]


def _fields(mark: Element, kinds: dict[Any, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": name} if (name := _given_name(mark)) else {}
    # ArcGIS keeps a feature's attributes only as a table in its description.
    for key, value in _TABLE_ROW.findall(mark.findtext("description") or ""):
        cell = html.unescape(value).strip()
        fields[html.unescape(key).strip()] = float(cell) if _DECIMAL.fullmatch(cell) else cell
    for each in mark.iter():
        if each.tag in ("data", "simpledata") and (key := each.get("name")):
            text = each.findtext("value") if each.tag == "data" else each.text
            fields[key] = kind(text) if text and (kind := kinds.get(key)) else text
    return fields
