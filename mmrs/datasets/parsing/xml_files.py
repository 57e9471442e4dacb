"""XML in its declared encoding, as elements that know their lines. Entities are refused."""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from mmrs.datasets import limits
from mmrs.datasets.parsing.text import decoded, read_bytes, to_number
from mmrs.datasets.problems import BadLabel

DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
# No attribute in a file can have this name.
LINE = "line number"


class _RootReached(Exception):
    """Its argument is the root's tag."""


def parse_xml(
    file: Path, limit: int = limits.IMAGE_LABEL_BYTES, stop_at_root: bool = False
) -> Element:
    """The root. Tags are in lower case, without namespaces. An empty file is an empty element."""

    class Builder(TreeBuilder):
        def start(self, tag: str, attributes: dict[str, str], /) -> Element:
            if stop_at_root:
                raise _RootReached(_plain(tag))
            return super().start(_plain(tag), {**attributes, LINE: str(expat.CurrentLineNumber)})

        def end(self, tag: str, /) -> Element:
            return super().end(_plain(tag))

    content = read_bytes(file, limit)
    declared = DECLARED_ENCODING.match(content)
    text = decoded(content, declared[1].decode() if declared else None)
    if not text.strip():
        return Element("")
    if "xsi:" in text and "xmlns:xsi" not in text:  # as ArcGIS writes KML
        text = text.replace("xsi:schemaLocation", "schemaLocation")
    parser = DefusedXMLParser(target=Builder())
    expat = parser.parser
    try:
        parser.feed(text.lstrip() if declared else text)
        return parser.close()
    except _RootReached as root:
        return Element(root.args[0])
    except DefusedXmlException:
        raise BadLabel("An XML file declares entities, which are never expanded") from None
    except (ParseError, ValueError) as error:
        detail = str(error).partition(": line")[0][:100]
        raise BadLabel("A file is not valid XML", detail, f"line {expat.ErrorLineNumber}") from None


def _plain(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def root_tag(file: Path) -> str:
    """Empty for a file that is damaged before its root, which its reader then reports."""
    with suppress(BadLabel, OSError):
        return parse_xml(file, limits.DATASET_LABEL_BYTES, stop_at_root=True).tag
    return ""


def line_of(element: Element) -> int:
    return int(element.attrib[LINE])


def child(parent: Element, tag: str) -> Element | None:
    """The one child with this tag, if any."""
    found = parent.findall(tag)
    if len(found) > 1:
        detail = f"<{tag}> in <{parent.tag}>"
        raise BadLabel("An element is given twice", detail, f"line {line_of(found[1])}")
    return found[0] if found else None


def text_of(parent: Element, tag: str) -> str:
    element = child(parent, tag)
    return "" if element is None else (element.text or "").strip()


def numbers_in(parent: Element, *tags: str) -> list[float]:
    values = [text_of(parent, tag) for tag in tags]
    if not all(values):
        raise BadLabel(f"An object has no {parent.tag} with {', '.join(tags)}")
    return [to_number(value) for value in values]
