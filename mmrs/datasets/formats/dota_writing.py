"""Detections as DOTA's evaluation server takes them for Task 1."""

import re
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from mmrs.errors import UserError
from mmrs.geometry import Objects


def write_task1(images: Iterable[tuple[str, Objects]], classes: Sequence[str], path: Path) -> None:
    """A zip of one file a class, with lines of `image score x1 y1 ... x4 y4`."""
    names = ["Task1_" + re.sub(r"[^\w.]+", "-", name) + ".txt" for name in classes]
    if len(set(names)) < len(names):
        raise UserError("Two classes differ only in punctuation, which DOTA's files cannot show.")
    sources: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(label)) for label in range(len(classes))]
        for file in files:
            file.touch()
        for source, found in images:
            stem = PureWindowsPath(source).stem
            if stem.split() != [stem] or sources.setdefault(stem, source) != source:
                raise UserError(
                    f"{source}: in DOTA's files an image's name is unique, and has no space."
                )
            rows = np.column_stack([found.scores, found.boxes.corners.reshape(-1, 8)])
            for label in np.unique(found.labels).tolist():
                with files[label].open("a", encoding="utf-8") as text:
                    line = stem.replace("%", "%%") + " %.6f" + " %.3f" * 8 + "\n"
                    text.writelines(line % tuple(row) for row in rows[found.labels == label])
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file, name in zip(files, names, strict=True):
                archive.write(file, name)
