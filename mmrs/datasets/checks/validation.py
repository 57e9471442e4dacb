"""Checks drafts against their images, and makes records of them."""

from pathlib import Path

import numpy as np

from mmrs.datasets import limits
from mmrs.datasets.discovery.folder import Folder
from mmrs.datasets.formats.drafts import Draft
from mmrs.datasets.problems import Report
from mmrs.datasets.records import Record
from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects
from mmrs.imagery import check_complete

# Rounded fractions leave the image by less than this, which is not worth a note.
ROUNDING_PIXELS = 0.01
FEWEST_BOXES_TO_JUDGE = 10


def make_records(drafts: list[Draft], folder: Folder, report: Report) -> dict[Draft, Record]:
    """A record for each draft whose image is sound. Ids are still the drafts' own, or 0."""
    records = {}
    astray: list[tuple[Draft, int]] = []
    for draft in drafts:
        if size := _checked_size(draft, report):
            name = folder.name_of(draft.image)
            records[draft] = _make_record(draft, name, size, report, astray)

    # Features of a map rightly reach far past a raster's edge.
    astray = [(draft, row) for draft, row in astray if draft.unit != "feature"]
    total = sum(len(draft.table) for draft in records)
    if total >= FEWEST_BOXES_TO_JUDGE and 3 * len(astray) > total:
        draft, row = astray[0]
        report.problem(
            draft.source,
            "Many boxes lie mostly outside their images; the images may have been resized, or "
            "corners written where sizes belong",
            f"the first of {len(astray):,} such boxes, out of {total:,}",
            draft.place(row),
        )
    largest = [d.table[:, :4].max() for d in records if len(d.table) and not d.fractions]
    if largest and max(largest) <= 2:
        draft = next(d for d in records if len(d.table))
        detail = "every coordinate in the dataset is 2 or less"
        report.problem(draft.source, "Fractions where pixels belong", detail, draft.place(0))
    return records


def _checked_size(draft: Draft, report: Report) -> tuple[int, int] | None:
    try:
        width, height = check_complete(draft.image)
    except (UserError, OSError) as error:
        report_unreadable(draft.image, error, report)
        return None
    if width * height > limits.PIXELS_PER_IMAGE:
        cause = f"An image has more than {limits.PIXELS_PER_IMAGE:,} pixels, the limit"
        report.problem(draft.image, cause, f"{width} x {height}")
        return None
    if draft.stated_size in (None, (width, height)):
        return width, height
    cause = "An image is not the size that its labels state"
    if draft.stated_size == (height, width):
        cause += "; labels must refer to the upright image, after any EXIF rotation"
    stated = "{:g} x {:g}".format(*draft.stated_size)
    detail = f"it is {width} x {height}, and {report.short(draft.source)} says {stated}"
    report.problem(draft.image, cause, detail)
    return None


def report_unreadable(image: Path, error: Exception, report: Report) -> None:
    report.problem(image, "An image cannot be read", str(error).removeprefix(f"{image}: "))


def _make_record(
    draft: Draft, name: str, size: tuple[int, int], report: Report, astray: list[tuple[Draft, int]]
) -> Record:
    def count(what: str, rows: np.ndarray) -> None:
        if rows.any():
            report.count(what, draft.source, draft.place(int(rows.argmax())), int(rows.sum()))

    values = draft.table[:, :4]
    written = Boxes(values * (size * 2) if draft.fractions else values)
    boxes = written.clipped(0, 0, *size)
    written_sizes, written_areas, areas = written.sides, written.areas, boxes.areas

    inverted = (written_sizes < 0).any(1)
    for row in np.flatnonzero(inverted).tolist():
        detail = "{:g} x {:g} px".format(*written_sizes[row])
        report.problem(draft.source, "A box has a negative size", detail, draft.place(row))
    sized = ~inverted & (written_areas > 0)
    kept = sized & (areas > 0)
    crowd = draft.table[:, 5] > 0
    clipped = kept & (np.abs(boxes.values - written.values) > ROUNDING_PIXELS).any(1)
    count("Boxes dropped for having no width or height", ~inverted & ~sized)
    count("Boxes dropped for lying outside their image", sized & ~kept)
    count("Boxes clipped to their image", clipped)
    count("Crowd regions, which are neither trained on nor scored", kept & crowd)
    astray += [(draft, int(row)) for row in np.flatnonzero(sized & (2 * areas < written_areas))]

    stated_areas = draft.table[:, 6]
    stated = stated_areas > 0
    return Record(
        path=draft.image,
        name=name,
        image_id=0 if draft.image_id is None else draft.image_id,
        width=size[0],
        height=size[1],
        objects=Objects.of(boxes[kept], draft.table[kept, 4], ignored=crowd[kept]),
        areas=np.where(stated, stated_areas, areas)[kept] if stated.any() else None,
        ground=draft.ground,
    )
