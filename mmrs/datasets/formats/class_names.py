"""Files that list class names, a line each: classes.txt, obj.names and the like."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder, folded, outermost
from mmrs.datasets.formats.drafts import TOO_MANY_CLASSES
from mmrs.datasets.formats.text import read_text, to_name
from mmrs.datasets.problems import BadLabel, Report, quoted

NAMES_STEM = re.compile(r"(.*[_.-])?(classes|(class|label|obj)[_.-]?names)|names|labels", re.I)


def names_files(folder: Folder) -> list[Path]:
    """The outermost files of class names."""
    texts = [
        file
        for file in folder.files(".txt")
        if NAMES_STEM.fullmatch(file.stem) and folded(file.stem) not in folder.images_by_stem
    ]
    return outermost(folder.files(".names", ".labels") + texts)


def read_names(file: Path) -> list[str]:
    lines = read_text(file, limits.SETTINGS_BYTES).split("\n")
    return checked_names([line for line in lines if line.strip()])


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
