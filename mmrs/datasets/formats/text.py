"""Lines, numbers and names in label files."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any

from mmrs.datasets import limits
from mmrs.datasets.problems import BadLabel, quoted, refusing

DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
# Far past any image, and small enough that sums and products of coordinates stay finite.
LARGEST_NUMBER = 1e15


def check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise BadLabel("A file is past the size limit", f"{size:,} bytes; the limit is {limit:,}")


def read_text(path: Path, limit: int = limits.IMAGE_LABEL_BYTES) -> str:
    check_size(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadLabel("A file is not UTF-8 text; save it as UTF-8", place=f"line {line}") from None


def read_lines(path: Path, limit: int = limits.IMAGE_LABEL_BYTES) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments, stripped."""
    text = read_text(path, limit)
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return [(number, line) for number, line in lines if line and line[0] != "#"]


def read_json(path: Path, limit: int = limits.DATASET_LABEL_BYTES) -> Any:
    check_size(path, limit)
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise BadLabel("A file is not valid JSON", error.msg, f"line {error.lineno}") from None
    except (ValueError, RecursionError) as error:
        raise BadLabel("A file is not valid JSON in UTF-8", str(error)[:100]) from None


def opening(path: Path, size: int = 4096) -> str:
    """The start of a file, for telling its format. Damage is left for its reader to report."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(size).replace("\0", "")
    except OSError:
        return ""


def to_number(value: object) -> float:
    try:
        if isinstance(value, bool) or not isinstance(value, float | int | str | Real):
            raise ValueError
        number = float(value)
    except (ValueError, OverflowError):
        if isinstance(value, str) and DECIMAL_COMMA.fullmatch(value.strip()):
            cause = "Decimal commas; write numbers with a point"
            raise BadLabel(cause, quoted(value)) from None
        number = math.nan
    if not abs(number) < LARGEST_NUMBER:
        raise BadLabel("A value is not a usable number", quoted(value))
    return number


def to_numbers(fields: Iterable) -> list[float]:
    return [to_number(field) for field in fields]


def to_name(value: object) -> str:
    """A class name, spelled the same whichever system or tool wrote it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    name = " ".join(str(value).split()) if isinstance(value, str | int | float) else ""
    if not name or name != name.encode(errors="replace").decode():
        raise BadLabel("A class has no usable name", quoted(value))
    if any(unicodedata.category(character) == "Cc" for character in name):
        raise BadLabel("A class name holds control characters", quoted(value))
    return unicodedata.normalize("NFC", name)


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts 'tile2' before 'tile10'."""
    pieces = re.split(r"([0-9]+)", text)
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p) for i, p in enumerate(pieces)]


def load_json(path: Path) -> Any:
    """A file of labels or results that is read by itself, with no report."""
    with refusing(path):
        return read_json(path, limits.RESULTS_BYTES)
