"""Counting a finished layer by parcel or by cell, against a join in GeoPandas."""

import json
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

import mmrs
from mmrs.cli import main
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer
from mmrs.layer.geopackage import transaction

pytestmark = pytest.mark.filterwarnings("ignore:More than one layer")


def parcels(town, seed, count=60):
    """They tile more than the town, and one more overlaps several."""
    points = np.random.default_rng(seed).uniform(-150, 850, (count, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(points)))
    shapes = [
        *shapely.clip_by_rect(cells, -200, -200, 900, 900),
        shapely.Point(500, 300).buffer(90),
    ]
    names = [f"parcel {n}" for n in np.random.default_rng(seed).permutation(len(shapes))]
    return geopandas.GeoDataFrame({"name": names}, geometry=town.on_map(shapes), crs=32631)


def inside(town, shapes, centres):
    points = town.on_map(shapely.points(centres))
    return [int(shapely.contains(shape, points).sum()) for shape in shapes]


@pytest.mark.parametrize(("seed", "crs", "name"), [(0, 32631, "a.gpkg"), (1, 4326, "a.geojson")])
def test_each_parcel_carries_its_detections_and_searched_area(town, seed, crs, name):
    layer = town.predict(town.write("west.tif", right=404), town.write("east.tif", left=320))
    (frame := parcels(town, seed)).to_crs(crs).to_file(town.folder / "parcels.gpkg")
    counts = mmrs.count(layer, aoi=town.folder / "parcels.gpkg", out=town.folder / name)
    written = geopandas.read_file(town.folder / name).to_crs(32631)
    assert written["area"].tolist() == frame["name"].tolist()
    assert written.symmetric_difference(frame).area.max() < 5  # m2; GeoJSON rounds to 1 cm

    searched = frame.intersection(town.on_map(shapely.box(0, 0, 720, 560))).area
    assert (searched == 0).any() and (written.car.isna() == (searched == 0)).all()
    assert written.car.fillna(0).tolist() == inside(
        town, frame.geometry, town.centres[town.kinds != 1]
    )
    # Lengths in UTM are 0.04% short on its meridian.
    np.testing.assert_allclose(written.searched_km2, searched / 1e6 / 0.9996**2, atol=2e-6)
    np.testing.assert_allclose(written.searched_share, searched / frame.area, atol=1e-3)
    assert counts["table"][0]["detected_in_areas"] == {"car": town.detected, "bus": 0}
    assert counts["left_out"]["areas"] == frame["name"][searched == 0].tolist()
    assert "car_estimate" not in written


def test_a_grid_counts_each_object_once_in_true_metres(town):
    mmrs.count(layer := town.predict(), grid=35, out=(out := town.folder / "grid.gpkg"))
    grid = geopandas.read_file(out)
    assert grid.car.sum() == town.detected and (grid.bounds % 35 == 0).all().all()
    assert grid.car.tolist() == inside(town, grid.geometry, town.centres[town.kinds != 1] + 0.01)
    assert grid.searched_km2.sum() == pytest.approx(0.36 * 0.28, rel=2e-3)
    with pytest.raises(mmrs.UserError, match="cells, and the most is"):
        mmrs.count(layer, grid=0.01)

    # A metre of Mercator's is 0.62 m here.
    with rasterio.open(scene := town.write("web.tif"), "r+") as file:
        file.crs, file.transform = 3857, rasterio.Affine(0.8, 0, 330_000, 0, -0.8, 6_700_000)
    mmrs.count(town.predict(scene, out="web.gpkg"), grid=50, out=out)
    grid = geopandas.read_file(out)
    assert grid.searched_km2.max() == pytest.approx(0.0025, rel=2e-3)
    assert grid.car.sum() == town.detected


def test_a_grid_is_not_stretched_over_a_continent(town):
    with rasterio.open(far := town.write("far.tif", right=80), "r+") as file:
        file.crs = 32637
    with pytest.raises(mmrs.UserError, match="too far apart"):
        mmrs.count(town.predict(town.write(), far), grid=100)


def test_areas_get_estimates_from_the_layers_plots(town):
    town.check_on_page(layer := town.predict(), 45)
    shapes = {"all": shapely.box(-9, -9, 800, 600), "east": shapely.box(330, 0, 720, 560)}
    areas = town.write_areas(**shapes, yard=shapely.box(400, 100, 500, 130))
    counts = mmrs.count(layer, aoi=areas, out=(out := town.folder / "out.gpkg"))
    whole, everything, east, _ = (row["classes"]["car"] for row in counts["table"])
    assert everything.items() <= whole.items()
    assert east["low"] <= (town.cars[:, 0] > 330).sum() <= east["high"] < whole["high"]
    written = geopandas.read_file(out).set_index("area")
    assert [written[f"car_{key}"].east for key in ("low", "high")] == [east["low"], east["high"]]
    ticked = geopandas.read_file(layer, layer="plots").query("checked")
    plots = [(ticked.intersection(shape).area > 0).sum() for shape in written.geometry]
    assert written.plots.tolist() == plots


def test_a_parcel_on_checked_ground_has_its_exact_count_and_no_other_has(town):
    town.check_on_page(layer := town.predict(), 12)
    chosen = town.on_map(shapely.box(536, 4, 718, 242))
    town.correct_in_gis(layer, chosen)
    drawn = geopandas.GeoDataFrame({"checked": [True], "geometry": [chosen]}, crs=32631)
    drawn.to_file(layer, layer="plots", mode="a")
    counts = mmrs.count(layer, grid=20, out=(out := town.folder / "grid.gpkg"))
    grid, checked = geopandas.read_file(out), geopandas.read_file(layer, layer="plots").union_all()
    is_checked = grid.within(checked)
    assert is_checked.sum() > 40 and (grid.car_estimate.notna() == is_checked).all()
    assert grid.car_low[is_checked].tolist() == inside(town, grid.geometry[is_checked], town.cars)
    whole, *cells = (row["classes"]["car"]["seen"] for row in counts["table"])
    assert sum(cells) == whole == inside(town, [checked], town.cars)[0]


def test_an_area_is_told_how_many_more_plots_its_interval_needs(town):
    areas = town.write_areas(east=shapely.box(400, 0, 720, 560), west=shapely.box(0, 0, 400, 560))
    town.check_on_page(layer := town.predict(aoi=areas), 10)
    more = mmrs.count(layer)["table"][1]["plots_to_interval"]
    town.check_on_page(layer, more - 1)
    assert mmrs.count(layer)["table"][1]["classes"]["car"]["low"] is None
    town.check_on_page(layer, 1)
    assert mmrs.count(layer)["table"][1]["classes"]["car"]["low"]


def test_a_total_says_which_areas_the_images_cover_in_part_or_not_at_all(town, capsys):
    ward, far = shapely.box(360, 0, 3960, 5600), shapely.box(-900, 0, -800, 90)
    layer = town.predict(aoi=town.write_areas(ward=ward, whole=shapely.box(0, 0, 90, 90), far=far))
    rows = {row["area"]: row for row in mmrs.count(layer)["table"]}
    assert [rows[name]["searched_share"] for name in ("ward", "whole", "far")] == [0.01, 1, 0]
    assert rows["far"]["classes"]["car"]["detected"] is None
    assert main(["count", str(layer), "--out", str(town.folder / "out.gpkg")]) == 0
    text = capsys.readouterr().out
    assert "only 1% of the area" in text and "ward (1%)." in text and "far (not searched)" in text
    written = geopandas.read_file(town.folder / "out.gpkg")
    assert written.geometry[0].equals(town.on_map(ward)) and np.isnan(written.car[2])


def test_many_areas_print_a_summary(town, capsys):
    layer = town.predict()
    assert main(["count", str(layer), "--grid", "10"]) == 0
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 12 and "1,008 areas" in text
    cells = np.unique(town.centres[town.kinds != 1] // 20, axis=0)
    assert f"car: {town.detected} detected in {len(cells)} of them" in text
    main(["count", str(layer), "--grid", "10", "--json"])
    assert json.loads(capsys.readouterr().out) == mmrs.count(layer, grid=10)


def test_visits_get_a_layer_each_and_are_not_added(town):
    first = town.write("a.tif", ACQUISITIONDATETIME="2020-05-01 10:00:00")
    second = town.write("b.tif", left=400, ACQUISITIONDATETIME="2021-05-01 10:00:00")
    frame = geopandas.read_file(
        town.write_areas(w=shapely.box(0, 0, 400, 560), e=shapely.box(400, 0, 720, 560))
    )
    mmrs.count(town.predict(first, second), aoi=frame, out=(out := town.folder / "out.gpkg"))
    one, two = (geopandas.read_file(out, layer=f"counts_visit{n}").car.tolist() for n in (1, 2))
    assert sum(one) == town.detected and np.isnan(two[0]) and two[1] == one[1]


def test_a_class_may_have_the_name_of_one_of_our_fields(town):
    layer = town.predict(classes=("Area", 'o"dd'))
    mmrs.count(layer, grid=1000, out=(out := town.folder / "out.gpkg"))
    written = geopandas.read_file(out)
    assert written.Area_detected.sum() == town.detected and written['o"dd'].sum() == 0


def test_a_layer_of_format_3_is_counted_by_cell(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/format3/checked/layer"
    layer = shutil.copytree(stored, tmp_path / "layer") / "cars.gpkg"
    counts = mmrs.count(layer, grid=100, out=tmp_path / "out.gpkg", report=tmp_path / "a.html")
    assert geopandas.read_file(tmp_path / "out.gpkg").car.sum() == 335
    assert counts["classes"]["car"]["estimate"] == 468


def test_areas_whose_outlines_were_not_recorded_are_written_as_searched(town):
    areas = town.write_areas(a=shapely.box(600, 0, 900, 560), far=shapely.box(-900, 0, -800, 90))
    with transaction(layer := town.predict(aoi=areas), writes=True) as file:
        file.execute("DROP TABLE gpkg_mmrs_areas")  # as in format 3
    mmrs.count(layer, out=(out := town.folder / "out.gpkg"), report=town.folder / "a.html")
    written = geopandas.read_file(out)
    assert written.geometry[0].equals(town.on_map(shapely.box(600, 0, 720, 560)))
    assert written.geometry[1] is None and np.isnan(written.searched_share[0])


def test_mistakes_are_refused_before_anything_is_written(town):
    layer, far = town.predict(), town.write_areas(far=shapely.box(-900, 0, -800, 90))
    town.check_on_page(other := town.predict(out="other.gpkg"), 1)
    (mine := town.folder / "mine.geojson").write_text("mine")
    picture = town.predict(town.write("town.png"), out="picture.gpkg")
    before = layer.read_bytes()
    for options, message in [
        ({"aoi": far}, "No polygon of"),
        ({"aoi": far, "grid": 10}, "not by both"),
        ({"grid": -1}, "side of a cell"),
        ({"out": town.folder / "a.gpkg"}, "has none"),
        ({"grid": 10, "out": town.folder / "a.txt"}, "takes a .gpkg"),
        ({"grid": 10, "out": layer, "overwrite": True}, "is an input"),
        ({"aoi": far, "out": far, "overwrite": True}, "is an input"),
        ({"grid": 10, "out": other, "overwrite": True}, "holds checked plots"),
        ({"grid": 10, "out": mine}, "your own work"),
    ]:
        with pytest.raises(mmrs.UserError, match=message):
            mmrs.count(layer, draw=1, **options)
    with pytest.raises(mmrs.UserError, match="have no CRS"):
        mmrs.count(picture, grid=10)
    assert layer.read_bytes() == before and mine.read_text() == "mine"


def test_an_object_on_the_edge_of_nodata_is_in_the_total_that_predict_gave(town):
    rows, columns = np.mgrid[:560, :720]
    town.pixels[(rows + columns) // 23 % 3 == 0] = 0
    layer = town.predict()
    detected = mmrs.count(layer)["classes"]["car"]["detected"]
    assert detected == pyogrio.read_info(layer, "detections")["features"]


def test_ground_that_no_model_searched_is_not_mapped_as_empty(town):
    write_empty_layer([town.write()], layer := town.folder / "a.gpkg", ["car"], Listener(), 8)
    areas, out = town.write_areas(all=shapely.box(0, 0, 720, 560)), town.folder / "out.gpkg"
    with pytest.raises(mmrs.UserError, match="check some plots"):
        mmrs.count(layer, aoi=areas, out=out)
    town.check_on_page(layer, 30)
    mmrs.count(layer, aoi=areas, out=out)
    written = geopandas.read_file(out)
    assert "car" not in written and written.car_low[0] <= len(town.cars) <= written.car_high[0]
