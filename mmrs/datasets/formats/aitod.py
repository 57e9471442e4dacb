"""AI-TOD: 28,036 aerial images of 800 x 800, with tiny objects of 8 classes, as COCO JSON.

Wang et al., ICPR 2021; CC BY-NC-SA 4.0. Official results train on train and val, and score test.
SCM-YOLO's paper splits all the images 19,462 / 8,574 instead, and does not say how.
"""

import re
from collections import defaultdict
from pathlib import Path

from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.discovery.named_images import split_of_file
from mmrs.datasets.formats import coco
from mmrs.datasets.parsing.raw_labels import Labels, RawLabels, renumber
from mmrs.datasets.problems import Report, quoted
from mmrs.datasets.records import Record, complete_ids
from mmrs.datasets.splits.holding_out import fixed_order

CLASSES = (
    *("airplane", "bridge", "storage-tank", "ship"),
    *("swimming-pool", "vehicle", "person", "wind-mill"),
)
IMAGES = 28_036
OFFICIAL_TEST_IMAGES = 14_018
PAPER_TRAINING_IMAGES = 19_462
FILE_NAME = re.compile(r"ai[-_]?tod([-_]?v2)?_(train|val|test)[a-z]*([-_]v?[\d._]+)?\.json", re.I)
OTHER_FILE_NAME = re.compile(r"small_(train|val|trainval|test)_v1[\d._]*\.json", re.I)
SPLITS = ("official", "paper", "v2")

SOURCE = (
    "Build it with the toolkit at https://github.com/jwwangchn/AI-TOD, which needs xView too, and "
    "put it in {root}, so that it holds annotations/aitod_trainval_v1.json, "
    "annotations/aitod_test_v1.json, images/trainval/ and images/test/."
)
MISSING_TILES = (
    "9,306 of AI-TOD's images are not in its download, and must be cut from xView with the "
    "toolkit at https://github.com/jwwangchn/AI-TOD"
)


def label_files(files: list[Path]) -> list[Path]:
    return [file for file in files if FILE_NAME.fullmatch(file.name)]


def has_its_other_names(files: list[Path]) -> bool:
    return all(OTHER_FILE_NAME.fullmatch(file.name) for file in files)


def read(folder: Folder, report: Report, files: list[Path], split: str | None = None) -> Labels:
    v2 = [file for file in files if "v2" in file.stem.lower()]
    if split == "v2" and not v2:
        report.problem(folder.root, "There are no aitodv2_*.json files")
    chosen = v2 if v2 and (split == "v2" or v2 == files) else [f for f in files if f not in v2]
    by_split = defaultdict(list)
    for file in chosen:
        by_split[split_of_file(file, folder)].append(file)
    if "trainval" in by_split and not {"train", "val"} <= set(by_split):
        by_split = defaultdict(
            list, {s: by_split[s] for s in ("trainval", "test") if s in by_split}
        )
    # Copies of one split's file circulate under several names.
    chosen = [group[-1] for group in by_split.values()]
    if unread := [report.short(file) for file in files if file not in chosen]:
        report.remarks.append(f"Not read: {', '.join(unread)}.")

    labels = coco.read(folder, report, chosen)
    for name in (name for name in labels.classes if _official_name(name) not in CLASSES):
        cause = f"A category is not one of AI-TOD's ({', '.join(CLASSES)})"
        report.problem(chosen[0], cause, quoted(name))
    return adopt(labels, report, split, "AI-TOD-v2" if chosen[0] in v2 else "AI-TOD")


def has_its_classes(labels: Labels) -> bool:
    return sorted(map(_official_name, labels.classes)) == sorted(CLASSES)


def adopt(labels: Labels, report: Report, split: str | None, title: str = "AI-TOD") -> Labels:
    """COCO labels, under AI-TOD's conventions."""
    names = [_official_name(name) for name in labels.classes]
    renumber(labels.raw_labels, names, CLASSES)
    if split == "paper":
        _resplit(labels.raw_labels)
        report.remarks.append(
            "This split has the sizes of SCM-YOLO's, and trains on official test images. Its "
            "scores are not comparable with official results."
        )

    def name(splits: dict[str, list[Record]]) -> str:
        count = sum(map(len, splits.values()))
        resplit = count == IMAGES and len(splits.get("test", ())) != OFFICIAL_TEST_IMAGES
        stem = f"{title}-resplit" if resplit or split == "paper" else title
        return stem if count == IMAGES else f"{stem}-{count}"

    return Labels(
        "aitod",
        CLASSES,
        labels.raw_labels,
        category_ids=complete_ids(CLASSES, dict(zip(names, labels.category_ids, strict=True))),
        protocol="aitod",
        tested_each_epoch=True,
        name=name,
        missing_image_advice=MISSING_TILES,
    )


def _official_name(name: str) -> str:
    letters = re.sub("[-_ ]", "", name.lower())
    return next((known for known in CLASSES if known.replace("-", "") == letters), name)


def _resplit(raw_labels: list[RawLabels]) -> None:
    training = round(len(raw_labels) * PAPER_TRAINING_IMAGES / IMAGES)
    for rank, raw in enumerate(sorted(raw_labels, key=lambda d: fixed_order(d.image.name))):
        raw.split = "train" if rank < training else "test"
        # Each official file has ids of its own, and they collide.
        raw.image_id = None
