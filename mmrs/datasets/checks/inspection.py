"""What `mmrs data check` finds out about a dataset, beyond what reading it does."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mmrs.datasets.anchors import fit_anchors, unmatched
from mmrs.datasets.problems import Report
from mmrs.datasets.reading import Survey
from mmrs.datasets.records import LabelledData, Record
from mmrs.datasets.rotation import are_rotated, rotated
from mmrs.datasets.scale import Budget, fit_scale, input_sides, plan_scale
from mmrs.datasets.splits.lone_scene import is_lone_scene
from mmrs.errors import UserError
from mmrs.imagery import open_scene
from mmrs.imagery.description import Pair, pixel_size
from mmrs.text import first_few

FORMAT_VERSION = 1
SIZE_RANGES = {"under 8": 8, "8 to 16": 16, "16 to 32": 32, "32 to 96": 96, "96 and over": np.inf}


def summarise(data: LabelledData) -> dict[str, Any]:
    """Counts over all splits, and for each."""

    def counts(records: Sequence[Record]) -> dict[str, Any]:
        labels = np.concatenate([np.zeros(0, np.int64), *(r.labels for r in records)])
        per_class = np.bincount(labels, minlength=len(data.classes)).tolist()
        return {
            "images": len(records),
            "boxes": len(labels),
            "classes": dict(zip(data.classes, per_class, strict=True)),
        }

    records = data.all_records
    sides = np.sqrt(np.concatenate([np.zeros(0), *(r.counted.boxes.areas for r in records)]))
    in_range = np.histogram(sides, [0, *SIZE_RANGES.values()])[0].tolist()
    return {
        "format_version": FORMAT_VERSION,
        "name": data.name,
        "format": data.format,
        **counts(records),
        "splits": {name: counts(split) for name, split in data.splits.items()},
        "roles": {role: list(names) for role, names in data.roles._asdict().items()},
        "background_images": sum(not len(record.boxes) for record in records),
        "most_objects_in_an_image": max((len(record.boxes) for record in records), default=0),
        "image_sides": _spread([max(record.width, record.height) for record in records]),
        "box_sides": _spread(sides),
        "box_sizes": dict(zip(SIZE_RANGES, in_range, strict=True)),
        "notes": [*data.notes, *_cautions(data)],
    }


def _spread(values: Sequence[float] | np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    figures = np.percentile(values, [0, 50, 100]).round(1).tolist()
    return dict(zip(("min", "median", "max"), figures, strict=True))


def _cautions(data: LabelledData) -> list[str]:
    report = Report(data.root)
    if is_lone_scene(data):
        report.remarks.append("The data shows one scene: training holds out a strip of it.")
    elif not (data.roles.train and data.roles.val):
        report.remarks.append("This cannot be trained on: it needs a train and a val split.")
    trained = [record.labels for record in training_records(data)]
    seen = set(np.concatenate([np.zeros(0, np.int64), *trained]).tolist())
    if unseen := [name for label, name in enumerate(data.classes) if label not in seen]:
        report.remarks.append(f"Classes with no training box: {first_few(unseen, 10)}.")
    return report.notes()


def training_records(data: LabelledData) -> list[Record]:
    """Return the training images, or all images where no split is trained on."""
    return data.records("train") if data.roles.train else data.all_records


def describe_plan(
    data: LabelledData,
    budget: Budget | None,
    img_scale: int | None = None,
    mode: str = "auto",
    image_gsd: float | None = None,
    levels: int = 3,
    seed: int = 0,
) -> dict[str, Any]:
    """A run's scale and anchors, and the labels that no anchor matches.

    With a `budget` the run is `mmrs train --data`. With none, it is a config's, at `img_scale`.
    """
    if not data.roles.train:
        data = replace(data, roles=data.roles._replace(train=tuple(data.splits)))
    records = data.records("train")
    pixel_sizes = [_pixel_size(record, image_gsd) for record in records]
    given = {"img_scale": img_scale, "data.mode": None if mode == "auto" else mode}
    planned = plan_scale(data, budget, given, pixel_sizes) if budget else {}
    img_scale = img_scale or planned["img_scale"]
    settings = {"mode": mode, "zoom": planned.get("crop_zoom")}
    if are_rotated(data):
        data = data.mapped(rotated)
    scale = fit_scale(data, pixel_sizes, img_scale, settings, None)
    sizes = input_sides(data, img_scale, scale.zooms(pixel_sizes))
    anchors = fit_anchors(sizes, levels, seed)
    missed = unmatched(sizes, anchors)
    owners = np.repeat(np.arange(len(records)), [len(record.boxes) for record in records])
    return {
        "img_scale": img_scale,
        "mode": scale.mode,
        "mode_reason": scale.reason,
        "zoom": scale.zoom if scale.mode == "crop" else None,
        "gsd": scale.gsd,
        "anchors": anchors.tolist(),
        "training_boxes": len(sizes),
        "unmatched": int(missed.sum()),
        "unmatched_images": [records[index].name for index in np.unique(owners[missed])],
    }


def _pixel_size(record: Record, image_gsd: float | None) -> Pair | None:
    with suppress(UserError), open_scene(record.path) as scene:  # Damage is a problem already.
        return pixel_size(scene.georeference, image_gsd)
    return None


def compare_pixels(survey: Survey) -> dict[str, Any]:
    """Sets of identical images, and the scored images whose ground is trained on."""
    data, leakage = survey.data, survey.leakage
    split_of = {record: split for split, records in data.splits.items() for record in records}
    groups: dict[bytes, list[dict[str, str]]] = defaultdict(list)
    for record, split in split_of.items():
        digest, member = leakage.infos[record.path].digest, {"split": split, "image": record.name}
        # An image that is checked for two sets of classes has two records.
        if digest and member not in groups[digest]:
            groups[digest].append(member)
    found: dict[str, list] = {"identical_across_splits": [], "identical_within_a_split": []}
    for group in (group for group in groups.values() if len(group) > 1):
        across = len({member["split"] for member in group}) > 1
        found["identical_across_splits" if across else "identical_within_a_split"].append(group)

    trained = [record for record, split in split_of.items() if split in data.roles.train]
    scored = [r for r, split in split_of.items() if split not in data.roles.train]
    given = [record for record in scored if record not in survey.held_out]
    leaks = leakage.touching(given, trained) if given and trained else {}
    found["leaks"] = [
        {"split": split_of[record], "image": record.name, "trained": other.name, "how": how}
        for record, (other, how) in leaks.items()
    ]
    return found
