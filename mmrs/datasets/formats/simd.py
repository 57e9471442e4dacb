"""SIMD: 5,000 Google Earth images, with 15 classes of vehicles, aircraft and boats.

Haroon, Shahzad and Fraz, IEEE JSTARS 13, 2020. `NNNN.jpg` has YOLO labels in `NNNN.txt`. The
papers train on the training and validation lists (0001-4000) and score testing (4001-5000).
"""

import re
from functools import partial

from mmrs.datasets.discovery.folder import Folder, split_in
from mmrs.datasets.discovery.pairing import (
    Listing,
    label_candidates,
    make_raw_labels,
    pair_labels,
    read_list,
    split_lists,
)
from mmrs.datasets.formats.class_names import folder_names
from mmrs.datasets.formats.yolo_lines import read_label_file
from mmrs.datasets.parsing.raw_labels import Labels, RawLabels, renumber
from mmrs.datasets.problems import Report
from mmrs.datasets.records import Record

CLASSES = (
    *("car", "truck", "van", "longvehicle", "bus", "airliner", "propeller", "trainer"),
    *("chartered", "fighter", "other", "stairtruck", "pushbacktruck", "helicopter", "boat"),
)
VOC_NAMES = {
    "LongVehicle": "longvehicle",
    "PropellerAircraft": "propeller",
    "TrainerAircraft": "trainer",
    "CharteredAircraft": "chartered",
    "FighterAircraft": "fighter",
    "Others": "other",
    "StairTruck": "stairtruck",
    "PushbackTruck": "pushbacktruck",
}
IMAGES = 5000
LAST_TRAINING_IMAGE = 4000
NUMBERED = re.compile("[0-9]{4}")
LISTS = {"training.txt", "validation.txt", "testing.txt"}

SOURCE = (
    "Download it from https://github.com/ihians/simd and unpack the archives into {root}, so that "
    "it holds images/0001.jpg, images/0001.txt, ..., training.txt, validation.txt and testing.txt."
)


def fits(folder: Folder) -> bool:
    """Whether the folder could be SIMD: numbered images, and no other class names."""
    labels = label_candidates(folder, ".txt")
    stems = [file.stem for file in labels if file.stem.casefold() in folder.images_by_stem]
    names = folder_names(folder, Report(folder.root))
    return (
        bool(stems)
        and all(NUMBERED.fullmatch(stem) and int(stem) <= IMAGES for stem in stems)
        and tuple(name.lower() for name in names) in ((), CLASSES)
    )


def recognises(folder: Folder) -> bool:
    """Anyone may number their images, or label them with SIMD's classes, so it takes its layout."""
    has_lists = {file.name.lower() for file in split_lists(folder)} >= LISTS
    is_whole = len(folder.images_by_stem) == IMAGES
    if not (has_lists or is_whole) or not fits(folder):
        return False
    is_named = bool(folder_names(folder, Report(folder.root))) or folder.root.name.lower() == "simd"
    return is_named or (has_lists and is_whole)


def read(folder: Folder, report: Report) -> Labels:
    files = [file for file in folder.files(".txt") if NUMBERED.fullmatch(file.stem)]
    pairs, _ = pair_labels(files, folder, report)
    # The names are unique, and an archive's folder need not be the split of what it holds.
    listing: Listing = [
        (image, split_in(file.stem))
        for file in split_lists(folder)
        for image, _ in read_list(file, None, folder, report)
    ]
    if not listing and "test" not in map(folder.split_of, pairs):
        listing = [(image, None) for image in pairs]
    read_file = partial(read_label_file, class_count=len(CLASSES), report=report)
    raw_labels = make_raw_labels(pairs, listing or None, read_file, folder, report)
    return _with_conventions(raw_labels)


def adopt_voc(labels: Labels) -> Labels | None:
    """SIMD, if these labels are its VOC form."""
    names = [VOC_NAMES.get(name, name.lower()) for name in labels.classes]
    numbered = all(NUMBERED.fullmatch(raw.image.stem) for raw in labels.raw_labels)
    if not (
        numbered and set(names) <= set(CLASSES) and len(set(labels.classes) & set(VOC_NAMES)) > 1
    ):
        return None
    renumber(labels.raw_labels, names, CLASSES)
    return _with_conventions(labels.raw_labels)


def _with_conventions(raw_labels: list[RawLabels]) -> Labels:
    has_split = any(raw.split for raw in raw_labels)
    for raw in raw_labels:
        if NUMBERED.fullmatch(raw.image.stem):
            raw.image_id = int(raw.image.stem)
            if not has_split:
                raw.split = "train" if raw.image_id <= LAST_TRAINING_IMAGE else "test"
    return Labels("simd", CLASSES, raw_labels, protocol="coco", tested_each_epoch=True, name=_name)


def _name(splits: dict[str, list[Record]]) -> str:
    count = sum(map(len, splits.values()))
    if count != IMAGES:
        return f"SIMD-{count}"
    tested = {record.image_id for record in splits.get("test", ())}
    return "SIMD" if tested == set(range(LAST_TRAINING_IMAGE + 1, IMAGES + 1)) else "SIMD-resplit"
