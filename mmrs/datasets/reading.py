"""From a path to a validated dataset."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmrs.datasets.checks.validation import make_records
from mmrs.datasets.discovery.folder import SPLIT_WORDS
from mmrs.datasets.discovery.recognition import read_labels
from mmrs.datasets.formats.drafts import MISSING_IMAGE, Draft, Labels
from mmrs.datasets.problems import DataError, Problem, Report, printable, quoted
from mmrs.datasets.records import SPLITS, LabelledData, Record, Roles
from mmrs.datasets.splits.holding_out import chosen_roles, hold_out, usual_roles
from mmrs.datasets.splits.lone_scene import cut_lone_scene, is_lone_scene


def read_dataset(path: str | Path, format: str | None = None, **options: Any) -> LabelledData:
    """Read a dataset in place, or raise `DataError` with everything that is wrong with it.

    A dataset of one large scene is cut in two, to have something to validate on.
    `path` is a folder, or the one file in it that holds or describes the labels. `format` is what
    is expected there; None recognises it. The options are those of `survey_dataset`.
    """
    data, problems = survey_dataset(path, format, **options)
    if problems:
        raise DataError(data.root, problems)
    return cut_lone_scene(data) if is_lone_scene(data) else data


def survey_dataset(
    path: str | Path,
    format: str | None = None,
    *,
    roles: Mapping[str, str | Sequence[str]] | None = None,
    split: str | None = None,
    class_field: str | None = None,
    skip_missing: bool = False,
) -> tuple[LabelledData, list[Problem]]:
    """What can be read of a dataset, and what is wrong with it.

    `roles` gives 'train', 'val' or 'test' to other splits than usual. `split` names another
    published split of a paper's dataset. `class_field` is the attribute that holds the class in
    vector labels. `skip_missing` leaves out listed images that are missing.
    """
    path = Path(os.path.abspath(Path(path).expanduser()))
    labels, folder, report = read_labels(path, format, split, class_field)
    _settle_missing_images(labels, report, skip_missing)
    drafts = _one_split_each(labels.drafts, SPLIT_WORDS.get(folder.root.name.lower()), report)
    splits = _gather(make_records(drafts, folder, report), report)
    if not report.problems and not any(len(r.boxes) for s in splits.values() for r in s):
        detail = " ".join([f"{len(drafts):,} images were read.", *report.notes()])
        report.problem(path, "There is no usable box", detail)

    if labels.tested_each_epoch and {"train", "test"} <= set(splits):
        usual = Roles(tuple(name for name in splits if name != "test"), ("test",), ("test",))
    else:
        # Where roles are chosen, the splits are meant as they are.
        if "train" in splits and "val" not in splits and not (roles and "val" in roles):
            splits["train"], splits["val"] = hold_out(splits["train"], report)
        splits = {name: splits[name] for name in SPLITS if splits.get(name)}
        usual = usual_roles(splits)
        if usual.val and "test" not in splits:
            report.remarks.append("There is no test split, so a test scores the validation split.")
    spellings = defaultdict(list)
    for name in labels.classes:
        spellings[re.sub("[-_ .]", "", name.casefold())].append(name)
    for names in (names for names in spellings.values() if len(names) > 1):
        report.remarks.append(f"These are read as different classes: {quoted(names)}.")
    settled = chosen_roles(roles or {}, usual, splits)
    for role in settled:
        _part_ids(role, splits, report)
    data = LabelledData(
        root=folder.root,
        name=labels.name(splits) if labels.name else _own_name(folder.root, len(drafts)),
        format=labels.format,
        classes=tuple(labels.classes),
        splits=splits,
        roles=settled,
        notes=report.notes(),
        protocol=labels.protocol,
        category_ids=labels.category_ids,
    )
    return data, report.problems


def _part_ids(names: Sequence[str], splits: dict[str, list[Record]], report: Report) -> None:
    """Renumber a split that shares a role, and image ids, with a later one."""
    taken: set[str] = set()
    for name in reversed(names):
        if any(str(record.image_id) in taken for record in splits[name]):
            in_use = {str(record.image_id) for records in splits.values() for record in records}
            free = (number for number in itertools.count(1) if str(number) not in in_use)
            splits[name] = [replace(record, image_id=next(free)) for record in splits[name]]
            report.remarks.append(f"The image ids of {name} repeat others, so it was renumbered.")
        taken |= {str(record.image_id) for record in splits[name]}


def _own_name(root: Path, images: int) -> str:
    """The folder's name, unless that would pass for a published dataset."""
    published = re.fullmatch("simd|ucas.?aod|ai.?tod", root.name, re.I)
    return f"{root.name}-{images}" if published else printable(root.name)


def _settle_missing_images(labels: Labels, report: Report, skip: bool) -> None:
    missing = [problem for problem in report.problems if problem.cause == MISSING_IMAGE]
    report.problems = [problem for problem in report.problems if problem.cause != MISSING_IMAGE]
    if missing and skip:
        report.remarks.append(
            f"Listed images left out because they are missing: {len(missing):,} "
            f"(first: {missing[0].detail})."
        )
    else:
        advice = labels.missing_image_advice or "restore it, or go without it by --skip-missing"
        report.problems += [p._replace(cause=f"{MISSING_IMAGE}; {advice}") for p in missing]


def _one_split_each(drafts: list[Draft], root_split: str | None, report: Report) -> list[Draft]:
    """Put every image in exactly one of train, val and test. Held-out splits win."""
    images_in = defaultdict(set)
    for draft in drafts:
        images_in[draft.split].add(draft.image)
    if images_in["val"] and images_in["val"] == images_in["train"]:
        report.remarks.append("The validation split is the training split, so it was set aside.")
        drafts = [draft for draft in drafts if draft.split != "val"]
    if images_in["test"] and images_in["test"] in (images_in["val"], images_in["train"]):
        drafts = [draft for draft in drafts if draft.split != "test"]
    # A trainval folder often holds copies of the images in train and val.
    parted = {image.name for image in images_in["train"] | images_in["val"]}
    drafts = [d for d in drafts if d.split != "trainval" or d.image.name not in parted]
    has_splits = any(draft.split for draft in drafts)
    # A folder that is itself called test is meant whole.
    unsplit = "test" if not has_splits and root_split in ("val", "test") else "train"

    precedence = ["test", "val", "train", "trainval", None]
    kept: dict[Path, Draft] = {}
    for draft in sorted(drafts, key=lambda draft: precedence.index(draft.split)):
        first = kept.setdefault(draft.image, draft)
        if first is draft:
            if draft.split is None and has_splits:
                report.count("Images in no split, added to train", draft.image)
        elif first.split == draft.split and first.source != draft.source:
            cause = "An image is labelled in two files; remove one, or pass the one to use"
            detail = f"{report.short(first.source)} and {report.short(draft.source)}"
            report.problem(draft.image, cause, detail)
        elif first.split != draft.split and draft.split in SPLITS:
            what = f"Images in both {draft.split} and {first.split}, kept only in {first.split}"
            report.count(what, draft.image)
    return [d if d.split in SPLITS else replace(d, split=unsplit) for d in kept.values()]


def _gather(records: dict[Draft, Record], report: Report) -> dict[str, list[Record]]:
    """Each split's records in name order, with ids that are unique within it."""
    splits = {}
    next_id = 1
    for split in SPLITS:
        drafts = sorted((d for d in records if d.split == split), key=lambda d: records[d].name)
        ids = {draft.image_id for draft in drafts}
        own_ids = None not in ids and len(set(map(str, ids))) == len(drafts)
        if drafts and not own_ids and None not in ids:
            report.remarks.append(f"The image ids of {split} repeat others, so it was renumbered.")
        if drafts:
            splits[split] = [
                records[draft] if own_ids else replace(records[draft], image_id=image_id)
                for image_id, draft in enumerate(drafts, next_id)
            ]
        next_id += len(drafts)
    return splits
