"""The styles that QGIS finds in a GeoPackage. Its own default is an opaque fill."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from mmrs.plots.colours import class_colour

_WHITE = (255, 255, 255)
_TABLE = """CREATE TABLE layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30), update_time DATETIME)"""
ADD_STYLE = """INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name,
    f_geometry_column, styleName, styleQML, useAsDefault)
    VALUES ('', '', ?, 'geom', 'mmrs', ?, 1)"""


def class_style(classes: Sequence[str], as_dots: bool = False) -> str:
    """Outlines or dots in the preview's colours, and in white for a class that a user adds."""
    root, renderer = _document(type="categorizedSymbol", attr="class")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    # QGIS gives every other value to the category that has none.
    for index, name in enumerate([*classes, ""]):
        text = "".join(c for c in name if c >= " " or c in "\t\n\r")  # XML cannot hold the rest
        SubElement(
            categories,
            "category",
            value=text,
            label=text or "other",
            symbol=str(index),
            render="true",
        )
        _add_outline(symbols, index, class_colour(index) if name else _WHITE, "solid", as_dots)
    return tostring(root, "unicode")


def outline_style() -> str:
    root, renderer = _document(type="singleSymbol")
    _add_outline(SubElement(renderer, "symbols"), 0, _WHITE, "dash")
    return tostring(root, "unicode")


def add_styles(path: Path, styles: Mapping[str, str]) -> None:
    """Make each the default of the layer that it is listed under."""
    with closing(sqlite3.connect(path)) as file, file:
        file.execute("PRAGMA synchronous=OFF")  # the finished file is synced
        file.execute(_TABLE)
        file.execute(
            "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id) "
            "VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
        )
        file.executemany(ADD_STYLE, styles.items())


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
