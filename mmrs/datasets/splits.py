"""Splits and their roles: those that the data states, or a fixed one made by scene."""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mmrs.datasets.records import SPLITS, Record, Roles
from mmrs.datasets.report import Report
from mmrs.datasets.scenes import (
    identical_files,
    linked_groups,
    original_name,
    overlapping_tiles,
    scene_name,
)
from mmrs.datasets.text import natural_order
from mmrs.errors import UserError

HELD_OUT = 0.2


def fixed_order(name: str) -> bytes:
    """A sort key that shuffles names in the same way on every machine."""
    return hashlib.sha256(name.encode(errors="backslashreplace")).digest()


def hold_out(records: list[Record], report: Report) -> tuple[list[Record], list[Record]]:
    """Training and validation images. Validation is empty if they all show the same ground."""
    twins = identical_files(record.path for record in records)

    def groups_by(name_of: Callable[[Record], str]) -> list[list[Record]]:
        keys = ([name_of(r), twins.get(r.path, r.path), (r.ground or r.path,)] for r in records)
        return [[records[i] for i in group] for group in linked_groups(keys)]

    scenes = groups_by(scene_name)
    scenes.sort(key=lambda scene: fixed_order(min(map(scene_name, scene))))
    held, how = _take(scenes), f"by scene ({len(scenes):,} scenes)"
    if not held:
        # Neighbours sort together, so the last tiles are one strip of ground.
        tiles = groups_by(original_name)
        tiles.sort(key=lambda tile: natural_order(original_name(tile[0])), reverse=True)
        held = _take(tiles)
        how = "from the last names, as the images seem to be tiles of one scene"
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
    """The first groups that make up the held-out share, leaving every class in training."""
    labels = [np.unique(np.concatenate([r.labels for r in group])) for group in groups]
    groups_left_with = np.bincount(np.concatenate(labels))
    total = sum(map(len, groups))
    held: set[Record] = set()
    for group, own in zip(groups, labels, strict=True):
        if len(held) >= HELD_OUT * total:
            break
        overshoots = held and len(held) + len(group) > 1.5 * HELD_OUT * total
        if overshoots or len(group) > 0.75 * total or not (held or len(own)):
            continue
        if (groups_left_with[own] > 1).all():
            groups_left_with[own] -= 1
            held.update(group)
    if held:
        return held
    # Each group has a class of its own, or is large.
    labelled = [group for group, own in zip(groups, labels, strict=True) if len(own)]
    return set(min(labelled, key=len)) if len(labelled) > 1 else held


def usual_roles(splits: Mapping[str, list[Record]]) -> Roles:
    train, val, test = ((name,) if name in splits else () for name in SPLITS)
    return Roles(train, val, test or val)


def chosen_roles(
    choice: Mapping[str, str | Sequence[str]], usual: Roles, splits: Mapping[str, list[Record]]
) -> Roles:
    """`usual`, with the roles that `choice` names given to other splits."""
    changes = {role: (s,) if isinstance(s, str) else tuple(s) for role, s in choice.items()}
    for role, names in changes.items():
        if role not in SPLITS or not set(names) <= set(splits):
            raise UserError(
                f"The role {role!r} cannot be given to {list(names)}. The roles are "
                f"{', '.join(SPLITS)}, and this dataset's splits are {', '.join(splits)}."
            )
    return usual._replace(**changes)
