"""CSV with a row per object: its image, its class, and corner columns or a geometry column."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.named_images import ImageEntry, read_named
from mmrs.datasets.parsing.raw_labels import (
    CLASS_FIELDS,
    CLASS_ID_FIELDS,
    NO_FIELD,
    NOT_A_BOX,
    UNCLEAR_FIELD,
    UNNAMED_CLASS,
    ClassIndex,
    Labels,
    refuse_turning,
    with_flags,
)
from mmrs.datasets.parsing.shapes import Box, box_around, polygon
from mmrs.datasets.parsing.text import field_key, opening, read_text, to_name, to_numbers
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.imagery import IMAGE_SUFFIXES

Row = dict[str, str]

SUFFIXES = (".csv", ".tsv")
IMAGE_COLUMNS = (
    "imagepath",
    "filepath",
    "filename",
    "imagename",
    "image",
    "path",
    "file",
    "imageid",
)
BOX_COLUMNS = (
    ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
    *(("geometry",), ("wkt",), ("polygon",), ("polygonwktpix",), ("bounds",)),
    ("x", "y"),  # of a point
)
# keras-retinanet's, which have no header.
BARE_COLUMNS = ["imagepath", "xmin", "ymin", "xmax", "ymax", "class"]
UNTELLING_COLUMNS = {
    "",
    "id",
    "fid",
    "index",
    "width",
    "height",
    "area",
    "score",
    "split",
    "subset",
    "ignore",
}
ROWS_ABOVE_HEADER = 20
POLYGON_WKT = re.compile(r"((multi)?polygon|point)(?=\s*\()", re.I)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadLabel("A file is not valid CSV", str(error), f"line {reader.line_num}") from None


def _box_columns(columns: Row | list[str]) -> tuple[str, ...]:
    """With a size, x and y may be a box's corner or its centre."""
    is_sized = "w" in columns or "width" in columns
    found = (keys for keys in BOX_COLUMNS[: -1 if is_sized else None] if set(keys) <= set(columns))
    return next(found, ())


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line, and the columns."""
    for delimiter in ",;\t|":
        for index, (line, cells) in enumerate(islice(_rows(text, delimiter), ROWS_ABOVE_HEADER)):
            columns = [field_key(cell) for cell in cells]
            if _box_columns(columns) and set(IMAGE_COLUMNS) & set(columns):
                return delimiter, line, columns
            if not index and len(cells) == 6 and cells[0].lower().endswith(IMAGE_SUFFIXES):
                return delimiter, 0, BARE_COLUMNS
    raise BadLabel(
        "A CSV file has no header with an image column (image_path, filename or image_id), and "
        "xmin, ymin, xmax and ymax or a geometry column"
    )


def holds_labels(file: Path) -> bool:
    try:
        return bool(_find_header(opening(file, 2**16)))
    except BadLabel:
        return False


def read(folder: Folder, report: Report, files: list[Path], class_field: str | None) -> Labels:
    met = ClassIndex()
    entries = partial(_entries, class_field=class_field, report=report)
    raw_labels = read_named(
        files, entries, partial(_parse_row, met=met), folder, report, joined=True
    )
    return Labels.in_name_order("csv", raw_labels, met)


def _entries(file: Path, class_field: str | None, report: Report) -> Iterator[ImageEntry]:
    text = read_text(file, limits.DATASET_LABEL_BYTES)
    delimiter, header_line, columns = _find_header(text)
    if repeated := [key for key in columns if key and columns.count(key) > 1]:
        raise BadLabel("A column is given twice", quoted(repeated[0]), f"line {header_line}")
    image_column = next(key for key in IMAGE_COLUMNS if key in columns)
    class_column = _class_column(columns, class_field)
    images: dict[tuple[str, str], list[tuple[int, Row]]] = defaultdict(list)
    for line, cells in _rows(text, delimiter):
        if line <= header_line or [field_key(cell) for cell in cells[:2]] == columns[:2]:
            continue
        if any(cells[len(columns) :]) or any(columns[len(cells) :]):
            detail = f"{len(cells)} values under {len(columns)} columns"
            report.problem(file, "A row does not fit the header", detail, f"line {line}")
            continue
        row = dict(zip(columns, cells, strict=False))
        has_box = any(row[key] for key in _box_columns(columns))
        row["class"] = row[class_column] if class_column else UNNAMED_CLASS * has_box
        images[row[image_column], row.get("split") or row.get("subset", "")].append((line, row))
    for (name, split), rows in images.items():
        yield ImageEntry(name, f"line {rows[0][0]}", rows, _image_size(rows), split)


def _image_size(rows: list[tuple[int, Row]]) -> tuple[str | None, str | None]:
    """`width` and `height` are the image's in TensorFlow's tables, and the box's in others."""
    row = rows[0][1]
    keys = _box_columns(row)
    if len(keys) != 4:
        return None, None
    try:
        x1, _, x2, _ = to_numbers(row[key] for key in keys)
        is_own = abs(to_numbers([row["width"]])[0] - (x2 - x1)) <= 1
    except (BadLabel, KeyError, ValueError):
        return None, None
    return (None, None) if is_own else (row["width"], row.get("height"))


def _class_column(columns: list[str], chosen: str | None) -> str | None:
    if chosen and field_key(chosen) in columns:
        return field_key(chosen)
    if chosen == NO_FIELD:
        return None
    if chosen:
        raise BadLabel("The class field does not exist", f"{chosen!r} is not in {quoted(columns)}")
    if found := [key for key in (*CLASS_FIELDS, *CLASS_ID_FIELDS) if key in columns]:
        return found[0]
    known = {*IMAGE_COLUMNS, *UNTELLING_COLUMNS, *(key for keys in BOX_COLUMNS for key in keys)}
    if others := [key for key in columns if key not in known]:
        raise BadLabel(UNCLEAR_FIELD, f"it may be one of {quoted(others)}")
    return None


def _parse_row(row: Row, met: ClassIndex) -> Box | None:
    cells = [row[key] for key in _box_columns(row)]
    if not any(cells) and not row["class"]:
        return None
    label = met[to_name(row["class"])]
    values = _geometry(cells[0]) if len(cells) == 1 else to_numbers(cells)
    if len(values) == 4:
        refuse_turning(row)
        return with_flags(Box(values[0], values[1], values[2], values[3], label), row)
    return with_flags(
        box_around(values if len(cells) == 8 or len(values) == 2 else polygon(values), label), row
    )


def _geometry(text: str) -> list[float]:
    """A WKT polygon or point, a list of points, or x1, y1, x2, y2."""
    if not (match := POLYGON_WKT.match(text)) and text[:1].isalpha():
        raise BadLabel(NOT_A_BOX, quoted(text))
    inner = text[match.end() :] if match else text
    points = [re.findall(r"[^\s()\[\]]+", point) for point in inner.split(",")]
    if match and any(len(point) != 2 for point in points):
        raise BadLabel("A polygon is not three or more pairs of x and y", quoted(text))
    return to_numbers(value for point in points for value in point)
