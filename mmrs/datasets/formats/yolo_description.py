"""Ultralytics' data.yaml and Darknet's obj.data: class names, and where each split lies."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import SPLIT_WORDS, folded, split_in_folder, written_parts
from mmrs.datasets.formats.class_names import checked_names, read_names
from mmrs.datasets.parsing.text import (
    REPEATED_KEY,
    TextLoader,
    read_lines,
    read_text,
    to_number,
    to_numbers,
)
from mmrs.datasets.problems import BadLabel, Report, quoted

SUFFIXES = (".yaml", ".yml", ".data")
NOTHING = ("", "null", "~", "None")


@dataclass
class Description:
    file: Path
    names: list[str]
    class_count: int | None
    keypoints: int  # values that follow each box
    # Folders of images and lists of images, each with its split.
    sources: list[tuple[Path, str]]


def describes_data(file: Path) -> bool | None:
    """None for a file that cannot be parsed."""
    try:
        settings = _read_settings(file)
    except (BadLabel, OSError):
        return None
    return "names" in settings or (isinstance(train := settings.get("train"), str) and bool(train))


def _read_settings(file: Path) -> dict[str, object]:
    return _read_darknet(file) if file.suffix.lower() == ".data" else _read_yaml(file)


def read_description(file: Path, report: Report, with_splits: bool = True) -> Description:
    settings = _read_settings(file)
    base = settings.get("path")
    base = base if isinstance(base, str) and base not in NOTHING else ""
    names = _read_names(settings.get("names"), file)
    stated = settings.get("nc", settings.get("classes"))
    count = to_number(stated) if isinstance(stated, str) and stated not in NOTHING else len(names)
    if names and count != len(names):
        detail = f"{count:g} against {len(names)}"
        raise BadLabel("The number of classes is not the number of names", detail)
    if not 0 <= count <= limits.CLASSES:
        raise BadLabel(f"The number of classes is not from 1 to {limits.CLASSES:,}", f"{count:g}")

    sources = []
    for key, value in settings.items():
        if (split := SPLIT_WORDS.get(key.lower())) is None or not with_splits:
            continue
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise BadLabel(
                    "A split is not a path or a list of paths", f"{key}: {quoted(value)}"
                )
            if entry in NOTHING:
                continue
            if found := locate(entry, base, file.parent):
                sources.append((found, split))
            elif split == "test" or (split == "val" and "roboflow" in settings):
                # Roboflow names all three splits, whichever it exported.
                report.remarks.append(f"{file.name} names a {key} split that is not there.")
            else:
                report.problem(
                    file, "A split's folder or list is missing", f"{key}: {quoted(entry)}"
                )
    shape = settings.get("kpt_shape", ["0", "0"])
    if not isinstance(shape, list) or len(shape) != 2:
        raise BadLabel("kpt_shape is not [keypoints, values of each]", quoted(shape))
    return Description(file, names, int(count) or None, int(math.prod(to_numbers(shape))), sources)


def _read_yaml(file: Path) -> dict[str, object]:
    try:
        settings = yaml.load(read_text(file, limits.SETTINGS_BYTES).expandtabs(2), TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        detail = str(getattr(error, "problem", None) or error)[:100]
        raise BadLabel(
            "A file is not valid YAML", detail, f"line {mark.line + 1}" if mark else ""
        ) from None
    if not isinstance(settings, dict):
        raise BadLabel("A file is not valid YAML", "it is not a mapping of names and splits")
    return settings


def _read_darknet(file: Path) -> dict[str, object]:
    settings: dict[str, object] = {}
    for number, line in read_lines(file, limits.SETTINGS_BYTES):
        key, _, value = map(str.strip, line.partition("="))
        value = value.partition(" #")[0].strip().strip('"')
        if settings.setdefault(key, value) != value:
            raise BadLabel(REPEATED_KEY, quoted(key), f"line {number}")
    return settings


def _read_names(value: object, file: Path) -> list[str]:
    if isinstance(value, dict):
        by_id = {to_number(key): name for key, name in value.items()}
        if sorted(by_id) != list(range(len(value))):
            raise BadLabel("Class ids do not run from 0 without gaps", quoted(list(value)))
        return checked_names([by_id[index] for index in range(len(value))])
    if isinstance(value, list):
        return checked_names(value)
    if not isinstance(value, str) or value in NOTHING:
        return []
    if (found := locate(value, "", file.parent)) and found.is_file():
        return read_names(found)
    raise BadLabel("The class names are neither a list nor a file that exists", quoted(value))


def locate(entry: str, base: str, here: Path) -> Path | None:
    """What `base`/`entry` means, in a description that may have been written on another machine.

    A match beside the description wins: a copied dataset's paths still lead to the original.
    """
    absolute = bool(re.match(r"[\\/~]|[A-Za-z]:", entry))
    own = [part for part in written_parts(entry) if part != ".."]
    parts = own if absolute else [p for p in written_parts(base) if p != ".."] + own
    # Leading folders may go, but not the one that tells this split from the others.
    telling = [
        len(own) - index for index, part in enumerate(own) if split_in_folder(Path(part).stem)
    ]
    fewest = min(telling, default=min(len(own), 1))

    def beside(longest: int, shortest: int) -> Path | None:
        endings = (parts[len(parts) - size :] for size in range(longest, shortest - 1, -1))
        return next(filter(None, (_descend(here, ending) for ending in endings)), None)

    whole = fewest if absolute else len(own)
    literal = Path(os.path.expanduser(base.replace("\\", "/")), entry.replace("\\", "/"))
    places = (Path(os.path.normpath(start / literal)) for start in (here, here.parent))
    return (
        beside(len(parts), whole)
        or next(filter(os.path.exists, places), None)
        or beside(whole - 1, fewest)
    )


def _descend(folder: Path, parts: list[str]) -> Path | None:
    """Follow `parts`, whatever their case."""
    for part in parts:
        if not os.path.exists(folder / part):
            entries = os.listdir(folder) if os.path.isdir(folder) else []
            part = next((entry for entry in entries if folded(entry) == folded(part)), "")
        if not part:
            return None
        folder = folder / part
    return folder
