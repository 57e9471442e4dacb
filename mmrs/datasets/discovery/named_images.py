"""Formats in which one file labels many images, and names each."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmrs.datasets.discovery.folder import Folder, marked_split, split_in
from mmrs.datasets.parsing.raw_labels import MISSING_IMAGE, RawLabels, stated_size
from mmrs.datasets.parsing.shapes import Box
from mmrs.datasets.problems import BadLabel, Report, quoted


class ImageEntry(NamedTuple):
    """What a file says of one image. Each object comes with its line or position."""

    name: object
    place: str
    objects: Sequence[tuple[int, Any]]
    size: tuple[object, object] = (None, None)
    split: str | None = None  # as it is marked


def read_named(
    files: list[Path],
    entries_of: Callable[[Path], Iterable[ImageEntry]],
    parse: Callable[[Any], Box | None],
    folder: Folder,
    report: Report,
    unit: str = "line",
    joined: bool = False,
) -> list[RawLabels]:
    """With `joined`, entries that spell one image's name in several ways are one entry."""
    raw_labels = []
    for file in files:
        found: dict[tuple[Path, str | None], ImageEntry] = {}
        with report.reading(file):
            for entry in entries_of(file):
                with report.reading(file, entry.place):
                    split = marked_split(entry.split) or split_of_file(file, folder)
                    image = find_listed(entry.name, file, split, folder, stated_size(*entry.size))
                    key = (image, split or folder.split_of(image))
                    if key in found and not joined:
                        raise BadLabel("Two entries lead to one image", folder.name_of(image))
                    earlier = found[key].objects if key in found else ()
                    found[key] = entry._replace(objects=[*earlier, *entry.objects])
        for (image, split), entry in found.items():
            with report.reading(file):
                stated = {"unit": unit, "stated_size": stated_size(*entry.size), "split": split}
                raw_labels.append(
                    RawLabels.parse(image, file, entry.objects, parse, report, **stated)
                )
    named = {raw.image for raw in raw_labels}
    if others := [image for image in folder.images if image not in named]:
        what = "Images left out because the labels do not name them"
        report.count(what, others[0], number=len(others))
    return raw_labels


def find_listed(name: object, file: Path, split: str | None, folder: Folder, size: object) -> Path:
    if not isinstance(name, str) or not name:
        raise BadLabel("An image has no file name", quoted(name))
    if (image := folder.find_image(name, file, split, size)) is None:
        raise BadLabel(MISSING_IMAGE, quoted(name))
    return image


def split_of_file(file: Path, folder: Folder) -> str | None:
    """A file that is named after an image, such as test_site.csv, names no split."""
    named = None if folder.images_named(file.stem) else split_in(file.stem)
    return named or folder.split_of(file)
