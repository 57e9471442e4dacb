"""A dataset of one scene: a strip of its ground is held out for validation.

Each part is a small VRT file in the user's cache folder, which points at the scene's pixels.
"""

from collections.abc import Collection
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from mmrs.datasets.records import (
    LabelledData,
    Record,
    content_digest,
    trained_windows,
    window_mark,
)
from mmrs.datasets.splits.holding_out import HELD_OUT
from mmrs.files import cached_file
from mmrs.geometry import Boxes, Objects
from mmrs.imagery import Window, open_scene
from mmrs.imagery.deliveries.finding import raster_file

# A smaller picture with no place on the map is a photo, not a scene.
SMALLEST_PLAIN_SCENE = 1500
NARROWEST_PART = 16
CUTS_TRIED = 33


def is_lone_scene(data: LabelledData) -> bool:
    """Whether nothing is there to validate on, and the training images can be cut."""
    records = data.splits.get("train", [])
    if any(record.cut_from for record in records):
        return False
    if data.roles.val or sum(len(r.boxes) for r in records) < 2 or not find_spec("rasterio"):
        return False
    if all(record.ground for record in records):
        return True
    first = records[0]
    large = max(first.width, first.height) >= SMALLEST_PLAIN_SCENE
    return len(records) == 1 and large and not first.is_turned


def cut_lone_scene(data: LabelledData, trained_on: Collection[str] = ()) -> LabelledData:
    """Cut across the labels' longer extent, with about a fifth of them beyond the cut."""
    records = data.splits["train"]
    # Several images of the same ground are cut along one line, drawn on the first.
    to_first = [_to_pixels_of(records[0], record) for record in records]
    pairs = zip(records, to_first, strict=True)
    boxes = Boxes.concatenate([record.counted.boxes.mapped(matrix) for record, matrix in pairs])
    axis = int(np.ptp(boxes.centres, axis=0).argmax())
    # Ground that an earlier run trained on stays on the training side.
    trained = [trained_parts(record, trained_on) for record in records]
    reach = Boxes.concatenate([w.mapped(m) for w, m in zip(trained, to_first, strict=True)])
    ends = np.ceil(reach.envelopes[:, 2:].max(0, initial=-np.inf) - 1e-3)
    if not (boxes.centres[:, axis] > ends[axis]).any():
        axis = 1 - axis
    cut = int(max(_choose_cut(*boxes.envelopes[:, axis::2].T), ends[axis]))

    parts: dict[str, list[Record]] = {"train": [], "val": []}
    for record, matrix in zip(records, to_first, strict=True):
        for split, window in _windows(record, matrix[axis], cut).items():
            parts[split].append(cut_out(record, window))
    counts = [sum(len(record.boxes) for record in part) for part in parts.values()]
    if not all(counts):
        return data
    note = (
        "The data shows one scene, so a strip of it is held out for validation: "
        f"{counts[0]:,} boxes to train on, {counts[1]:,} to validate on."
    )
    if lost := len(boxes) - sum(counts):
        note += f" Boxes lost on the cut: {lost:,}."
    return data.with_val(parts, note)


def trained_parts(record: Record, trained_on: Collection[str]) -> Boxes:
    digest = content_digest(record.path) if trained_on else ""
    return Boxes.from_xywh(trained_windows(digest, trained_on, record.width, record.height))


def _to_pixels_of(first: Record, record: Record) -> np.ndarray:
    """The (2, 3) matrix from the pixels of `record` to those of `first`."""
    if record is first:
        return np.eye(2, 3)
    corners = np.array([[0, 0], [record.width, 0], [0, record.height]], np.float64)
    with open_scene(first.path) as target, open_scene(record.path) as source:
        grid = source.georeference
        moved = target.georeference.to_pixels(grid.to_map(corners), grid.crs)
    return np.linalg.solve(np.column_stack([corners, np.ones(3)]), moved).T


def _choose_cut(starts: np.ndarray, ends: np.ndarray) -> int:
    """Choose a line that holds out about the right share, and crosses the fewest boxes."""
    shares = 1 - HELD_OUT * np.linspace(0.75, 1.25, CUTS_TRIED)
    cuts = np.floor(np.quantile(starts, shares, method="higher"))
    crossed = np.array([((starts < cut) & (cut < ends)).sum() for cut in cuts])
    return int(cuts[np.lexsort((np.abs(shares - 1 + HELD_OUT), crossed))[0]])


def _windows(record: Record, row: np.ndarray, cut: int) -> dict[str, Window]:
    """The parts of an image where `row @ (x, y, 1)` is below `cut`, and above it."""
    size = (record.width, record.height)
    axis = int(np.abs(row[:2]).argmax())
    crossings = (cut - row[2] - row[1 - axis] * np.array([0, size[1 - axis]])) / row[axis]
    crossings = crossings.round(3).clip(0, size[axis])
    spans = [(0, int(np.floor(crossings.min()))), (int(np.ceil(crossings.max())), size[axis])]
    return {
        split: (start, 0, end - start, size[1]) if axis == 0 else (0, start, size[0], end - start)
        for split, (start, end) in zip(
            ("train", "val"), spans[:: int(np.sign(row[axis]))], strict=True
        )
        if end - start >= NARROWEST_PART
    }


def cut_out(record: Record, window: Window) -> Record:
    """A box on the cut belongs to the side with its centre, and is ignored on the other."""
    x, y, width, height = window
    if (width, height) == (record.width, record.height):
        return record
    moved = record.objects.moved(-x, -y)
    centres = moved.boxes.centres
    is_own = ((centres >= 0) & (centres < [width, height])).all(1)
    clipped = moved.boxes.clipped(0, 0, width, height)
    return replace(
        record,
        path=write_window(raster_file(record.path), window),
        name=record.name + window_mark(window),
        width=width,
        height=height,
        objects=replace(moved, boxes=clipped, ignored=moved.ignored | ~is_own),
        areas=None,
        corners=None if record.corners is None else record.corners - [x, y],
        cut_from=record,
        window=window,
        plots=(),
    ).with_rows(clipped.has_area)


def in_whole_scenes(records: list[Record]) -> list[Record]:
    """Return the scenes that these were cut from. All the other ground is ignored in them."""
    parts: dict[Record, list[Record]] = {}
    for part in records:
        parts.setdefault(part.cut_from or part, []).append(part)
    return [_only_in(whole, own) if own[0].window else whole for whole, own in parts.items()]


def _only_in(whole: Record, parts: list[Record]) -> Record:
    windows = [part.window for part in parts if part.window]
    centres, ends = whole.objects.boxes.centres, Boxes.from_xywh(windows).values
    is_within = (centres[:, None] >= ends[:, :2]) & (centres[:, None] < ends[:, 2:])
    is_own = np.any(np.all(is_within, 2), 1)
    (x1, y1, x2, y2), right, bottom = ends[0], whole.width, whole.height
    sides: Any = [
        [0, 0, x1, bottom],
        [x2, 0, right, bottom],
        [0, 0, right, y1],
        [0, y2, right, bottom],
    ]
    if whole.plots:  # the ground between them is ignored already
        sides = Boxes.from_xywh([each for each in whole.plots if each not in windows]).values
    rest = Objects.of(sides, ignored=True).inside(right, bottom)
    limited = replace(whole.objects, ignored=whole.objects.ignored | ~is_own)
    return replace(whole, image_id=parts[0].image_id, objects=limited).with_regions(rest.boxes)


def write_window(source: Path, window: Window) -> Path:
    from rasterio import shutil
    from rasterio.io import MemoryFile

    from mmrs.imagery.gdal import open_local

    with (
        open_local(source) as raster,
        MemoryFile(ext="vrt") as whole,
        MemoryFile(ext="vrt") as part,
    ):
        # By way of a stand-in, since a file's name may hold the '?' that ends one in vrt://.
        shutil.copy(raster, whole.name, driver="VRT")
        part_of = f"vrt://{whole.name}?srcwin={','.join(map(str, window))}"
        shutil.copy(part_of, part.name, driver="VRT")
        text = part.read().replace(whole.name.encode(), escape(str(source)).encode())
    # So that the window is another file once the scene has changed.
    return cached_file("windows", ".vrt", text + f"<!-- {content_digest(source)} -->".encode())
