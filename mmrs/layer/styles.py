"""The styles that QGIS finds in a GeoPackage. Its own default is an opaque fill."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

Colour = Sequence[int]  # red, green and blue
_WHITE = (255, 255, 255)


def class_style(colours: Mapping[str, Colour], as_dots: bool = False) -> str:
    """Outlines or dots in each class's colour, and in white for a class that a user adds."""
    root, renderer = _document(type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    # QGIS gives every other value to the category that has none.
    for index, (name, colour) in enumerate([*colours.items(), ("", _WHITE)]):
        text = "".join(c for c in name if c >= " " or c in "\t\n\r")  # XML cannot hold the rest
        SubElement(
            categories,
            "category",
            value=text,
            label=text or "other",
            symbol=str(index),
            render="true",
        )
        _add_outline(symbols, index, colour, "solid", as_dots)
    return tostring(root, "unicode")


def outline_style() -> str:
    root, renderer = _document(type="singleSymbol")
    _add_outline(SubElement(renderer, "symbols"), 0, _WHITE, "dash")
    return tostring(root, "unicode")


def _document(**renderer: str) -> tuple[Element, Element]:
    root = Element("qgis", version="3.22.0", styleCategories="Symbology")
    return root, SubElement(root, "renderer-v2", renderer)


def _add_outline(
    symbols: Element, index: int, colour: Sequence[int], line: str, is_dot: bool = False
) -> None:
    kind = "marker" if is_dot else "fill"
    symbol = SubElement(symbols, "symbol", type=kind, name=str(index), alpha="1")
    layer = SubElement(symbol, "layer", {"class": f"Simple{kind.title()}", "enabled": "1"})
    options = SubElement(layer, "Option", type="Map")
    rgba = ",".join(map(str, [*colour, 255]))
    values = {"style": "no", "color": rgba, "outline_color": rgba, "outline_style": line}
    values |= {"outline_width": "0.5", "outline_width_unit": "MM", "joinstyle": "miter"}
    for name, value in values.items():
        SubElement(options, "Option", type="QString", name=name, value=value)
