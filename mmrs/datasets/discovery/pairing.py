"""Formats with a label file per image: which file labels which image, and in which split."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import (
    KIND_WORDS,
    SPLIT_WORDS,
    Folder,
    folded,
    only_best,
    shared_start,
    split_in,
)
from mmrs.datasets.parsing.raw_labels import MISSING_IMAGE, UNPAIRED, RawLabels
from mmrs.datasets.parsing.text import opening, read_lines
from mmrs.datasets.problems import BadLabel, Report, quoted
from mmrs.imagery import IMAGE_SUFFIXES

Listing = list[tuple[Path, str | None]]

LIST_NAME = re.compile(rf"(autosplit_)?({'|'.join(SPLIT_WORDS)})([_-]?(list|set|\d{{4}}))?", re.I)
NOT_LABELS = re.compile(r"(.*[_.-])?(classes|names|labels|labelmap)|(readme|licen[cs]e).*", re.I)
BACKGROUND_FOLDERS = ("background", "backgrounds", "negative", "negatives", "negative image set")
# Shares of the label files whose loss is an error, and not a note.
MOST_UNPAIRED, MOST_UNLISTED = 0.1, 1 / 3
STALE_LISTS = (
    "The lists of splits leave out many labelled images. Use all the images by --lists ignore, "
    "or the listed ones by --lists only"
)


def read_per_image(
    files: list[Path],
    read: Callable[[Path, Path], RawLabels],
    folder: Folder,
    report: Report,
    name_in: Callable[[Path], str] | None = None,
    listing: Listing | None = None,
) -> list[RawLabels]:
    """Pair the files with images, and read them. `name_in` gives the image that a file names."""
    listing = listing or read_lists(folder, report)

    def find_named(file: Path) -> Path | None:
        name = name_in(file) if name_in else ""
        image = folder.find_image(name, file, folder.split_of(file))
        # Where there are lists, they say which images are wanted.
        if image is None and listing is None:
            raise BadLabel(MISSING_IMAGE, quoted(name))
        return image

    pairs, unpaired = pair_labels(files, folder, report, find_named if name_in else None)
    raw_labels = make_raw_labels(pairs, listing, read, folder, report)
    # Notes and empty files are no loss.
    lost = [file for file in unpaired if re.search(r"\d\W+\d|<\w|\{", opening(file))]
    count = min(len(lost), sum(d.source == d.image for d in raw_labels)) if listing else len(lost)
    if count > MOST_UNPAIRED * len(files) and (count > 1 or len(pairs) < 3):
        detail = f"{len(lost):,} of {len(files):,} label files"
        report.problem(lost[0], UNPAIRED, detail)
    unlisted = pairs.keys() - {raw.image for raw in raw_labels}
    is_stale = listing and len(unlisted) > MOST_UNLISTED * len(pairs)
    if is_stale and folder.lists == "auto" and not report.problems:
        detail = f"the first of {len(unlisted):,}, out of {len(pairs):,}"
        report.problem(min(unlisted), STALE_LISTS, detail)
    return raw_labels


def split_lists(folder: Folder) -> list[Path]:
    """Files such as train.txt. VOC's Main lists are preferred to those of its other tasks."""
    if folder.lists == "ignore":
        return []
    lists = [
        file
        for file in folder.files(".txt")
        if LIST_NAME.fullmatch(file.stem) and folded(file.stem) not in folder.images_by_stem
    ]
    return [file for file in lists if file.parent.name.lower() == "main"] or lists


def label_candidates(folder: Folder, suffix: str) -> list[Path]:
    """The files with this suffix, but for lists, class names and read-mes."""
    return [
        file
        for file in folder.files(suffix)
        if folded(file.stem) in folder.images_by_stem
        or not (
            NOT_LABELS.fullmatch(file.stem)
            or LIST_NAME.fullmatch(file.stem)
            or "ImageSets" in file.parts
        )
    ]


def pair_labels(
    files: Iterable[Path],
    folder: Folder,
    report: Report,
    find_named: Callable[[Path], Path | None] | None = None,
) -> tuple[dict[Path, Path], list[Path]]:
    """Each labelled image's label file, and the files that have no image.

    They are matched by stem and by how alike the folders are.
    `find_named` gives the image that a label file names, for when no stem matches.
    """

    @cache
    def outline(parent: Path) -> tuple[str, ...]:
        """The same for images/train/a and labels/train/a."""
        return tuple(
            p for p in folded(folder.name_of(parent)).split("/") if p not in KIND_WORDS and p
        )

    @cache
    def likeness(images: Path, labels: Path) -> tuple:
        own, other = (set(folder.name_of(path).lower().split("/")) for path in (images, labels))
        return (
            images == labels,
            images.name.lower() not in BACKGROUND_FOLDERS or images.name in labels.parts,
            len(own & other),
            shared_start(images.parts, labels.parts),
            len((own | other) & KIND_WORDS),
            -len(own ^ other),
        )

    twins = defaultdict(list)
    for image in folder.images:
        twins[outline(image.parent), folded(image.stem)].append(image)
    keys = {file: (outline(file.parent), folder.image_stem(file.stem)) for file in files}
    mirrored = {key[0] for key in keys.values() if key in twins}

    def image_of(file: Path) -> Path | None:
        place, stem = keys[file]
        split = folder.split_of(file)
        images = twins.get((place, stem), [])
        if place not in mirrored:
            # A folder of images that has its own folder of labels takes none from another.
            images = folder.images_by_stem.get(stem, [])
            images = [i for i in images if not (own := outline(i.parent)) or own not in mirrored]
            images = [i for i in images if not split or folder.split_of(i) in (split, None)]
        if images:
            return only_best(
                images,
                lambda image: (likeness(image.parent, file.parent), image.stem == file.stem),
                file.stem,
                folder,
            )
        if stem.endswith(IMAGE_SUFFIXES):  # Some tools write 0001.jpg.txt.
            return folder.find_image(file.stem, file, split)
        return find_named(file) if find_named else None

    pairs: dict[Path, Path] = {}
    unpaired = []
    for file in keys:
        with report.reading(file):
            if (found := image_of(file)) is None:
                report.count("Label files left out because they have no image", file)
                unpaired.append(file)
            elif (rival := pairs.setdefault(found, file)) is not file:
                ours, theirs = (likeness(found.parent, f.parent) for f in (file, rival))
                if ours == theirs:
                    cause = "An image has two label files; remove one"
                    raise BadLabel(cause, f"the other is {folder.name_of(rival)}")
                pairs[found], loser = (file, rival) if ours > theirs else (rival, file)
                report.count("Label files left out because their image has a nearer one", loser)
    return pairs, unpaired


def read_list(file: Path, split: str | None, folder: Folder, report: Report) -> Listing:
    listing: Listing = []
    with report.reading(file):
        for number, line in read_lines(file, limits.DATASET_LABEL_BYTES):
            with report.reading(file, f"line {number}"):
                # Some lists give the label file, or a flag, after the image.
                image = folder.find_image(line, file, split) or folder.find_image(
                    line.split()[0], file, split
                )
                if image is None:
                    raise BadLabel(MISSING_IMAGE, quoted(line))
                listing.append((image, split))
    return listing


def read_lists(folder: Folder, report: Report) -> Listing | None:
    """The images that the folder's lists name, or None if it has no lists."""
    lists = split_lists(folder)
    return [e for f in lists for e in read_list(f, split_in(f.stem), folder, report)] or None


def make_raw_labels(
    pairs: dict[Path, Path],
    listing: Listing | None,
    read: Callable[[Path, Path], RawLabels],
    folder: Folder,
    report: Report,
) -> list[RawLabels]:
    """Labels from `read(image, label file)`, of the listed images or else of all that belong.

    An image with no label file is background, if it lies among labelled images.
    """
    labelled_folders = {image.parent for image in pairs}
    if listing is None:
        listing = []
        for image in folder.images:
            if image.parent in labelled_folders or _is_background(image):
                listing.append(
                    (image, folder.split_of(pairs.get(image, image)) or folder.split_of(image))
                )
            else:
                report.count("Images left out because nothing in their folder is labelled", image)
    else:
        listed = {image for image, _ in listing}
        unlisted = [image for image in pairs if image not in listed]
        if listing and all(split in ("val", "test") for _, split in listing):
            # A lone val.txt or test.txt holds images out, and the rest are for training.
            listing = listing + [(image, "train") for image in unlisted]
        elif unlisted:
            what = "Labelled images left out because no split lists them"
            report.count(what, unlisted[0], number=len(unlisted))

    labelled_in = Counter(split for image, split in listing if image in pairs)
    read_already: dict[Path, RawLabels] = {}
    raw_labels = []
    for image, split in dict.fromkeys(listing):
        if split and not labelled_in[split]:
            report.count(f"Images left out because nothing in {split} is labelled", image)
        elif image not in pairs:
            report.count("Images with no label file, taken as background", image)
            raw_labels.append(RawLabels(image, image, split=split))
        else:
            with report.reading(pairs[image]):
                if image not in read_already:
                    read_already[image] = read(image, pairs[image])
                raw = read_already[image]
                raw_labels.append(replace(raw, split=split, table=raw.table.copy()))
    return raw_labels


def _is_background(image: Path) -> bool:
    return image.parent.name.lower() in BACKGROUND_FOLDERS
