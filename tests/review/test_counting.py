import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely

import mmrs
from mmrs.cli import main
from mmrs.datasets.records import content_digest

pytestmark = pytest.mark.slow


def cars(layer, **options):
    return mmrs.count(layer, **options)["classes"]["car"]


def test_a_gis_and_the_page_give_one_estimate_which_is_near_the_truth(town):
    on_page = shutil.copy(layer := town.predict(), town.folder / "page.gpkg")
    assert cars(layer, draw=30) == {
        "detected": town.detected,
        **dict.fromkeys(("estimate", "low", "high", "more_plots", "threshold")),
        "seen": 0,
    }
    town.tick_in_gis(layer, range(1, 11))
    assert cars(layer)["estimate"] > 0 and cars(layer)["low"] is None
    town.tick_in_gis(layer, range(11, 31))
    for count in (12, 18):  # a review stops and goes on
        town.check_on_page(on_page, count)
    assert (row := cars(layer)) == cars(on_page)
    assert town.detected == row["detected"] < row["low"] < row["estimate"] < row["high"]
    assert row["estimate"] == pytest.approx(len(town.cars), rel=0.12)
    # The grey cars score 0.113, and the false red ones outscore them.
    assert row["threshold"] == pytest.approx(0.113, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "card"),
    [
        ("town.tif", {"boxes": "rotated"}),
        ("town.tif", {"point_size": 4}),
        ("town.png", {}),
    ],
)
def test_with_all_the_ground_checked_the_count_is_exact(town, name, card):
    town.check_on_page(layer := town.predict(town.write(name), card=card), 99)
    assert [cars(layer)[key] for key in ("low", "estimate", "high")] == [len(town.cars)] * 3
    assert pyogrio.read_info(layer, "detections")["features"] == len(town.cars)


def test_ground_that_two_scenes_share_is_drawn_and_counted_once(town):
    scenes = town.write("west.tif", right=404), town.write("east.tif", left=320)
    town.check_on_page(layer := town.predict(*scenes), 99, {"east.tif": 320})
    assert (cars(layer)["detected"], cars(layer)["high"]) == (town.detected, len(town.cars))
    plots = geopandas.read_file(layer, layer="plots")
    assert plots.area.sum() == pytest.approx(720 * 560 / 4) == plots.union_all().area


def test_two_visits_are_not_added_up(town):
    east = shapely.box(560, 0, 720, 560)
    scenes = [
        town.write(f"{y}.tif", ACQUISITIONDATETIME=f"{y}-05-01 10:00:00") for y in (2020, 2021)
    ]
    town.check_on_page(layer := town.predict(*scenes, aoi=town.write_areas(a=east)), 99)
    counts = mmrs.count(layer)
    assert counts["classes"] is None
    totals = [row["classes"]["car"]["low"] for row in counts["table"] if row["area"]]
    assert totals == [(town.cars[:, 0] > 560).sum()] * 2


def test_each_area_gets_its_own_total(town):
    areas = {"a": shapely.Point(400, 250).buffer(170), "b": shapely.box(450, 100, 700, 330)}
    town.check_on_page(layer := town.predict(aoi=town.write_areas(**areas)), 99)
    areas[None] = shapely.union_all(list(areas.values()))
    totals = {row["area"]: row["classes"]["car"]["high"] for row in mmrs.count(layer)["table"]}
    assert totals == {k: shapely.contains_xy(v, *town.cars.T).sum() for k, v in areas.items()}


def test_ground_that_was_checked_by_choice_is_known_and_no_random_plot(town):
    layer, east = town.predict(), town.on_map(shapely.box(480, 0, 720, 560))
    mmrs.count(layer, draw=1)
    chosen = geopandas.GeoDataFrame({"checked": [True], "geometry": [east]}, crs=32631)
    chosen.to_file(layer, layer="plots", mode="a")
    town.correct_in_gis(layer, east)
    counts = mmrs.count(layer, draw=5)
    assert counts["plots"]["checked"] == 0
    assert counts["classes"]["car"]["seen"] == (town.cars[:, 0] > 480).sum()
    town.check_on_page(layer, 99)
    assert cars(layer)["low"] == cars(layer)["high"] == len(town.cars)
    plots = geopandas.read_file(layer, layer="plots").query("checked and number > 0")
    assert len(plots) == 42 and plots.intersection(east).area.sum() == 0


def test_plots_that_are_picked_out_of_their_order_do_not_count(town):
    mmrs.count(layer := town.predict(), draw=30)
    town.tick_in_gis(layer, [1, 2, *range(4, 31)])
    counts = mmrs.count(layer)
    assert counts["plots"]["checked"] == 2 and "Plot 3 is not checked" in counts["remarks"][1]


def test_the_order_follows_the_seed_and_cannot_be_drawn_again(town):
    orders = []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        layer = town.predict(out=f"{name}.gpkg")
        for draw in (3, 6):
            mmrs.count(layer, draw=draw, seed=seed)
        orders.append(geopandas.read_file(layer, layer="plots").bounds.values.tolist())
    assert orders[0] == orders[1] != orders[2] and len(orders[0]) == 6
    with pytest.raises(mmrs.UserError, match="were drawn with"):
        mmrs.count(layer, draw=1, seed=1)


def test_plots_that_a_model_learned_from_do_not_choose_its_threshold(town):
    layer = town.predict(trained_on=[content_digest(town.write())])
    town.check_on_page(layer, 30)
    assert cars(layer)["threshold"] is None and cars(layer)["low"]


def test_what_cannot_be_counted_is_refused_by_its_cause(town):
    layer, copy = town.predict(), town.folder / "copy.gpkg"
    geopandas.read_file(layer, layer="detections").to_file(copy)
    for path, message in [
        (copy, "which ground was searched"),
        (town.write(), "not a database"),
        (town.folder / "absent.gpkg", "no such layer"),
    ]:
        with pytest.raises(mmrs.UserError, match=message):
            mmrs.count(path)
    with closing(sqlite3.connect(layer)) as qgis:
        qgis.execute("PRAGMA journal_mode=WAL")
        qgis.execute("SELECT * FROM detections").fetchall()
        with pytest.raises(mmrs.UserError, match="being edited"):
            mmrs.count(layer, draw=1)
        assert cars(layer)["detected"] == town.detected
        qgis.execute("UPDATE gpkg_mmrs_found SET objects = x'00'").connection.commit()
    with pytest.raises(mmrs.UserError, match="damaged"):
        mmrs.count(layer)


def test_the_command_prints_the_figures_and_needs_no_torch(town, capsys):
    town.check_on_page(layer := town.predict(), 25)
    assert main(["count", str(layer), "--precision", "2%"]) == 0
    row, text = cars(layer, precision=0.02), capsys.readouterr().out
    assert (
        "car: {detected} detected; {estimate} estimated (95%: {low} to {high})".format(**row)
        in text
    )
    assert f"About {row['more_plots']} more plots would give ±2%" in text
    code = (
        "import sys, mmrs.cli as c, mmrs.review.server; c.main(); assert 'torch' not in sys.modules"
    )
    words = [sys.executable, "-c", code, "count", layer, "--json", "--report", "a.html"]
    printed = subprocess.run(words, cwd=town.folder, check=True, capture_output=True).stdout
    assert json.loads(printed) == mmrs.count(layer)


def test_the_report_stands_alone_and_names_stay_text(town):
    name = "<script>{{ 7 * 7 }}</script>"
    area = town.write_areas(**{name: shapely.box(0, 0, 720, 560)})
    town.check_on_page(layer := town.predict(town.write("<b>.tif"), aoi=area), 99)
    mmrs.count(layer, report=(report := town.folder / "cars.html"))
    text = report.read_text()
    assert "&lt;script&gt;{{ 7 * 7 }}" in text and "<script" not in text and "<b>.tif" not in text
    assert "http:" not in text and text.count("src=") == text.count('src="data:image') == 25
    right, missed, false = np.bincount(town.kinds)
    assert (
        f"rightly: {right}<" in text and f"class: {false}<" in text and f"Missed: {missed}<" in text
    )
    report.write_text("mine")
    with pytest.raises(mmrs.UserError, match="overwrite"):
        mmrs.count(layer, report=report)


def test_one_plot_is_not_several(town, capsys):
    mmrs.count(layer := town.predict(), draw=2)
    town.tick_in_gis(layer, [1])
    main(["count", str(layer)])
    assert "1 random plot is checked; 1 more is drawn." in capsys.readouterr().out
