"""A few views of a dataset that show every class, at a scale where objects can be seen."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mmrs.datasets.records import Record
from mmrs.datasets.splits.holding_out import fixed_order
from mmrs.geometry import Objects
from mmrs.imagery import letterbox, read_image

VIEWS = 12
VIEW_SIDE = 512
# A view is narrowed until a typical object in it has this side, in the view's pixels.
LEGIBLE_SIDE = 16
WIDEST_WINDOW = 4096

Choice = Sequence[int | str] | None


def sample_views(
    records: Sequence[Record], bands: Choice = None
) -> Iterator[tuple[np.ndarray, Objects, str]]:
    """Square RGB pictures, each with its objects and its image's name.

    One with an EXIF rotation comes first, as only an eye can check it, and then the rarest classes.
    """
    labelled = sorted((r for r in records if len(r.boxes)), key=lambda r: fixed_order(r.name))
    first_with: dict[int, Record] = {}
    images_with: Counter[int] = Counter()
    for record in labelled:
        for label in set(record.labels.tolist()):
            first_with.setdefault(label, record)
            images_with[label] += 1
    centres = {record: 0 for record in [r for r in labelled if r.is_turned][:1]}
    for label in sorted(first_with, key=lambda label: (images_with[label], label)):
        centres.setdefault(first_with[label], int((first_with[label].labels == label).argmax()))
    for record in labelled[:VIEWS]:
        centres.setdefault(record, 0)
    views = list(centres.items())[:VIEWS]
    # A few large scenes fill the sheet with views of different objects.
    for record in (r for r in labelled[:VIEWS] if 2 * _window_side(r) < max(r.width, r.height)):
        count = min(VIEWS // len(labelled), len(record.boxes))
        views += [(record, len(record.boxes) * step // count) for step in range(1, count)]
    return ((*_view(record, index, bands), record.name) for record, index in views[:VIEWS])


def _window_side(record: Record) -> int:
    typical = np.median(np.sqrt(record.counted.boxes.areas))
    return int(np.clip(typical * VIEW_SIDE / LEGIBLE_SIDE, VIEW_SIDE / 2, WIDEST_WINDOW))


def _view(record: Record, index: int, bands: Choice) -> tuple[np.ndarray, Objects]:
    image, shown = window_around(record, index, _window_side(record), bands)
    picture, placed = letterbox(image, VIEW_SIDE)
    return picture, shown.mapped(placed.matrix)


def window_around(
    record: Record, index: int, side: int, bands: Choice = None
) -> tuple[np.ndarray, Objects]:
    """The pixels around one of an image's objects, and the objects in them."""
    bounds = np.array([record.width, record.height])
    size = np.minimum(side, bounds)
    corner = np.clip(record.counted.boxes.centres[index] - size / 2, 0, bounds - size).astype(int)
    (x, y), (width, height) = corner.tolist(), size.tolist()
    shown = record.counted.moved(-x, -y).inside(width, height)
    return read_image(record.path, (x, y, width, height), bands), shown
