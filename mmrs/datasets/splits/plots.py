"""Checked plots as images of their own, so that no work goes into the ground between them."""

from collections.abc import Collection
from dataclasses import replace
from itertools import count

from mmrs.datasets.records import LabelledData, Record
from mmrs.datasets.splits.holding_out import HELD_OUT, fixed_order
from mmrs.datasets.splits.lone_scene import cut_out, trained_parts
from mmrs.geometry import Boxes


def cut_plots(data: LabelledData, trained_on: Collection[str] = ()) -> LabelledData:
    """Where no scene could be held out, a fifth of the plots are."""
    if not any(record.plots for record in data.all_records):
        return data
    ids, splits = count(1), {}
    for name, records in data.splits.items():
        parts = (p for r in records for p in [cut_out(r, w) for w in dict.fromkeys(r.plots)] or [r])
        splits[name] = [replace(part, image_id=next(ids)) for part in parts]
    plots = sum(len(record.plots) for record in data.all_records)
    data = replace(data, splits=splits, notes=[*data.notes, f"Checked plots: {plots:,}."])
    if data.roles.val:
        return data
    every = sorted(splits.get("train", ()), key=lambda record: fixed_order(record.name))
    free = [r for r in every if r.cut_from and not is_trained_on(r, trained_on) and _is_apart(r)]
    # One with objects comes first, or there would be nothing to score.
    first = [record for record in free if len(record.boxes)][:1]
    held = [*dict.fromkeys(first + free)][: max(1, round(HELD_OUT * len(every)))]
    rest = [record for record in splits.get("train", ()) if record not in held]
    if not (first and any(len(record.boxes) for record in rest)):
        why = "Too few of the checked plots have objects, and are new to the model: check more."
        return replace(data, why_no_val=why)
    note = f"{len(held):,} of the plots are held out for validation."
    return data.with_val({"train": rest, "val": held}, note)


def is_trained_on(record: Record, trained_on: Collection[str]) -> bool:
    """Whether a model has learned from any of an image, or of a window onto one."""
    window = Boxes.from_xywh(record.window or (0, 0, record.width, record.height))
    return bool(window.overlap(trained_parts(record.cut_from or record, trained_on)).any())


def _is_apart(plot: Record) -> bool:
    """Plots of two reviews may overlap."""
    assert plot.cut_from and plot.window
    others = Boxes.from_xywh([each for each in plot.cut_from.plots if each != plot.window])
    return not Boxes.from_xywh(plot.window).overlap(others).any()
