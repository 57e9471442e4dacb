"""Splits and their roles: those that the data states, or a fixed one made by scene."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

import numpy as np

from mmrs.datasets.parsing.text import natural_order
from mmrs.datasets.problems import Report
from mmrs.datasets.records import SPLITS, Record, Roles
from mmrs.datasets.splits.leakage import Leakage
from mmrs.datasets.splits.scenes import (
    folder_and_scene,
    linked_groups,
    original_name,
    overlapping_tiles,
    scene_names,
)
from mmrs.errors import UserError

HELD_OUT, LEAST_HELD_OUT = 0.2, 0.1
FEWEST_FOLDERS = 3

Groups = list[list[Record]]


def fixed_order(name: str) -> bytes:
    """A sort key that shuffles names in the same way on every machine."""
    return hashlib.sha256(name.encode(errors="backslashreplace")).digest()


def hold_out(
    pools: Groups,
    leakage: Leakage,
    barred: set[Record],
    has_val: bool,
    can_cut: bool,
    report: Report,
) -> tuple[set[Record], set[Record]]:
    """Images to validate on, from each pool, and images that would leak them if trained on.

    `barred` images are trained on, and nothing that shows their ground is held out. With `can_cut`,
    rasters that overlap are left for `cut_lone_scene` where nothing else can be held out.
    """
    records = [record for pool in pools for record in pool]
    held: set[Record] = set()
    left_out: set[Record] = set()
    hows = []
    for pool in [*filter(None, pools), *([records] if len(pools) > 1 else [])]:
        if pool is records and (held or has_val):
            break
        # The other pools' images stay in training.
        fixed = barred | (set(records) - set(pool) - held - left_out)
        pool = [record for record in pool if record not in left_out]
        # Barred images are heeded only if the plain choice hits one, so that the same data keeps
        # the same split when it is trained on again.
        own, leaking, how = _choose(pool, leakage, set(), can_cut)
        if (own | leaking) & fixed or (fixed and leakage.touching(_by_name(own), _by_name(fixed))):
            own, leaking, how = _choose(pool, leakage, fixed, can_cut)
        held, left_out = held | own, left_out | (leaking - fixed)
        if own:
            hows.append(how)
    for record in (record for record in records if record in left_out):
        report.count("Images left out of training for overlapping validation", record.path)
    if held:
        report.remarks.append(
            f"No validation split was given, so a fixed one was made {'; '.join(hows)}: "
            f"{len(records) - len(held | left_out):,} images to train on, {len(held):,} to "
            "validate on."
        )
    elif not has_val and (barred or (len(records) > 1 and not all(r.ground for r in records))):
        why = "was trained on, or " if barred else ""
        report.why_no_val = (
            f"Nothing can be held out for validation: each labelled image {why}shows ground that "
            "training needs. Add images of another place, or give a val split."
        )
    return held, left_out


def _choose(
    records: list[Record], leakage: Leakage, barred: set[Record], can_cut: bool
) -> tuple[set[Record], set[Record], str]:
    """The held-out images, those that overlap them, and how they were chosen."""
    taken = {key for record in barred for key in leakage.keys(record)}

    def groups_by(
        names_of: Callable[[Record], list[str]], links_of: Callable[[Record], list[Hashable]]
    ) -> Groups:
        names = {record: names_of(record) for record in records}
        linked = linked_groups([*names[record], *links_of(record)] for record in records)
        groups = [[records[index] for index in group] for group in linked]
        return sorted(groups, key=lambda group: fixed_order(min(names[r][0] for r in group)))

    def is_free(group: list[Record]) -> bool:
        return not barred or taken.isdisjoint(key for r in group for key in leakage.keys(r))

    parents = {record.name.rpartition("/")[0] for record in records}
    scene_of, folders = scene_names(records), []
    if len(parents) >= FEWEST_FOLDERS:
        folders = groups_by(lambda r: folder_and_scene(r, scene_of[r]), leakage.keys)
    if len(folders) >= FEWEST_FOLDERS and (held := _take(folders, is_free)):
        return held, set(), f"by scene, a folder being one ({len(folders):,} scenes)"
    scenes = groups_by(lambda record: [scene_of[record]], leakage.keys)
    held = _take(scenes, is_free)
    if barred and not held:
        held = _smallest_labelled(scenes, is_free)
    if not held:
        # A map server's "no imagery here" is the same picture in every scene, and shows no object.
        apart = groups_by(
            lambda r: [scene_of[r]], lambda r: leakage.keys(r) if len(r.boxes) else []
        )
        if held := _take(apart, is_free):
            scenes = apart
    if held:
        return held, set(), f"by scene ({len(scenes):,} scenes)"

    # Neighbours sort together, so the last tiles are one strip of ground.
    how = "from the last {}, as there are too few scenes to hold one out"
    tiles = groups_by(lambda record: [original_name(record)], leakage.keys)
    tiles.sort(key=lambda tile: natural_order(original_name(tile[0])), reverse=True)
    held = _take(tiles, is_free)
    if not held and not can_cut and len(tiles) < len(records):
        strip, left_out, order = _end_of_chain(records, leakage, barred)
        # A few large rasters are better cut than given up.
        if strip and (len(left_out) < len(strip) or not all(r.ground for r in records)):
            return strip, left_out, how.format(order)
    held = held or _smallest_labelled(scenes, is_free) or _smallest_labelled(tiles, is_free)
    left_out = overlapping_tiles(held, records)
    if held and not classes_of(set(records) - held - left_out):
        return set(), set(), ""
    return held, left_out, how.format("names")


def _end_of_chain(
    records: list[Record], leakage: Leakage, barred: set[Record]
) -> tuple[set[Record], set[Record], str]:
    """Where overlaps chain images together, some must be given up to part them.

    Of the orders that run along the chain, the one that gives up the fewest is taken.
    """
    linked = linked_groups([original_name(r), (leakage.twins[r.path],)] for r in records)
    copies = [[records[index] for index in group] for group in linked]
    near = barred | set(leakage.touching(records, _by_name(barred)) if barred else ())
    orders: dict[str, Mapping[Record, list] | None] = {
        "ground": leakage.along_the_ground(records),
        "names": {record: natural_order(original_name(record)) for record in records},
        "views": leakage.along_the_views(records),
    }
    found = []
    for name, order in orders.items():
        if order is None:
            continue
        ranked = sorted((order[group[0]], index) for index, group in enumerate(copies))
        strip = _take([copies[index] for _, index in reversed(ranked)], near.isdisjoint)
        rest = [record for record in records if record not in strip]
        left_out = {*leakage.touching(rest, _by_name(strip)), *overlapping_tiles(strip, records)}
        if strip and classes_of(set(rest) - left_out) == classes_of(records):
            found.append((strip, left_out, name))
    return min(found, key=lambda each: len(each[1]), default=(set(), set(), ""))


def _by_name(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: record.name)


def classes_of(records: Iterable[Record]) -> set[int]:
    return {label for record in records for label in record.labels.tolist()}


def _take(groups: Groups, is_free: Callable[[list[Record]], bool]) -> set[Record]:
    """The first groups that make up about the held-out share and leave every class in training.

    Empty where the groups are too coarse for that.
    """
    labels = [np.array([*classes_of(group)], np.int64) for group in groups]
    groups_left_with = np.bincount(np.concatenate(labels))
    total = sum(map(len, groups))
    held: set[Record] = set()
    in_order = [pair for pair in zip(groups, labels, strict=True) if is_free(pair[0])]
    by_size = sorted(in_order, key=lambda pair: len(pair[0]))
    for candidates, enough, most in ((in_order, HELD_OUT, 0.3), (by_size, LEAST_HELD_OUT, 0.5)):
        for group, own in candidates:
            if len(held) >= enough * total:
                return held
            fits = group[0] not in held and len(held) + len(group) <= most * total
            if fits and (held or len(own)) and (groups_left_with[own] > 1).all():
                groups_left_with[own] -= 1
                held.update(group)
    return held if len(held) >= LEAST_HELD_OUT * total else set()


def _smallest_labelled(groups: Groups, is_free: Callable[[list[Record]], bool]) -> set[Record]:
    labelled = [group for group in groups if classes_of(group)]
    free = list(filter(is_free, labelled))
    return {*min(free, key=len)} if free and len(labelled) > 1 else set()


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
