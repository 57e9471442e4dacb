"""Files that list class names, a line each: classes.txt, obj.names and the like."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder, folded, outermost
from mmrs.datasets.parsing.raw_labels import TOO_MANY_CLASSES
from mmrs.datasets.parsing.text import objects_under, read_text, to_name
from mmrs.datasets.problems import BadLabel, Report, quoted

NAMES_STEM = re.compile(r"(.*[_.-])?(classes|(class|label|obj)[_.-]?names)|names|labels", re.I)
TITLE = re.compile(r".*:|.*\b(class(es)?|names?|labels?|categor(y|ies))\b.*|(\S+\s+){3,}\S+", re.I)
AMBIGUOUS_LINE = (
    "A line of the class names may be a class or not, which would shift the later ids; remove it, "
    "or list the names in a data.yaml"
)


def names_files(folder: Folder) -> list[Path]:
    """The outermost files of class names."""
    texts = [
        file
        for file in folder.files(".txt")
        if NAMES_STEM.fullmatch(file.stem) and folded(file.stem) not in folder.images_by_stem
    ]
    return outermost(folder.files(".names", ".labels") + texts)


def read_names(file: Path) -> list[str]:
    """A line's position is its id, so nothing is skipped that a tool might have counted."""
    text = read_text(file, limits.SETTINGS_BYTES)
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    kept = [(number, line) for number, line in lines if not re.fullmatch(r"#+(\s.*)?", line)]
    filled = [index for index, (_, line) in enumerate(kept) if line]
    steps = [later - earlier for earlier, later in pairwise(filled)]
    # A file may be double-spaced throughout.
    is_even = len(steps) > 1 and len(set(steps)) == 1
    for index, step in zip(filled, [*steps, 1], strict=False):
        number, line = kept[index]
        if line[0] == "#":
            raise BadLabel(AMBIGUOUS_LINE, quoted(line), f"line {number}")
        if step > 1 and not is_even:
            raise BadLabel(AMBIGUOUS_LINE, "it is blank", f"line {kept[index + 1][0]}")
    return checked_names([kept[index][1] for index in filled])


def check_no_title(names: Sequence[str], used: set[int], folder: Folder, report: Report) -> None:
    """A title above the names leaves the last of them without an id in use."""
    titled = [bool(TITLE.fullmatch(name.replace("_", " "))) for name in names]
    if len(names) > 1 and titled[0] and not any(titled[1:]) and len(names) - 1 not in used:
        report.problem(names_files(folder)[0], AMBIGUOUS_LINE, quoted(names[0]), "line 1")


def arcgis_names(files: list[Path], folder: Folder, report: Report) -> dict[str, str]:
    """The name of each class value, from the statistics that ArcGIS exports with its chips."""
    names: dict[str, str] = {}
    for file in files:
        with report.reading(file):
            for entry in objects_under(folder.take_json(file), "Classes"):
                if "ClassValue" in entry:
                    value, name = to_name(entry["ClassValue"]), to_name(entry.get("ClassName"))
                    if names.setdefault(value, name) != name:
                        cause = "Files of class names disagree; pass each export with --data"
                        raise BadLabel(cause, f"{quoted(name)} against {quoted(names[value])}")
    return names


def checked_names(values: Sequence[object]) -> list[str]:
    if len(values) > limits.CLASSES:
        raise BadLabel(TOO_MANY_CLASSES)
    names = [to_name(value) for value in values]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise BadLabel("Two classes have the same name", quoted(repeated[0]))
    return names


def folder_names(folder: Folder, report: Report) -> list[str]:
    """The class names that the folder states, if any. Its files of names must agree."""
    names: list[str] = []
    for file in names_files(folder):
        with report.reading(file):
            shorter, names = sorted([names, read_names(file)], key=len)
            if names[: len(shorter)] != shorter:
                cause = "Files of class names disagree; remove the wrong one"
                raise BadLabel(cause, f"{quoted(shorter)} against {quoted(names)}")
    return names
