"""Lines, numbers and names in label files."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from typing import Any

import yaml

from mmrs.datasets import limits
from mmrs.datasets.problems import BadLabel, quoted, refusing

DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
# Far past any image, and small enough that sums and products of coordinates stay finite.
LARGEST_NUMBER = 1e15
REPEATED_KEY = "A key is given twice"


def check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise BadLabel("A file is past the size limit", f"{size:,} bytes; the limit is {limit:,}")


def read_bytes(path: Path, limit: int) -> bytes:
    check_size(path, limit)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def decoded(content: bytes, declared: str | None = None) -> str:
    """Text in the declared encoding, or else in the Unicode one that its first bytes show."""
    try:
        return content.decode(declared or json.detect_encoding(content))
    except (UnicodeError, LookupError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        expected = f"in its declared encoding, {declared[:40]}" if declared else "UTF-8 text"
        cause = f"A file is not {expected}; save it as UTF-8"
        raise BadLabel(cause, place=f"line {line}") from None


def read_text(path: Path, limit: int = limits.IMAGE_LABEL_BYTES) -> str:
    return _with_newlines(decoded(read_bytes(path, limit)))


class TextLoader(yaml.BaseLoader):
    """Every value stays text: a class called 'no' keeps its name, and 60.680 its last digit."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise BadLabel(REPEATED_KEY, quoted(key.value), f"line {key.start_mark.line + 1}")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path, limit: int = limits.IMAGE_LABEL_BYTES) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor comments, stripped."""
    text = read_text(path, limit)
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return [(number, line) for number, line in lines if line and not is_comment(line)]


def is_comment(line: str) -> bool:
    return line[0] == "#" and not SPREADSHEET_ERROR.match(line)


def read_json(path: Path, limit: int = limits.DATASET_LABEL_BYTES) -> Any:
    try:
        return json.loads(decoded(read_bytes(path, limit)), object_pairs_hook=_each_key_once)
    except json.JSONDecodeError as error:
        raise BadLabel("A file is not valid JSON", error.msg, f"line {error.lineno}") from None
    except (ValueError, RecursionError) as error:
        raise BadLabel("A file is not valid JSON", str(error)[:100]) from None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1 and any(k == key and value != content[key] for k, value in pairs):
                raise BadLabel(REPEATED_KEY, f"{quoted(key)} in {quoted(content)}")
    return content


def objects_under(content: Any, key: str) -> list[dict[str, Any]]:
    entries = content.get(key) if isinstance(content, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise BadLabel(f"There is no list of JSON objects under {key!r}")
    return entries


def opening(path: Path, size: int = 4096) -> str:
    """The start of a file, for telling its format. Damage is left for its reader to report."""
    try:
        with path.open("rb") as file:
            content = file.read(size)
    except OSError:
        return ""
    return _with_newlines(content.decode(json.detect_encoding(content), "replace"))


def to_number(value: object) -> float:
    try:
        if isinstance(value, bool) or not isinstance(value, (float, int, str, Real)):
            raise ValueError
        number = float(value)
    except (ValueError, OverflowError):
        number = math.nan
        if isinstance(value, str) and DECIMAL_COMMA.fullmatch(value.strip()):
            if THOUSANDS.fullmatch(value.strip()):
                cause = "A comma may mark decimals or thousands; write numbers with a point only"
                raise BadLabel(cause, quoted(value)) from None
            number = float(value.replace(",", "."))
    if not abs(number) < LARGEST_NUMBER:
        raise BadLabel("A value is not a usable number", quoted(value))
    return number


def to_numbers(fields: Iterable) -> list[float]:
    values = list(fields)
    # Nearly every line is sound, and this is several times as fast as one value at a time.
    try:
        numbers = list(map(float, values))
        if sum(map(abs, numbers)) < LARGEST_NUMBER and bool not in map(type, values):
            return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    return [to_number(value) for value in values]


def to_points(value: object) -> list[float]:
    """[[x1, y1], [x2, y2], ...] as x1, y1, x2, y2, ..."""
    if not isinstance(value, list) or not all(isinstance(p, list) and len(p) == 2 for p in value):
        raise BadLabel("A shape's points are not pairs of x and y", quoted(value))
    return to_numbers(number for point in value for number in point)


def to_flag(value: object) -> bool:
    if not value:
        return False
    word = value.strip().lower() if isinstance(value, str) else value
    if not word or word in ("false", "no", "unspecified"):
        return False
    return word in (True, "true", "yes") or to_number(value) > 0


def field_key(name: str) -> str:
    """The same for 'Class name', 'class_name' and 'ClassName'."""
    return re.sub(r"[-_\s]", "", name.lower())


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
