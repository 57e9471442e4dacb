"""The styles that QGIS finds in a GeoPackage. Its own default is an opaque fill."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from mmrs.layer.peeking import quoted_name
from mmrs.layer.schema import CHECKED, NUMBER, SCREEN

Colour = Sequence[int]  # red, green and blue, and perhaps opacity
_WHITE, _BLACK, _GREY = (255, 255, 255), (0, 0, 0), (130, 130, 130)
_YELLOW, _BLUE, _GREEN = (240, 228, 66), (86, 180, 233), (0, 200, 120)
# From few objects to many. They differ in lightness, and so also in grey and to any eye.
_COUNT_COLOURS = ((255, 237, 130), (254, 186, 60), (244, 124, 32), (200, 48, 28), (110, 0, 38))
_COLOUR_QUANTILES = (0.3, 0.6, 0.8, 0.93, 1)
_FILL_OPACITY = 190


def class_style(colours: Mapping[str, Colour], as_dots: bool = False) -> str:
    """Outlines or dots in each class's colour, and in white for a class that a user adds.

    An object that is drawn gets the only class. With several, its form asks for one.
    """
    root, renderer = _document(type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    # QGIS gives every other value to the category that has none.
    for index, (name, colour) in enumerate([*colours.items(), ("", _WHITE)]):
        text = _xml_text(name)
        SubElement(
            categories,
            "category",
            value=text,
            label=text or "other",
            symbol=str(index),
            render="true",
        )
        _add_symbol(symbols, index, colour, is_dot=as_dots)
    if len(colours) == 1:
        (name,) = map(_xml_text, colours)
        literal = "'{}'".format(name.replace("\\", "\\\\").replace("'", "''"))
        SubElement(SubElement(root, "defaults"), "default", field="class", expression=literal)
    field = SubElement(SubElement(root, "fieldConfiguration"), "field", name="class")
    config = SubElement(SubElement(field, "editWidget", type="UniqueValues"), "config")
    options = SubElement(config, "Option", type="Map")
    SubElement(options, "Option", type="bool", name="Editable", value="true")
    not_null = {"field": "class", "constraints": "1", "notnull_strength": "1"}
    SubElement(SubElement(root, "constraints"), "constraint", not_null)
    SubElement(SubElement(root, "reuseLastValue"), "field", name="class", reuseLastValue="1")
    return tostring(root, "unicode")


def outline_style() -> str:
    return _ticked_style(_WHITE)


def plot_style() -> str:
    return _ticked_style(_YELLOW, f"concat({NUMBER}, if({CHECKED}, ' ✓', ''))")


def screened_style() -> str:
    return _ticked_style(_BLUE, f"if({CHECKED}, '', 'screen ' || {SCREEN})")


def count_style(field: str, breaks: Sequence[int], lacking: str) -> str:
    """Fills that darken with a field's count. `lacking` says what an empty field means."""
    name = quoted_name(_xml_text(field))
    root, renderer = _document(type="RuleRenderer")
    rules, symbols = SubElement(renderer, "rules", key="all"), SubElement(renderer, "symbols")
    _add_rule(rules, 0, f"{name} IS NULL", lacking)
    _add_symbol(symbols, 0, _GREY, fill=_GREY, pattern="b_diagonal", width=0.1)
    _add_rule(rules, 1, f"{name} = 0", f"{_xml_text(field)}: 0")
    _add_symbol(symbols, 1, _GREY, width=0.1)
    for index, (low, high, label, colour) in enumerate(count_classes(breaks), 2):
        condition = f"{name} > {low} AND {name} <= {high}"
        _add_rule(rules, index, condition, f"{_xml_text(field)}: {label}")
        _add_symbol(symbols, index, _GREY, fill=(*colour, _FILL_OPACITY), width=0.1)
    return tostring(root, "unicode")


def count_breaks(counts: Any) -> list[int]:
    """The highest count of each colour. Counts are skewed, so higher colours have fewer places."""
    counts = np.asarray(counts)
    if not (counts > 0).any():
        return []
    steps = np.quantile(counts[counts > 0], _COLOUR_QUANTILES, method="lower")
    return sorted(set(map(int, steps)))


def count_classes(breaks: Sequence[int]) -> Iterator[tuple[int, int, str, Colour]]:
    """For each colour: the count that it is above, its highest, its label and the colour."""
    last, gaps = len(_COUNT_COLOURS) - 1, max(len(breaks) - 1, 1)
    for index, (low, high) in enumerate(pairwise([0, *breaks])):
        label = f"{high:,}" if high == low + 1 else f"{low + 1:,} to {high:,}"
        yield low, high, label, _COUNT_COLOURS[last - (len(breaks) - 1 - index) * last // gaps]


def _ticked_style(colour: Colour, label: str | None = None) -> str:
    """Dashed until a polygon is ticked, and then green. `label` is a QGIS expression."""
    root, renderer = _document(type="RuleRenderer")
    rules, symbols = SubElement(renderer, "rules", key="all"), SubElement(renderer, "symbols")
    _add_rule(rules, 0, CHECKED, "checked")
    _add_symbol(symbols, 0, _GREEN, fill=(*_GREEN, 50), width=0.3)
    _add_rule(rules, 1, "ELSE", "to check")
    _add_symbol(symbols, 1, colour, line="dash", width=0.7)
    if label:
        root.set("labelsEnabled", "1")
        settings = SubElement(SubElement(root, "labeling", type="simple"), "settings")
        text = {"fieldName": label, "isExpression": "1"}
        text |= {"fontSize": "11", "fontWeight": "75", "textColor": _rgba(_WHITE)}
        halo = {"bufferDraw": "1", "bufferSize": "0.9", "bufferColor": _rgba(_BLACK)}
        SubElement(SubElement(settings, "text-style", text), "text-buffer", halo)
        # In its top left corner, where it hides least.
        corner = "make_point(x_min($geometry), y_max($geometry))"
        place = {"placement": "1", "quadOffset": "8", "geometryGenerator": corner}
        place |= {"geometryGeneratorEnabled": "1", "geometryGeneratorType": "PointGeometry"}
        SubElement(settings, "placement", place)
        SubElement(settings, "rendering", drawLabels="1", displayAll="1", obstacle="0")
    return tostring(root, "unicode")


def _document(**renderer: str) -> tuple[Element, Element]:
    root = Element("qgis", version="3.22.0", styleCategories="Symbology|Labeling|Fields|Forms")
    return root, SubElement(root, "renderer-v2", renderer)


def _add_rule(rules: Element, index: int, condition: str, label: str) -> None:
    SubElement(rules, "rule", key=str(index), symbol=str(index), filter=condition, label=label)


def _add_symbol(
    symbols: Element,
    index: int,
    outline: Colour,
    line: str = "solid",
    width: float = 0.5,
    fill: Colour | None = None,
    pattern: str = "solid",
    is_dot: bool = False,
) -> None:
    kind = "marker" if is_dot else "fill"
    symbol = SubElement(symbols, "symbol", type=kind, name=str(index), alpha="1")
    layer = SubElement(symbol, "layer", {"class": f"Simple{kind.title()}", "enabled": "1"})
    options = SubElement(layer, "Option", type="Map")
    values = {"style": pattern if fill else "no", "color": _rgba(fill or outline)}
    values |= {"outline_color": _rgba(outline), "outline_style": line, "joinstyle": "miter"}
    values |= {"outline_width": str(width), "outline_width_unit": "MM"}
    for name, value in values.items():
        SubElement(options, "Option", type="QString", name=name, value=value)


def _rgba(colour: Colour) -> str:
    return ",".join(map(str, [*colour, 255][:4]))


def _xml_text(text: str) -> str:
    return "".join(c for c in text if c >= " " or c in "\t\n\r")  # XML cannot hold the rest
