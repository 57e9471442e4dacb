"""Boxes and objects, against shapely."""

import numpy as np
import pytest
import shapely
import shapely.affinity
from hypothesis import given
from hypothesis import strategies as st

from mmrs.geometry import Boxes, Objects

seeds = st.integers(0, 2**32)


def random_boxes(rng, count=12):
    return Boxes.from_xywh(rng.uniform([-20, -20, 1, 1], 40, (count, 4)))


def polygons(boxes):
    return shapely.polygons(boxes.corners)


@given(seeds, st.sampled_from([[[1, 1], [1, 1]], [[1, 0], [0, 1]], [[0, 1], [1, 0]]]))
def test_a_mapped_box_is_the_envelope_of_its_mapped_polygon(seed, pattern):
    rng = np.random.default_rng(seed)
    boxes, linear, shift = random_boxes(rng), rng.normal(size=(2, 2)) * pattern, rng.normal(size=2)
    matrix = np.vstack([np.column_stack([linear, shift]), [0, 0, 1]])
    terms = [*linear.flat, *shift]
    expected = [shapely.affinity.affine_transform(each, terms).bounds for each in polygons(boxes)]
    np.testing.assert_allclose(boxes.mapped(matrix).envelopes, expected, atol=1e-9)


@given(seeds)
def test_measures_overlaps_and_cuts(seed):
    rng = np.random.default_rng(seed)
    boxes, others = random_boxes(rng), random_boxes(rng, 5)
    a, b = polygons(boxes), polygons(others)
    np.testing.assert_allclose(boxes.areas, shapely.area(a))
    np.testing.assert_allclose(boxes.centres, shapely.get_coordinates(shapely.centroid(a)))
    shared, union = (shapely.area(f(a[:, None], b)) for f in (shapely.intersection, shapely.union))
    np.testing.assert_allclose(boxes.overlap(others), shared / union, atol=1e-12)
    np.testing.assert_allclose(boxes.joined().envelopes[0], shapely.total_bounds(a))

    parts = shapely.intersection(a, shapely.box(0, 0, 30, 10))
    inside = Objects.of(boxes, np.arange(len(boxes))).inside(30, 10)
    assert inside.labels.tolist() == np.flatnonzero(shapely.area(parts)).tolist()
    np.testing.assert_allclose(inside.boxes.envelopes, shapely.bounds(parts[inside.labels]))


def test_a_fifth_number_is_refused_and_not_reshaped():
    with pytest.raises(ValueError, match="4 numbers"):
        Boxes(np.zeros((4, 5)))


def test_the_columns_of_objects_stay_together():
    first, second = Objects.of([[0, 0, 1, 1]], 3, 0.2, True), Objects.of([[0, 0, 2, 2]], 5, 0.7)
    both = Objects.concatenate([first, Objects.of(), second]).best_first().moved(1, 0)
    assert both.boxes.values.tolist() == [[1, 0, 3, 2], [1, 0, 2, 1]]
    assert (both.labels.tolist(), both.ignored.tolist()) == ([5, 3], [False, True])
