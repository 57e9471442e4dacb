"""A few views of a dataset that show every class, at a scale where objects can be seen."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mmrs.datasets.records import Record
from mmrs.datasets.splits import fixed_order
from mmrs.imagery import letterbox, read_image

VIEWS = 12
VIEW_SIDE = 512
# A view is narrowed until a typical object in it has this side, in the view's pixels.
LEGIBLE_SIDE = 16
WIDEST_WINDOW = 4096


def sample_views(records: Sequence[Record]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Square RGB pictures, each with its boxes and labels. The rarest classes come first."""
    labelled = sorted((r for r in records if len(r.boxes)), key=lambda r: fixed_order(r.name))
    first_with: dict[int, Record] = {}
    images_with: Counter[int] = Counter()
    for record in labelled:
        for label in set(record.labels.tolist()):
            first_with.setdefault(label, record)
            images_with[label] += 1
    centres: dict[Record, int] = {}
    for label in sorted(first_with, key=lambda label: (images_with[label], label)):
        centres.setdefault(first_with[label], int((first_with[label].labels == label).argmax()))
    for record in labelled[:VIEWS]:
        centres.setdefault(record, 0)
    views = list(centres.items())[:VIEWS]
    # A few large scenes fill the sheet with views of different objects.
    for record in (r for r in labelled[:VIEWS] if 2 * _window_side(r) < max(r.width, r.height)):
        count = min(VIEWS // len(labelled), len(record.boxes))
        views += [(record, len(record.boxes) * step // count) for step in range(1, count)]
    return (_view(record, index) for record, index in views[:VIEWS])


def _window_side(record: Record) -> int:
    typical = np.median(np.sqrt(record.sizes.prod(1)))
    return int(np.clip(typical * VIEW_SIDE / LEGIBLE_SIDE, VIEW_SIDE / 2, WIDEST_WINDOW))


def _view(record: Record, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    bounds = np.array([record.width, record.height])
    size = np.minimum(_window_side(record), bounds)
    centre = (record.boxes[index, :2] + record.boxes[index, 2:]) / 2
    corner = np.clip(centre - size / 2, 0, bounds - size).astype(int)
    (x, y), (width, height) = corner.tolist(), size.tolist()
    picture, placed = letterbox(read_image(record.path, (x, y, width, height)), VIEW_SIDE)
    boxes = (record.boxes - np.tile(corner, 2)).clip(0, np.tile(size, 2))
    shown = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return picture, placed.apply(boxes[shown]), record.labels[shown]
