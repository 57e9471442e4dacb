"""Outlines become rotated boxes on the ground, and only if they have an orientation."""

import json
from itertools import permutations

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from shapely import affinity

from mmrs.datasets import read_dataset
from mmrs.datasets.parsing.shapes import corners_of
from mmrs.datasets.rotation import are_rotated

TO_DEGREES = pyproj.Transformer.from_crs("+proj=aeqd +lat_0=60 +lon_0=5", 4326, always_xy=True)


def write_scene(folder, shapes, name="scene", east=0, **fields):
    """At 60 N in degrees, where a pixel is twice as tall as it is wide. Shapes are in metres."""
    folder.mkdir(exist_ok=True)
    grid = rasterio.Affine(4e-6, 0, 5 + east, 0, -4e-6, 60.001)
    pixels = np.random.default_rng(east).integers(1, 255, (1, 250, 500), np.uint8)
    profile = dict(width=500, height=250, count=1, dtype="uint8", crs="EPSG:4326", transform=grid)
    with rasterio.open(folder / f"{name}.tif", "w", **profile) as raster:
        raster.write(pixels)
    placed = shapely.transform(
        shapes, lambda xy: np.column_stack(TO_DEGREES.transform(*xy.T)) + np.array([east, 0])
    )
    features = [
        {
            "type": "Feature",
            "geometry": each.__geo_interface__,
            "properties": {"class": "a", **fields},
        }
        for each in placed
    ]
    content = {"type": "FeatureCollection", "features": features}
    (folder / f"{name}.geojson").write_text(json.dumps(content))
    return grid


@pytest.mark.parametrize("degrees", [20, 45, 110])
def test_a_rectangle_on_the_ground_keeps_its_sides(tmp_path, degrees):
    grid = write_scene(tmp_path, [affinity.rotate(shapely.box(40, 50, 64, 56), degrees)])
    data = read_dataset(tmp_path)
    (corners,) = data.records("train")[0].corners
    sides = pyproj.Geod(ellps="WGS84").line_lengths(*grid @ corners[:3].T)
    assert sorted(sides) == pytest.approx([6, 24], abs=0.02) and are_rotated(data)


@pytest.mark.parametrize("segments", [2, 4, 16])
def test_round_crowns_are_upright(tmp_path, segments):
    rng = np.random.default_rng(segments)
    crowns = [shapely.Point(15 + 20 * n, 50).buffer(6, quad_segs=segments) for n in range(5)]
    write_scene(tmp_path, [affinity.rotate(each, rng.uniform(0, 90)) for each in crowns])
    data = read_dataset(tmp_path)
    assert not are_rotated(data) and data.records("train")[0].corners is None


def test_corners_in_any_order_are_one_box():
    box = affinity.rotate(shapely.box(0, 0, 40, 12), 30)
    for order in permutations(shapely.get_coordinates(box)[:4]):
        assert shapely.Polygon(corners_of(np.array(order))).equals(box)


def test_four_corners_on_a_line_are_dropped(sample, tmp_path):
    sample.image(tmp_path / "a.png", (100, 100))
    (tmp_path / "a.txt").write_text("10 10 20 20 30 30 40 40 a 0\n50 50 70 60 65 70 45 60 a 0\n")
    assert read_dataset(tmp_path).splits["train"][0].boxes.tolist() == [[45, 50, 70, 70]]
