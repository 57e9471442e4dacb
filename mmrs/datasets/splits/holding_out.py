"""Splits and their roles: those that the data states, or a fixed one made by scene."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mmrs.datasets.formats.text import natural_order
from mmrs.datasets.problems import Report
from mmrs.datasets.records import SPLITS, Record, Roles
from mmrs.datasets.splits.scenes import (
    folder_and_scene,
    identical_files,
    linked_groups,
    original_name,
    overlapping_tiles,
    scene_name,
)
from mmrs.errors import UserError

HELD_OUT = 0.2
FEWEST_FOLDERS = 3


def fixed_order(name: str) -> bytes:
    """A sort key that shuffles names in the same way on every machine."""
    return hashlib.sha256(name.encode(errors="backslashreplace")).digest()


def hold_out(records: list[Record], report: Report) -> tuple[list[Record], list[Record]]:
    """Training and validation images. Validation is empty if they all show the same ground."""
    twins = identical_files(record.path for record in records)

    def groups_by(names_of: Callable[[Record], list[str]]) -> list[list[Record]]:
        keys = ([*names_of(r), twins.get(r.path, r.path), (r.ground or r.path,)] for r in records)
        groups = [[records[index] for index in group] for group in linked_groups(keys)]
        return sorted(groups, key=lambda group: fixed_order(min(names_of(r)[0] for r in group)))

    held: set[Record] = set()
    if len(folders := groups_by(folder_and_scene)) >= FEWEST_FOLDERS:
        held, how = _take(folders), f"by scene, a folder being one ({len(folders):,} scenes)"
    if not held:
        scenes = groups_by(lambda record: [scene_name(record)])
        held, how = _take(scenes), f"by scene ({len(scenes):,} scenes)"
    if not held:
        # Neighbours sort together, so the last tiles are one strip of ground.
        tiles = groups_by(lambda record: [original_name(record)])
        tiles.sort(key=lambda tile: natural_order(original_name(tile[0])), reverse=True)
        held = _take(tiles) or _smallest_labelled(scenes) or _smallest_labelled(tiles)
        how = "from the last names, as there are too few scenes to hold one out"
        left_out = overlapping_tiles(held, records)
        for record in (record for record in records if record in left_out):
            report.count("Tiles left out of training for overlapping validation", record.path)
        records = [record for record in records if record not in left_out]
    if held:
        report.remarks.append(
            f"No validation split was given, so a fixed one was made {how}: "
            f"{len(records) - len(held):,} images to train on, {len(held):,} to validate on."
        )
    return [r for r in records if r not in held], [r for r in records if r in held]


def _take(groups: list[list[Record]]) -> set[Record]:
    """The first groups that make up about the held-out share and leave every class in training.

    Empty where the groups are too coarse for that.
    """
    labels = [np.unique(np.concatenate([r.labels for r in group])) for group in groups]
    groups_left_with = np.bincount(np.concatenate(labels))
    total = sum(map(len, groups))
    held: set[Record] = set()
    in_order = list(zip(groups, labels, strict=True))
    by_size = sorted(in_order, key=lambda pair: len(pair[0]))
    for candidates, enough, most in ((in_order, HELD_OUT, 0.3), (by_size, HELD_OUT / 2, 0.5)):
        for group, own in candidates:
            if len(held) >= enough * total:
                return held
            fits = group[0] not in held and len(held) + len(group) <= most * total
            if fits and (held or len(own)) and (groups_left_with[own] > 1).all():
                groups_left_with[own] -= 1
                held.update(group)
    return held if len(held) >= HELD_OUT / 2 * total else set()


def _smallest_labelled(groups: list[list[Record]]) -> set[Record]:
    labelled = [group for group in groups if any(len(record.boxes) for record in group)]
    return {*min(labelled, key=len)} if len(labelled) > 1 else set()


def usual_roles(splits: Mapping[str, list[Record]]) -> Roles:
    train, val, test = ((name,) if name in splits else () for name in SPLITS)
    return Roles(train, val, test or val)


def chosen_roles(
    choice: Mapping[str, str | Sequence[str]], usual: Roles, splits: Mapping[str, list[Record]]
) -> Roles:
    """`usual`, with the roles that `choice` names given to other splits."""
    changes = {
        role: (s,) if isinstance(s, str) else tuple(dict.fromkeys(s)) for role, s in choice.items()
    }
    for role, names in changes.items():
        if role not in SPLITS or not set(names) <= set(splits):
            raise UserError(
                f"The role {role!r} cannot be given to {list(names)}. The roles are "
                f"{', '.join(SPLITS)}, and this dataset's splits are {', '.join(splits)}."
            )
    return usual._replace(**changes)
