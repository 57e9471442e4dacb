"""Which ground was labelled, and whose labels hold where corrections meet older ones."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from mmrs.datasets.parsing.raw_labels import LABEL, RawLabels
from mmrs.datasets.problems import Report, quoted
from mmrs.datasets.records import Record, content_digest
from mmrs.geometry import Boxes
from mmrs.geometry.ground import holds
from mmrs.imagery.deliveries.finding import stored_file

PART_LABELLED = (
    "A raster's labels leave most of it untouched, which would be learned as background. "
    "Pass --reviewed all if nothing there is an object, or --reviewed labels to use only the "
    "ground around the labels; or outline what you reviewed in a layer with a field 'reviewed'"
)
CORRECTED = "Images whose corrected predictions replace their older labels"
NOT_READ = "Images whose saved predictions were not read, as they have labels"
UNCONFIRMED = (
    "An image has labels, and saved predictions that seem corrected but have no tick. If you "
    "checked them whole, pass --reviewed all and they replace the labels. Otherwise tick the "
    "ground that you checked, or remove that file"
)
CHECKED_TWICE = "An image's ground is corrected in two layers; remove one, or pass --layer"
_MOVED = 0.1  # px
# A raster is not asked about if it has room for few objects, or is one of a set of chips.
_FEWEST_OBJECTS_ACROSS, _LARGEST_CHIP, _FEWEST_CHIPS = 20, 1024, 10
_STEPS_PER_AREA, _MOST_STEPS = 32, 192


def with_corrections(
    older: RawLabels, corrected: RawLabels, untouched: Collection[int] = ()
) -> RawLabels:
    """The corrections on the ground that was reviewed, and the older labels on the rest.

    Args:
        untouched: The labels of classes that one of the two does not label. Their objects stay.
    """
    table, ground = older.table.copy(), corrected.reviewed
    scale = np.array(corrected.stated_size if older.fractions else (1, 1))
    table[:, :4] *= np.tile(scale, 2)
    kept = ~_centred_in(ground, table) | np.isin(table[:, LABEL], list(untouched))
    added = _centred_in(ground, corrected.table)
    added &= ~np.isin(corrected.table[:, LABEL], list(untouched))
    outlines = [
        *(
            older.outlines[row] * scale if row in older.outlines else None
            for row in np.flatnonzero(kept).tolist()
        ),
        *(corrected.outlines.get(row) for row in np.flatnonzero(added).tolist()),
    ]
    reviewed = older.reviewed
    if reviewed is not None and corrected.unlabelled <= older.unlabelled:
        reviewed = None if ground is None else reviewed.union(ground)
    return replace(
        older,
        source=corrected.source,
        table=np.concatenate([table[kept], corrected.table[added]]),
        outlines={row: points for row, points in enumerate(outlines) if points is not None},
        fractions=False,
        reviewed=reviewed,
        is_predicted=ground is None or older.is_predicted,
        is_checked=True,
        plots=[*older.plots, *corrected.plots] if older.plots and corrected.plots else (),
    )


def _centred_in(ground: Any, table: np.ndarray) -> np.ndarray:
    if ground is None:
        return np.ones(len(table), bool)
    return shapely.intersects_xy(ground, *Boxes(table[:, :4]).centres.T)


def are_in_conflict(one: RawLabels, other: RawLabels) -> bool:
    """Whether two sets of labels of one image cover the same ground, and differ."""
    ours, theirs = one.table[:, : LABEL + 1], other.table[:, : LABEL + 1]
    if ours.shape == theirs.shape and np.allclose(ours, theirs, atol=_MOVED):
        return False  # one layer, saved in two formats
    is_whole = one.reviewed is None or other.reviewed is None
    return is_whole or one.reviewed.intersection(other.reviewed).area > 1


def note_correction(image: Path, is_confirmed: bool, report: Report) -> None:
    if is_confirmed:
        report.count(CORRECTED, image)
    else:
        report.problem(image, UNCONFIRMED)


def apply_corrections(
    sources: Sequence[list[RawLabels]], classes: Sequence[str], is_confirmed: bool, report: Report
) -> list[list[RawLabels]]:
    """Return each source's labels, with checked ground in the place of older labels of it.

    Args:
        is_confirmed: Whether that also holds for predictions that only seem corrected.
    """
    plain, replacing = defaultdict(list), []
    for number, raw_labels in enumerate(sources):
        for raw in raw_labels:
            if raw.is_predicted or raw.is_checked:
                replacing.append((number, raw))
            elif stored_file(raw.image).is_file():
                plain[stored_file(raw.image).stat().st_size].append((number, raw))
    # What each set of labels has become. None is for one that is now part of another.
    now: dict[RawLabels, RawLabels | None] = {}
    for number, raw in replacing:
        for other_number, first in plain[stored_file(raw.image).stat().st_size]:
            is_settled = raw.is_predicted and other_number == number  # by its reader
            if is_settled or not _is_same_file(first.image, raw.image):
                continue
            older = now.get(first) or first
            if first.source == first.image:  # no label file: only taken for background
                if first not in now:
                    now[first], now[raw] = (
                        replace(raw, image=first.image, split=first.split),
                        None,
                    )
            elif not raw.is_checked:
                report.count(NOT_READ, first.image)
                now[raw] = None
            else:
                now[first], now[raw] = _corrected(older, replace(raw, split=first.split), classes)
                if now[first] is not older:
                    note_correction(first.image, is_confirmed or not raw.is_predicted, report)
    return [list(filter(None, (now.get(raw, raw) for raw in raw_labels))) for raw_labels in sources]


def _corrected(
    older: RawLabels, checked: RawLabels, classes: Sequence[str]
) -> tuple[RawLabels, RawLabels | None]:
    """The older labels, corrected for the classes that both label, and what the check adds."""
    apart = checked.unlabelled | (frozenset() if checked.is_predicted else older.unlabelled)
    untouched = [label for label, name in enumerate(classes) if name in apart]
    if checked.is_predicted:
        return with_corrections(older, checked, untouched), None
    if len(untouched) == len(classes):
        return older, checked
    corrected = with_corrections(older, checked, untouched)
    if older.reviewed is not None and not checked.unlabelled <= older.unlabelled:
        return corrected, checked  # whose ground the older labels cannot vouch for
    is_new = np.isin(checked.table[:, LABEL], untouched)
    rest = checked.unlabelled | (frozenset(classes) - apart)
    return corrected, replace(checked.with_rows(is_new), unlabelled=rest) if is_new.any() else None


def gather_checks(sources: Sequence[list[RawLabels]], report: Report) -> list[list[RawLabels]]:
    """Return each source's labels, with all the checks of an image in the first source that has it.

    They can then not be split apart. Checks for the same classes become one set of labels.
    """
    gathered: list[list[RawLabels]] = [[] for _ in sources]
    first_source: dict[Path, int] = {}
    for number, raw_labels in enumerate(sources):
        for raw in raw_labels:
            first_source.setdefault(raw.image, number)
    places: dict[tuple[Path, frozenset[str]], int] = {}
    for number, raw_labels in enumerate(sources):
        for raw in raw_labels:
            if not raw.is_ticked or raw.reviewed is None:
                gathered[number].append(raw)
                continue
            home = gathered[first_source[raw.image]]
            place = places.setdefault((raw.image, raw.unlabelled), len(home))
            if place == len(home):
                home.append(raw)
                continue
            if are_in_conflict(home[place], raw):
                _report_overlap(home[place], raw, report)
            home[place] = with_corrections(home[place], raw)
    return gathered


def _report_overlap(earlier: RawLabels, later: RawLabels, report: Report) -> None:
    """Random plots of two reviews may meet by chance. Two versions of a site need a choice."""
    if earlier.plots or later.plots:
        what = "Images on which two layers checked the same plot, where the later layer holds"
        report.count(what, later.image)
    else:
        files = [report.short(labels.source) for labels in (earlier, later)]
        report.problem(later.image, CHECKED_TWICE, quoted(files))


def _is_same_file(a: Path, b: Path) -> bool:
    return a == b or content_digest(a) == content_digest(b)


def settle_part_labelled(
    raw_labels: Sequence[RawLabels], answer: str | None, report: Report
) -> None:
    """Ask about each raster whose labels span under half of it, or do as `answer` says."""
    on_map = [raw for raw in raw_labels if raw.on_map and raw.stated_size]
    chips = sum(max(raw.stated_size or ()) <= _LARGEST_CHIP for raw in on_map)
    if answer == "all":
        return
    for raw in on_map:
        if raw.reviewed is not None or raw.is_predicted or not raw.stated_size:
            continue
        width, height = raw.stated_size
        boxes = Boxes(raw.table[:, :4]).clipped(0, 0, width, height)
        if not len(boxes) or (chips >= _FEWEST_CHIPS and max(width, height) <= _LARGEST_CHIP):
            continue
        span, side = boxes.joined(), float(np.median(boxes.sides.max(1)))
        share = span.areas[0] / (width * height)
        if share >= 0.5 or max(width, height) < _FEWEST_OBJECTS_ACROSS * side:
            continue
        if answer == "labels":
            raw.reviewed = shapely.box(*span.envelopes[0] + side * np.array([-1, -1, 1, 1]))
        else:
            report.problem(raw.image, PART_LABELLED, f"they span {share:.0%} of it")


def within_reviewed(record: Record, ground: Any, is_ticked: bool = False) -> Record:
    """Mark the image outside the reviewed ground as regions that are ignored for every class."""
    centres = record.objects.boxes.centres
    rest = _rectangles_outside(ground, record.width, record.height)
    if not len(rest):
        return record
    if is_ticked:
        is_outside = ~holds(ground, centres)  # as `count` decides a centre on the border
    else:
        is_outside = ~shapely.intersects_xy(ground, *centres.T)
    objects = replace(record.objects, ignored=record.objects.ignored | is_outside)
    return replace(record, objects=objects).with_regions(rest)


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
