"""Which ground was labelled, and whose labels hold where corrections meet older ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.parsing.raw_labels import RawLabels
from mmrs.datasets.problems import Report
from mmrs.datasets.records import Record, content_digest
from mmrs.geometry import Boxes, Objects
from mmrs.imagery.deliveries.finding import stored_file

PART_LABELLED = (
    "A raster's labels leave most of it untouched, which would be learned as background. "
    "Pass --reviewed all if nothing there is an object, or --reviewed labels to use only the "
    "ground around the labels; or outline what you reviewed in a layer with a field 'reviewed'"
)
CORRECTED = "Images whose corrected predictions replace their older labels"
NOT_READ = "Images whose saved predictions were not read, as they have labels"
# A raster is not asked about if it has room for few objects, or is one of a set of chips.
_FEWEST_OBJECTS_ACROSS, _LARGEST_CHIP, _FEWEST_CHIPS = 20, 1024, 10
_STEPS_PER_AREA, _MOST_STEPS = 32, 192


def with_corrections(older: RawLabels, corrected: RawLabels) -> RawLabels:
    """The corrections on the ground that was reviewed, and the older labels on the rest."""
    table, ground = older.table.copy(), corrected.reviewed
    scale = np.array(corrected.stated_size if older.fractions else (1, 1))
    table[:, :4] *= np.tile(scale, 2)
    kept = ~_centred_in(ground, table)
    added = _centred_in(ground, corrected.table)
    outlines = [
        *(
            older.outlines[row] * scale if row in older.outlines else None
            for row in np.flatnonzero(kept).tolist()
        ),
        *(corrected.outlines.get(row) for row in np.flatnonzero(added).tolist()),
    ]
    is_whole = ground is None or older.reviewed is None
    return replace(
        older,
        source=corrected.source,
        table=np.concatenate([table[kept], corrected.table[added]]),
        outlines={row: points for row, points in enumerate(outlines) if points is not None},
        fractions=False,
        reviewed=None if is_whole else older.reviewed.union(ground),
        is_predicted=ground is None or older.is_predicted,
        is_corrected=True,
        plots=[*older.plots, *corrected.plots] if older.plots and corrected.plots else (),
    )


def _centred_in(ground: Any, table: np.ndarray) -> np.ndarray:
    if ground is None:
        return np.ones(len(table), bool)
    return shapely.intersects_xy(ground, *Boxes(table[:, :4]).centres.T)


def apply_corrections(sources: Sequence[list[RawLabels]], report: Report) -> None:
    """Move each corrected image's boxes into another source's draft of it, or of a copy of it."""
    by_size = defaultdict(list)
    for drafts in sources:
        for index, draft in enumerate(drafts):
            if not draft.is_predicted and stored_file(draft.image).is_file():
                by_size[stored_file(draft.image).stat().st_size].append((drafts, index))
    for own in sources:
        settled = set()
        for draft in [each for each in own if each.is_predicted]:
            for drafts, index in by_size[stored_file(draft.image).stat().st_size]:
                older = drafts[index]
                if drafts is own or not _is_same_file(older.image, draft.image):
                    continue
                if older.source == older.image:  # no label file: only taken for background
                    drafts[index] = replace(draft, image=older.image, split=older.split)
                elif draft.is_corrected:
                    drafts[index] = with_corrections(older, draft)
                    report.count(CORRECTED, older.image)
                else:
                    report.count(NOT_READ, older.image)
                settled.add(draft)
        own[:] = [draft for draft in own if draft not in settled]


def _is_same_file(a: Path, b: Path) -> bool:
    return a == b or content_digest(a) == content_digest(b)


def settle_part_labelled(drafts: Sequence[RawLabels], answer: str | None, report: Report) -> None:
    """Ask about each raster whose labels span under half of it, or do as `answer` says."""
    on_map = [draft for draft in drafts if draft.on_map and draft.stated_size]
    chips = sum(max(draft.stated_size or ()) <= _LARGEST_CHIP for draft in on_map)
    for draft in on_map if answer != "all" else ():
        if draft.reviewed is not None or draft.is_predicted or not draft.stated_size:
            continue
        width, height = draft.stated_size
        boxes = Boxes(draft.table[:, :4]).clipped(0, 0, width, height)
        if not len(boxes) or (chips >= _FEWEST_CHIPS and max(width, height) <= _LARGEST_CHIP):
            continue
        span, side = boxes.joined(), float(np.median(boxes.sides.max(1)))
        share = span.areas[0] / (width * height)
        if share >= 0.5 or max(width, height) < _FEWEST_OBJECTS_ACROSS * side:
            continue
        if answer == "labels":
            draft.reviewed = shapely.box(*span.envelopes[0] + side * np.array([-1, -1, 1, 1]))
        else:
            report.problem(draft.image, PART_LABELLED, f"they span {share:.0%} of it")


def within_reviewed(record: Record, ground: Any) -> Record:
    """Mark the rest of the image as regions that are ignored for every class."""
    rest = _rectangles_outside(ground, record.width, record.height)
    if not len(rest):
        return record
    is_outside = ~shapely.intersects_xy(ground, *record.objects.boxes.centres.T)
    objects = replace(record.objects, ignored=record.objects.ignored | is_outside)
    no, count = np.zeros(len(rest), bool), len(objects)
    more = {"areas": rest.areas, "corners": rest.corners, "difficult": no}
    columns: dict[str, Any] = {
        key: np.concatenate([getattr(record, key), added])
        for key, added in more.items()
        if getattr(record, key) is not None
    }
    any_class = np.zeros(count, bool) if record.any_class is None else record.any_class
    return replace(
        record,
        objects=Objects.concatenate([objects, Objects.of(rest, ignored=True)]),
        any_class=np.concatenate([any_class, ~no]),
        **columns,
    )


def _rectangles_outside(ground: Any, width: int, height: int) -> Boxes:
    """Every largest rectangle of grid cells that are not wholly reviewed.

    They overlap, because a metric excuses a detection only if half of it lies in one region.
    """
    xs, ys = (_grid_lines(ground, axis, size) for axis, size in enumerate((width, height)))
    cells = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None])
    grown = ground.buffer(1, join_style="mitre")  # for the lines were rounded
    shapely.prepare(grown)
    is_out = np.pad(~shapely.covers(grown, cells), 1)
    found = []
    for top in range(1, len(ys)):
        columns = is_out[top].copy()
        if not (columns & ~is_out[top - 1]).any():
            continue  # every rectangle from here reaches higher
        for bottom in range(top, len(ys)):
            columns &= is_out[bottom]
            if (columns & ~is_out[bottom + 1]).any():
                for left, right in np.flatnonzero(np.diff(columns)).reshape(-1, 2) + 1:
                    if not is_out[[top - 1, bottom + 1], left:right].all(1).any():
                        found.append([xs[left - 1], ys[top - 1], xs[right - 1], ys[bottom]])
    return Boxes(found)


def _grid_lines(ground: Any, axis: int, size: int) -> np.ndarray:
    """Return lines along each area's bounds, and closely across it for its slanted edges."""
    ends = shapely.bounds(shapely.get_parts(ground))[:, axis::2]
    lines = np.unique(
        np.linspace(ends[:, 0], ends[:, 1], _STEPS_PER_AREA + 1).round().clip(0, size)
    )
    return np.unique(
        [0, size, *lines[:: 1 + len(lines) // _MOST_STEPS], *np.unique(ends.round().clip(0, size))][
            : 3 * _MOST_STEPS
        ]
    )
