"""The image files behind a list of files and folders."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from mmrs.errors import UserError
from mmrs.files import walk
from mmrs.imagery.deliveries.finding import IMAGE_SUFFIXES, find_scenes, product_at
from mmrs.imagery.remote import is_url, public_name


def find_images(inputs: Sequence[str | Path], say: Callable[[str], None]) -> list[str | Path]:
    """Each image once, in the order given. Folders are searched recursively, by name."""
    found: dict[str, str | Path] = {}
    for source in inputs:
        if is_url(source):
            found[str(source)] = source
            continue
        path = Path(source)
        if not (os.path.lexists(path) or product_at(path)):
            raise UserError(
                f"{source} does not exist. Inputs are files, folders, and https:// or s3:// URLs."
            )
        images = [path]
        if path.is_dir():
            images, _, notes = find_scenes(sorted(_files_in(path)))
            for note in notes:
                say(note)
        if not images:
            raise UserError(f"{path} holds no image ({', '.join(IMAGE_SUFFIXES)}).")
        for image in images:
            found.setdefault(os.path.realpath(image), image)
    return list(found.values())


def _files_in(folder: Path) -> list[Path]:
    try:
        return list(walk(folder, set()))
    except OSError as error:
        raise UserError(f"{error.filename}: cannot list the folder ({error.strerror}).") from None


def source_name(source: str | Path) -> str:
    """A file name that is not valid text could not be written to any output."""
    return os.fsencode(public_name(source)).decode(errors="replace")


def distinct_names(sources: Sequence[str | Path]) -> list[str]:
    """Return their names, numbered where URLs differ only in the query, which is never shown."""
    names, seen = [], Counter[str]()
    for name in map(source_name, sources):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
