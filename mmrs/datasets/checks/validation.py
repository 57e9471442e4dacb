"""Checks raw labels against their images, and makes records of them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from mmrs.datasets import limits
from mmrs.datasets.checks.doubles import doubled
from mmrs.datasets.checks.image_scan import ImageInfo, on_nodata
from mmrs.datasets.parsing.raw_labels import AREA, DIFFICULT, IGNORED, LABEL, RawLabels
from mmrs.datasets.parsing.shapes import ANY_CLASS, DROPPED, corners_of
from mmrs.datasets.problems import Report
from mmrs.datasets.records import Record
from mmrs.errors import UserError
from mmrs.geometry import Boxes, CoordinateError, Objects, RotatedBoxes
from mmrs.imagery.description import pixel_size, zoom_to

# Rounded fractions leave the image by less than this, which is not worth a note.
ROUNDING_PIXELS = 0.01
FEWEST_BOXES_TO_JUDGE = 10
ASTRAY = (
    "Many boxes lie mostly outside their images; the images may have been resized, or corners "
    "written where sizes belong"
)
FLAT = "Many boxes have no width or height; points have no size, so draw boxes or polygons"
EXIF_ROTATED = (
    "Images with an EXIF rotation, whose labels are taken to be drawn as a viewer shows them; see "
    "the first on the contact sheet of `mmrs data check`"
)

# For each cause of loss, the labels and rows that it hit.
Losses = dict[str, list[tuple[RawLabels, int]]]


def make_records(
    raw_labels: list[RawLabels],
    infos: Mapping[Path, ImageInfo | Exception],
    report: Report,
    as_published: bool,
) -> dict[RawLabels, Record]:
    """A record for each image that is sound. Ids are still the raw labels' own, or 0."""
    records = {}
    losses: Losses = {ASTRAY: [], FLAT: []}
    for raw in raw_labels:
        info = infos[raw.image]
        if isinstance(info, Exception):
            report_unreadable(raw.image, info, report)
        elif _fits(raw, info, report):
            name = "/".join(raw.image.parts[len(report.root.parts) :]) or raw.image.name
            records[raw] = _make_record(raw, name, info, report, losses, as_published)
            if raw.reviewed is not None:
                from mmrs.datasets.reviewing import within_reviewed

                whole = records[raw]
                records[raw] = within_reviewed(whole, raw.reviewed, raw.is_ticked)
                if records[raw] is not whole:
                    report.count("Images of which only the reviewed ground is used", raw.image)
                if outside := len(whole.boxes) - len(records[raw].boxes):
                    what = "Boxes ignored for lying outside the reviewed ground"
                    report.count(what, raw.source, number=outside)

    total = sum(len(raw.table) for raw in records)
    for cause, lost in losses.items():
        if total >= FEWEST_BOXES_TO_JUDGE and 3 * len(lost) > total:
            raw, row = lost[0]
            detail = f"the first of {len(lost):,} such boxes, out of {total:,}"
            report.problem(raw.source, cause, detail, raw.place(row))
    largest = [d.table[:, :4].max() for d in records if len(d.table) and not d.fractions]
    if largest and max(largest) <= 2:
        raw = next(d for d in records if len(d.table))
        detail = "every coordinate in the dataset is 2 or less"
        report.problem(raw.source, "Fractions where pixels belong", detail, raw.place(0))
    return records


def _fits(raw: RawLabels, info: ImageInfo, report: Report) -> bool:
    width, height = info.size
    if info.damage:
        report_unreadable(raw.image, info.damage, report)
    if width * height > limits.PIXELS_PER_IMAGE:
        cause = f"An image has more than {limits.PIXELS_PER_IMAGE:,} pixels, the limit"
        report.problem(raw.image, cause, f"{width} x {height}")
        return False
    if raw.stated_size in (None, (width, height)):
        return True
    cause = "An image is not the size that its labels state"
    if raw.stated_size == (height, width):
        cause += "; labels must refer to the upright image, after any EXIF rotation"
    stated = "{:g} x {:g}".format(*raw.stated_size)
    detail = f"it is {width} x {height}, and {report.short(raw.source)} says {stated}"
    report.problem(raw.image, cause, detail)
    return False


def report_unreadable(image: Path, error: Exception, report: Report) -> None:
    report.problem(image, "An image cannot be read", str(error).removeprefix(f"{image}: "))


def _make_record(
    raw: RawLabels, name: str, info: ImageInfo, report: Report, losses: Losses, as_published: bool
) -> Record:
    def count(what: str, rows: np.ndarray) -> None:
        if number := int(np.count_nonzero(rows)):
            report.count(what, raw.source, raw.place(int(rows.argmax())), number)

    table, size = raw.table, info.size
    written = Boxes(table[:, :4] * (size * 2) if raw.fractions else table[:, :4])
    boxes = written.clipped(0, 0, *size)
    labels, areas = table[:, LABEL], boxes.areas
    kept = labels != DROPPED
    count("Objects dropped with their class", ~kept)
    # Most images have only whole boxes, and need none of this.
    if not ((boxes.values == written.values).all() and boxes.has_area.all()):
        inverted = (written.sides < 0).any(1)
        for row in np.flatnonzero(inverted).tolist():
            detail = "{:g} x {:g} px".format(*written.sides[row])
            report.problem(raw.source, "A box has a negative size", detail, raw.place(row))
        sized, flat = kept & written.has_area, kept & ~inverted & ~written.has_area
        kept = sized & (areas > 0)
        count("Boxes dropped for having no width or height", flat)
        count("Boxes dropped for lying outside their image", sized & ~kept)
        moved = (np.abs(boxes.values - written.values) > ROUNDING_PIXELS).any(1)
        count("Boxes clipped to their image", kept & moved)
        # Features of a map rightly reach far past a raster's edge.
        astray = sized & (2 * areas < written.areas) & (not raw.on_map)
        for cause, rows in ((ASTRAY, astray), (FLAT, flat)):
            losses[cause] += [(raw, row) for row in np.flatnonzero(rows).tolist()]

    any_class = labels == ANY_CLASS
    ignored = any_class | (table[:, IGNORED] > 0)
    corners = _corners(raw, written, info)
    if corners is not None:
        # Four corners on a slanting line have an envelope, but no area.
        is_line = RotatedBoxes.of_corners(corners).areas < ROUNDING_PIXELS * written.sides.max(1)
        is_line &= [len(raw.outlines.get(row, ())) == 4 for row in range(len(table))]
        count("Boxes dropped for having no width or height", kept & is_line)
        losses[FLAT] += [(raw, row) for row in np.flatnonzero(kept & is_line).tolist()]
        kept &= ~is_line
    if info.grid and not info.damage and kept.any():
        empty = np.zeros_like(kept)
        try:
            empty[kept] = on_nodata(raw.image, boxes.values[kept])
        except UserError as error:
            report_unreadable(raw.image, error, report)
        count("Boxes dropped for lying wholly on nodata", empty)
        kept &= ~empty
    if not as_published and np.count_nonzero(own := kept & ~ignored) > 1:
        twice = np.zeros_like(kept)
        turned = None if corners is None else corners[own]
        twice[own] = doubled(written.values[own], labels[own], turned)
        count("Boxes dropped for doubling another of their class", twice)
        kept &= ~twice
    difficult = table[:, DIFFICULT] > 0
    count("Crowds and ignored regions, which are neither trained on nor scored", kept & ignored)
    count(
        "Objects marked difficult, which are trained on and scored like the others",
        kept & difficult,
    )
    if info.is_turned:
        report.count(EXIF_ROTATED, raw.image)

    stated = table[:, AREA] > 0
    return Record(
        path=raw.image,
        name=name,
        image_id=0 if raw.image_id is None else raw.image_id,
        width=size[0],
        height=size[1],
        objects=Objects.of(boxes[kept], np.maximum(labels[kept], 0), ignored=ignored[kept]),
        areas=np.where(stated, table[:, AREA], areas)[kept] if stated.any() else None,
        corners=None if corners is None else corners[kept],
        difficult=difficult[kept] if difficult.any() else None,
        any_class=any_class[kept] if any_class.any() else None,
        is_turned=info.is_turned,
        unlabelled=raw.unlabelled,
        sampling=raw.sampling,
        plots=raw.plots,
    )


def _corners(raw: RawLabels, written: Boxes, info: ImageInfo) -> np.ndarray | None:
    """None where every label is its own upright box."""
    if not raw.outlines:
        return None
    upright = written.corners
    corners = upright.copy()
    aspect = 1.0
    with suppress(CoordinateError):  # which is reported where the place matters
        if sides := info.grid and pixel_size(info.grid):
            aspect = zoom_to(sides[0], sides)[1]
    for row, points in raw.outlines.items():
        corners[row] = corners_of(points * info.size if raw.fractions else points, aspect)
    gaps = np.abs(upright[:, :, None] - corners[:, None]).max(3).min(2)
    return corners if gaps.max() > ROUNDING_PIXELS else None
