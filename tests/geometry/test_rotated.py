"""Rotated boxes, against shapely."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from mmrs.geometry import Boxes, Objects, RotatedBoxes, rotation, scaling
from mmrs.geometry.selection import select

seeds = st.integers(0, 2**32)


def turned(rows):
    """From rows of centre, sides and degrees."""
    x, y, width, height, degrees = np.array(rows, float).reshape(-1, 5).T
    unit = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])[:, None] / 2
    points = (
        x
        + 1j * y
        + (unit.real * width + 1j * unit.imag * height) * np.exp(1j * np.radians(degrees))
    )
    return RotatedBoxes.of_corners(np.stack([points.real.T, points.imag.T], 2))


def random_rows(rng, count=20, thinnest=2.0):
    return rng.uniform([0, 0, 5, thinnest, -180], [60, 60, 50, 10 * thinnest, 180], (count, 5))


def polygons(boxes):
    return shapely.polygons(boxes.corners)


def shapely_iou(first, second):
    a, b = polygons(first)[:, None], polygons(second)
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


@given(seeds, st.sampled_from([2, 0.01]), st.sampled_from([(0, 0), (612_345.678, 9_876_543.21)]))
def test_overlap_equals_shapelys_for_thin_and_map_sized_boxes(seed, thinnest, origin):
    rng = np.random.default_rng(seed)
    first, second = (turned(random_rows(rng, thinnest=thinnest)) for _ in range(2))
    found = first.moved(*origin).overlap(second.moved(*origin))
    np.testing.assert_allclose(found, shapely_iou(first, second), atol=1e-6)


@given(seeds, st.floats(0, 0.9))
def test_edges_that_coincide_give_the_known_answer(seed, slide):
    rows = random_rows(np.random.default_rng(seed))
    rows[::2, 4] = rows[::2, 4].round(-1) * 9
    boxes, slid = turned(rows), rows.copy()
    slid[:, :2] += (
        slide * rows[:, 2:3] * np.stack([f(np.radians(rows[:, 4])) for f in (np.cos, np.sin)], 1)
    )
    swapped = turned(rows[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, 90])
    for same in (boxes, swapped, RotatedBoxes.of_corners(boxes.corners[:, ::-1])):
        np.testing.assert_allclose(boxes.paired_overlap(same), 1, atol=1e-9)
    np.testing.assert_allclose(
        boxes.paired_overlap(turned(slid)), (1 - slide) / (1 + slide), atol=1e-9
    )


@given(seeds)
def test_quadrilaterals_parallelograms_and_upright_boxes_overlap_exactly(seed):
    rng = np.random.default_rng(seed)
    boxes = turned(random_rows(rng, 8, 5))
    uneven = RotatedBoxes(boxes.values + rng.uniform(-1, 1, (8, 8)))
    kinds = uneven, boxes.mapped(scaling(1.3, 0.8)), Boxes(boxes.envelopes)
    for first in kinds:
        for second in kinds:
            np.testing.assert_allclose(first.overlap(second), shapely_iou(first, second), atol=1e-9)
    least = shapely.area(shapely.oriented_envelope(polygons(uneven)))
    np.testing.assert_allclose(uneven.squared().areas, least, rtol=1e-6)


def test_a_square_turned_by_45_degrees_is_another_box():
    assert turned([0, 0, 9, 9, 0]).overlap(turned([0, 0, 9, 9, 45]))[0, 0] == pytest.approx(
        0.5**0.5
    )


@given(seeds)
def test_a_cut_box_keeps_its_angle_around_the_part_inside(seed):
    rows = random_rows(np.random.default_rng(seed))
    cut = turned(rows).clipped(10, 15, 45, 40)
    parts = shapely.intersection(polygons(turned(rows)), shapely.box(10, 15, 45, 40))
    assert np.array_equal(cut.has_area, shapely.area(parts) > 0)
    for index in np.flatnonzero(cut.has_area):
        back = rotation(-np.radians(rows[index, 4]))
        expected = shapely.transform(
            parts[index], lambda xy, back=back: xy @ back[:2, :2].T
        ).envelope
        upright = cut[[index]].mapped(back)
        np.testing.assert_allclose(upright.envelopes[0], expected.bounds, atol=1e-6)
        assert upright.areas[0] == pytest.approx(expected.area)


@pytest.mark.parametrize("seed", range(3))
def test_suppression_equals_greedy_nms(seed):
    boxes, kept = turned(random_rows(np.random.default_rng(seed), 300)), []
    overlaps = shapely_iou(boxes, boxes)
    for index in range(len(boxes)):
        kept += [index] * bool((overlaps[index, kept] <= 0.3).all())
    assert boxes.suppress(0.3).tolist() == kept


def test_diagonal_neighbours_crossing_and_nested_objects_survive():
    boxes = turned(
        [
            [50, 50, 80, 6, 45],
            [55, 45, 80, 6, 45],
            [50, 50, 80, 6, -45],
            [50, 50, 5, 3, 45],
            [51, 50, 80, 6, 46],
        ]
    )
    cfg = dict(multi_label=True, nms={"iou_threshold": 0.65}, nms_pre=9, score_thr=0, max_per_img=9)
    found = select(boxes, np.linspace(0.9, 0.5, 5)[:, None], cfg)
    np.testing.assert_array_equal(found.boxes.values, boxes.values[:4])


def test_views_fuse_across_the_wrap_and_parts_join_at_their_angle():
    views = turned([[0, 0, 40, 10, 89], [0, 0, 10, 40, 1], [0, 0, 40, 10, -90]])
    assert views.fused(np.ones(3)).overlap(turned([0, 0, 40, 10, 90]))[0, 0] > 0.999
    whole = turned([50, 50, 90, 10, 30])
    parts = Objects.concatenate(
        [Objects.of(whole.clipped(*tile)) for tile in ((0, 0, 60, 99), (45, 0, 99, 99))]
    )
    assert parts.boxes.joined().overlap(whole)[0, 0] == pytest.approx(1)
