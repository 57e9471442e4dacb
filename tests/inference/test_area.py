"""Each area's count and ground, against shapely on the map and pyproj on the ellipsoid."""

import json

import numpy as np
import pyproj
import pytest
import shapely
from rasterio.transform import Affine

from mmrs.errors import UserError
from mmrs.inference import predict_files

SIDE = 300
GRIDS = {
    "utm": ("EPSG:32631", Affine(2, 0, 500_000, 0, -2, 5_700_000)),
    "antimeridian": ("EPSG:32660", Affine(2, 0, 819_150, 0, -2, -1_881_700)),
    "past 180 degrees": ("EPSG:4326", Affine(2e-5, 0, 179.997, 0, -2e-5, 10)),
    "north pole": ("EPSG:3413", Affine(2, 0, -250, 0, -2, 350)),
    "south pole": ("EPSG:3031", Affine(2, 0, -300, 0, -2, 300)),
}


@pytest.fixture(scope="module")
def dots():
    image = np.random.default_rng(0).integers(20, 70, (SIDE, SIDE, 3), dtype=np.uint8)
    corners = np.mgrid[7:290:20, 7:290:20].reshape(2, -1).T
    for x, y in corners:
        image[y : y + 6, x : x + 6] = 250
    return image, corners + 3


def write(path, shapes, crs, **fields):
    features = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": {key: values[row] for key, values in fields.items()},
        }
        for row, shape in enumerate(shapes)
    ]
    system = {"type": "name", "properties": {"name": crs}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": system, "features": features}))
    return path


def moved(shape, move):
    return shapely.transform(shape, lambda xy: np.column_stack(move(*xy.T)))


def on_map(shape, grid):
    return moved(shape, lambda x, y: grid @ (x, y))


def square_km(shape, crs, grid):
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    parts = shapely.get_parts(moved(on_map(shape.segmentize(5), grid), to_degrees))
    area = pyproj.Geod(ellps="WGS84").polygon_area_perimeter
    rings = [[abs(area(*ring.xy)[0]) for ring in shapely.get_rings(part)] for part in parts]
    return sum(outer - sum(holes) for outer, *holes in rings) / 1e6


def tallies(make_detector, scene, aoi):
    report = predict_files(make_detector(aoi=aoi), scene, aoi.with_name("o.csv"), preview=False)
    return {each.area: (each.counts[0], each.searched_km2) for each in report.tallies}, report


@pytest.mark.parametrize("where", GRIDS)
@pytest.mark.parametrize("seed", range(3))
def test_areas_of_overlapping_parts(make_detector, write_scene, dots, tmp_path, where, seed):
    (crs, grid), (image, centres), rng = GRIDS[where], dots, np.random.default_rng(seed)
    points = rng.uniform(-60, SIDE + 60, (4, 3, 5, 2))
    areas = [list(shapely.convex_hull(shapely.multipoints(parts))) for parts in points]
    shapes = [on_map(shapely.MultiPolygon(parts), grid) for parts in areas]
    aoi = write(tmp_path / "a.geojson", shapes, crs, name=list("abcd"))
    found, _ = tallies(make_detector, write_scene("s.tif", crs, grid, image), aoi)
    for name, parts in zip("abcd", areas, strict=True):
        whole = shapely.union_all(parts) & shapely.box(0, 0, SIDE, SIDE)
        assert found[name][0] == shapely.contains_xy(whole, *centres.T).sum()
        assert found[name][1] == pytest.approx(square_km(whole, crs, grid), rel=1e-3)


@pytest.mark.parametrize("where", list(GRIDS)[1:])
def test_the_two_hemispheres_in_degrees(make_detector, write_scene, dots, tmp_path, where):
    (crs, grid), (image, centres) = GRIDS[where], dots
    halves = [shapely.box(-180, -90, 0, 90), shapely.box(0, -90, 180, 90)]
    aoi = write(tmp_path / "a.geojson", halves, "EPSG:4326", name=["west", "east"])
    found, _ = tallies(make_detector, write_scene("s.tif", crs, grid, image), aoi)
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    longitudes = to_degrees(*grid @ (centres + 1e-6).T)[0] % 360
    assert 0 < found["east"][0] == (longitudes < 180).sum() < len(centres)
    assert found["west"][0] == (longitudes > 180).sum()
    whole = square_km(shapely.box(0, 0, SIDE, SIDE), crs, grid)
    assert found["east"][1] + found["west"][1] == pytest.approx(whole, rel=1e-3)


def test_an_edge_that_may_cross_the_antimeridian_is_refused(make_detector, tmp_path):
    uncut = shapely.Polygon([(179.9, 0), (-179.9, 0), (-179.9, 1), (179.9, 1)])
    with pytest.raises(UserError, match="antimeridian"):
        make_detector(aoi=write(tmp_path / "a.geojson", [uncut], "EPSG:4326"))


@pytest.mark.parametrize(
    ("fields", "names", "remark"),
    [
        ({"NAME_0": ["France"] * 3, "NAME_1": list("WEP")}, ["W", "E"], ""),
        ({"site": ["x"] * 3, "id": [1, 1, 2]}, ["a 1", "a 2"], ""),
        ({"name": ["Port"] * 3, "code": list("WEP")}, ["Port"], "the same 'name' are one"),
    ],
)
def test_a_guessed_name_never_merges_areas_in_silence(
    make_detector, write_scene, dots, tmp_path, fields, names, remark
):
    crs, grid = GRIDS["utm"]
    shapes = [shapely.box(0, 0, 100, SIDE), shapely.box(100, 0, SIDE, SIDE), shapely.Point(5, 5)]
    aoi = write(tmp_path / "a.geojson", on_map(shapes, grid), crs, **fields)
    found, report = tallies(make_detector, write_scene("s.tif", crs, grid, dots[0]), aoi)
    assert list(found) == names
    assert "1 of its features are no polygon" in report.remarks[0] and remark in report.remarks[-1]
