"""Checked plots as images of their own, so that no work goes into the ground between them."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from mmrs.datasets.records import LabelledData, Record, content_digest
from mmrs.datasets.splits.holding_out import HELD_OUT, classes_of, fixed_order
from mmrs.datasets.splits.lone_scene import cut_out, trained_parts
from mmrs.datasets.splits.scenes import linked_groups
from mmrs.geometry import Boxes, Georeference
from mmrs.imagery import Window, open_scene

_MOST_HELD_OUT = 0.5


def cut_plots(
    data: LabelledData, trained_on: Collection[str] = (), by_ground: bool = True
) -> LabelledData:
    """Where no scene could be held out, a fifth of the plots are.

    Args:
        by_ground: False is for a stored run with no manifest, which minded only one date's plots.
    """
    if not any(record.plots for record in data.all_records):
        return data
    ids, splits = count(1), {}
    for name, records in data.splits.items():
        parts = (part for record in records for part in _plots_of(record))
        splits[name] = [replace(part, image_id=next(ids)) for part in parts]
    plots = sum(len(record.plots) for record in data.all_records)
    data = replace(data, splits=splits, notes=[*data.notes, f"Checked plots: {plots:,}."])
    if data.roles.val:
        return data
    every = sorted(splits.get("train", ()), key=lambda record: fixed_order(record.name))
    groups = _on_shared_ground(every) if by_ground else [[r] for r in every if _is_apart(r)]
    free = [
        group
        for group in groups
        if all(record.cut_from and not is_trained_on(record, trained_on) for record in group)
    ]
    held = _take(free, every, keeps_classes=by_ground)
    rest = [record for record in splits.get("train", ()) if record not in held]
    if not (classes_of(held) and classes_of(rest)):
        why = "Too few of the checked plots have objects, and are new to the model: check more."
        return replace(data, why_no_val=why)
    note = f"{len(held):,} of the plots are held out for validation."
    return data.with_val({"train": rest, "val": held}, note)


def is_trained_on(record: Record, trained_on: Collection[str]) -> bool:
    """Whether a model has learned from any of an image, or of a window onto one."""
    trained = trained_parts(record.cut_from or record, trained_on)
    return bool(Boxes.from_xywh(_window_of(record)).overlap(trained).any())


def _plots_of(record: Record) -> list[Record]:
    return [cut_out(record, window) for window in dict.fromkeys(record.plots)] or [record]


def _window_of(record: Record) -> Window:
    return record.window or (0, 0, record.width, record.height)


def _take(free: list[list[Record]], every: list[Record], keeps_classes: bool) -> list[Record]:
    """The first groups that make up the held-out share."""
    wanted = max(1, round(HELD_OUT * len(every)))
    most = max(1, _MOST_HELD_OUT * len(every))
    # One with objects comes first, or there would be nothing to score.
    first = next((group for group in free if classes_of(group) and len(group) <= most), [])
    labels = np.array([label for record in every for label in set(record.labels.tolist())], int)
    plots_left_with = np.bincount(labels)
    held: list[Record] = []
    for group in [first, *(group for group in free if group is not first)]:
        its = np.array([label for r in group for label in set(r.labels.tolist())], int)
        after = plots_left_with - np.bincount(its, minlength=len(plots_left_with))
        empties_a_class = keeps_classes and (after[its] == 0).any()
        if len(held) < wanted and len(held) + len(group) <= most and not empties_a_class:
            held, plots_left_with = held + group, after
    return held


def _on_shared_ground(records: Sequence[Record]) -> list[list[Record]]:
    """Group the images that overlap, on any date and in any layer, keeping their order."""
    from rasterio import Affine

    from mmrs.geometry.ground import Footprints

    @cache
    def place_of(scene: Path) -> tuple[Hashable, Georeference]:
        """A picture with no place overlaps only its own copies, in its pixels."""
        with open_scene(scene) as opened:
            grid = opened.georeference
        if grid.transform:
            return grid.crs is None, grid
        return content_digest(scene), Georeference(grid.width, grid.height, Affine.identity())

    comparable: dict[Hashable, dict[int, Georeference]] = defaultdict(dict)
    for index, record in enumerate(records):
        space, grid = place_of((record.cut_from or record).path)
        x, y, width, height = _window_of(record)
        corner = grid.transform @ Affine.translation(x, y)
        comparable[space][index] = Georeference(width, height, corner, grid.crs)
    links = [[index] for index in range(len(records))]
    for grids in comparable.values():
        indices = list(grids)
        for one, other in Footprints.together(list(grids.values())).overlaps(least=0.001):
            links[indices[one]].append(indices[other])
    return [[records[index] for index in group] for group in linked_groups(links)]


def _is_apart(plot: Record) -> bool:
    """Plots of two reviews may overlap."""
    if not (plot.cut_from and plot.window):
        return False
    others = Boxes.from_xywh([window for window in plot.cut_from.plots if window != plot.window])
    return not Boxes.from_xywh(plot.window).overlap(others).any()
