"""A stand-in detector returns the true boxes clipped to each tile, so the truth is the oracle."""

import json

import numpy as np
import pytest

from mmrs.geometry import Objects
from mmrs.inference import merging
from mmrs.inference.merging import merge_in_parts, merge_tiles


def shifted_grid(size, tile, overlap, offset):
    starts = [range(-shift, size - overlap, tile - overlap) for shift in offset]
    return np.array([(x, y, x + tile, y + tile) for y in starts[1] for x in starts[0]]).clip(
        0, size
    )


def merge_clipped(boxes, labels, tiles, size, rng, jitter=0.0):
    views = []
    for x1, y1, x2, y2 in tiles:
        seen = (boxes + rng.uniform(-jitter, jitter, boxes.shape)).clip([x1, y1] * 2, [x2, y2] * 2)
        views.append(Objects.of(seen, labels, rng.uniform(0.3, 1, len(boxes))).inside(size, size))
    return merge_tiles(tiles, views, (size, size))


def as_rows(boxes, labels):
    return sorted(np.column_stack([boxes, labels]).tolist())


@pytest.mark.parametrize("seed", range(60))
def test_every_object_returns_once_in_crowded_random_layouts(seed):
    rng = np.random.default_rng(seed)
    size, largest = 400, int(rng.integers(4, 50))
    corners = rng.uniform(0, size - 2, (int(rng.integers(1, 400)), 2))
    boxes = np.hstack([corners, corners + rng.uniform(2, largest, corners.shape)]).clip(0, size)
    if seed % 2:  # on whole pixels, boxes touch seams and share edges
        boxes = np.floor(boxes)
    labels = rng.integers(0, 1 + seed % 3, len(boxes))
    overlap = largest + int(rng.choice([1, 1, 5, 30]))
    tile = overlap + int(rng.integers(35, 200))
    tiles = shifted_grid(size, tile, overlap, rng.integers(0, tile - overlap, 2))
    merged = merge_clipped(boxes, labels, tiles, size, rng)
    assert as_rows(merged.boxes.values, merged.labels) == as_rows(boxes, labels)


@pytest.mark.parametrize("tile", [384, 512, 777, 1024])
def test_every_airbus_aircraft_returns_once(shared_data, tile):
    coco = json.loads((shared_data / "scenes/airbus/annotations.json").read_text())
    rng = np.random.default_rng(tile)
    for image in coco["images"]:
        xywh = np.array([a["bbox"] for a in coco["annotations"] if a["image_id"] == image["id"]])
        boxes = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).clip(0, 2560)
        labels, overlap = np.zeros(len(boxes), int), xywh[:, 2:].max() + 1
        tiles = shifted_grid(2560, tile, overlap, rng.integers(0, tile - overlap, 2))
        merged = merge_clipped(boxes, labels, tiles, 2560, rng)
        assert as_rows(merged.boxes.values, merged.labels) == as_rows(boxes, labels)


@pytest.mark.parametrize("seed", range(40))
def test_isolated_objects_larger_than_the_overlap_are_joined(seed):
    rng = np.random.default_rng(seed)
    cells = np.array([(x, y) for x in (0, 300, 600) for y in (0, 300, 600)])
    corners = cells + rng.uniform(1, 60, cells.shape)
    boxes = np.hstack([corners, corners + rng.uniform(30, 235, cells.shape)])
    labels = rng.integers(0, 2, len(boxes))
    tile, overlap = int(rng.integers(80, 256)), int(rng.integers(1, 30))
    tiles = shifted_grid(900, tile, overlap, rng.integers(0, tile - overlap, 2))
    merged = merge_clipped(boxes, labels, tiles, 900, rng)
    assert as_rows(merged.boxes.values, merged.labels) == as_rows(boxes, labels)


@pytest.mark.parametrize("seed", range(10))
def test_a_full_car_park_survives_imprecise_boxes(seed):
    rng = np.random.default_rng(seed)
    corners = np.array([(x, y) for x in range(2, 380, 13) for y in range(2, 370, 25)], float)
    boxes = np.hstack([corners, corners + np.array([12, 24])])
    tiles = shifted_grid(400, 128, 36, rng.integers(0, 90, 2))
    merged = merge_clipped(boxes, np.zeros(len(boxes), int), tiles, 400, rng, jitter=1.0)
    errors = np.abs(merged.boxes.values[:, None] - boxes).max(axis=2)
    assert sorted(errors.argmin(axis=1)) == list(range(len(boxes)))
    assert errors.min(axis=1).max() < 4


def merge_two(left, right):
    columns = (zip(*rows, strict=True) for rows in (left, right))
    views = [Objects.of(boxes, labels, scores) for boxes, scores, labels in columns]
    merged = merge_tiles(np.array([[0, 0, 100, 100], [60, 0, 160, 100]]), views, (160, 100))
    return as_rows(merged.boxes.values, merged.labels)


def test_tiles_that_disagree_on_the_class_report_the_surer_one():
    box = [70, 10, 90, 30]
    assert merge_two([(box, 0.6, 0)], [(box, 0.8, 1)]) == [[*box, 1]]


def test_a_confident_fragment_never_replaces_the_whole_view():
    whole = [80, 10, 120, 40]
    stops_short_of_the_seam, only_a_wing = [80, 10, 96, 40], [94, 10, 100, 18]
    left = [(stops_short_of_the_seam, 0.9, 0), (only_a_wing, 0.9, 1)]
    assert merge_two(left, [(whole, 0.5, 0)]) == [[*whole, 0]]


@pytest.mark.parametrize("seed", range(15))
def test_merging_row_by_row_changes_nothing(seed, monkeypatch):
    monkeypatch.setattr(merging, "BOXES_AT_ONCE", 1 + 20 * seed)
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 500, (300, 2))
    boxes = np.hstack([corners, corners + rng.uniform(4, rng.choice([30, 200]), corners.shape)])
    tiles, views = shifted_grid(500, 100, 25, rng.integers(0, 75, 2)), []
    for tile in tiles:  # tiles disagree: each misses some objects, and misplaces the rest
        seen = (boxes + rng.normal(0, 1, boxes.shape)).clip([*tile[:2]] * 2, [*tile[2:]] * 2)
        found = Objects.of(seen, np.arange(300) % 2, rng.random(300))[rng.random(300) < 0.8]
        views.append(found.inside(500, 500))
    parts = list(merge_in_parts(zip(tiles, views, strict=True), (500, 500)))
    found, whole = Objects.concatenate(parts), merge_tiles(tiles, views, (500, 500))
    assert len(parts) > 1
    assert as_rows(found.boxes.values, found.scores) == as_rows(whole.boxes.values, whole.scores)
