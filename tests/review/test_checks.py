"""Ground is checked by a tick and by nothing else, for `count` and `train` alike."""

import os
from collections import Counter

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely

import mmrs
from mmrs.datasets import read_dataset
from mmrs.geometry import Boxes
from mmrs.layer.geopackage import transaction

pytestmark = pytest.mark.slow

WHOLE = shapely.box(0, 0, 720, 560)


def sql(layer, query):
    with transaction(layer, writes=True) as file:
        return file.execute(query).fetchall()


def boxes_by_class(data):
    return Counter(data.classes[label] for record in data.all_records for label in record.labels)


def windows(records):
    return Boxes.from_xywh([record.window for record in records])


def test_a_filter_on_scores_checks_nothing(town):
    layer = town.predict()
    sql(layer, "DELETE FROM detections WHERE fid % 5 = 0")
    counts = mmrs.count(layer)
    assert counts["classes"]["car"]["estimate"] is None and counts["classes"]["car"]["seen"] == 0
    assert f"{town.detected // 5} detections deleted" in counts["remarks"][-1]
    with pytest.raises(mmrs.UserError, match="No ground is checked"):
        read_dataset(layer)
    town.check_on_page(layer, 30)
    car = mmrs.count(layer)["classes"]["car"]
    assert car["estimate"] == pytest.approx(len(town.cars), rel=0.15)


def test_plots_name_the_corrections_around_them_and_one_tick_takes_those_in(town):
    town.correct_in_gis(layer := town.predict(), town.on_map(WHOLE))
    town.check_on_page(layer, 10)
    data, counts = read_dataset(layer), mmrs.count(layer)
    assert boxes_by_class(data)["car"] == counts["classes"]["car"]["seen"] < len(town.cars) / 2
    for remarks in (data.notes, counts["remarks"]):
        assert any("Edits outside checked ground are not used" in text for text in remarks)

    assert sql(layer, "UPDATE reviewed SET checked = 1 RETURNING 1") == [(1,)]
    car = mmrs.count(layer)["classes"]["car"]
    assert car["low"] == car["high"] == len(town.cars)
    data = read_dataset(layer)
    assert boxes_by_class(data)["car"] == len(town.cars) and data.roles.val


def test_searched_ground_is_not_checked_ground(town):
    areas = town.write_areas(west=shapely.box(0, 0, 240, 560), east=shapely.box(480, 0, 720, 560))
    layer = town.predict(aoi=areas)
    with pytest.raises(mmrs.UserError, match="No ground is checked"):
        read_dataset(layer)
    town.correct_in_gis(layer, town.on_map(WHOLE))
    sql(layer, "UPDATE reviewed SET checked = 1 WHERE area = 'east'")
    in_the_east = (town.cars[:, 0] > 480).sum()
    assert mmrs.count(layer)["classes"]["car"]["seen"] == in_the_east
    for path in (layer, town.folder):
        assert boxes_by_class(read_dataset(path)) == {"car": in_the_east}


def test_a_tick_is_only_for_the_classes_that_it_names(town):
    town.correct_in_gis(layer := town.predict(), town.on_map(WHOLE))
    mmrs.count(layer, draw=1)
    sql(layer, "UPDATE reviewed SET checked = 1, classes = 'car'")
    classes = mmrs.count(layer)["classes"]
    assert classes["car"]["high"] == len(town.cars) and classes["bus"]["high"] is None
    sql(layer, "UPDATE detections SET class = 'bus' WHERE fid % 2")
    sql(layer, "UPDATE plots SET checked = 1")
    scenes = {record.cut_from for record in read_dataset(layer).all_records}
    assert {(scene.unlabelled, 0 in scene.labels) for scene in scenes} == {
        (frozenset({"bus"}), False),
        (frozenset(), True),
    }


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_drawn_box_that_may_be_of_two_images_is_refused(town, suffix):
    scenes = [town.write(f"a{suffix}", ACQUISITION_DATE="2020-06-01")]
    town.pixels[0, 0] += 1
    scenes.append(town.write(f"b{suffix}", ACQUISITION_DATE="2021-06-01"))
    layer = town.predict(*scenes)
    mmrs.count(layer, draw=30)
    sql(layer, "UPDATE plots SET checked = 1")
    sql(layer, "UPDATE detections SET source = NULL, score = NULL")
    if suffix == ".tif":
        sql(layer, "UPDATE detections SET visit = NULL")
    field = "source" if suffix == ".png" else "visit"
    for read in (mmrs.count, read_dataset):
        with pytest.raises(mmrs.UserError, match=f"fill in their field '{field}'"):
            read(layer)


@pytest.mark.parametrize("as_folder", [False, True])
def test_two_layers_of_one_scene_train_each_for_its_own_class(town, as_folder):
    cars, vans = town.predict(classes=("car",)), town.predict(out="vans.gpkg", classes=("van",))
    town.check_on_page(cars, 25)
    mmrs.count(vans, draw=25, seed=5)
    sql(vans, "UPDATE plots SET checked = 1")
    data = read_dataset(town.folder if as_folder else [cars, vans])
    seen = {
        name: mmrs.count(x)["classes"][name]["seen"] for name, x in (("car", cars), ("van", vans))
    }
    assert boxes_by_class(data) == seen
    for record in data.all_records:
        (labelled,) = set(data.classes) - record.unlabelled
        assert {data.classes[label] for label in record.labels} <= {labelled}
    assert not windows(data.splits["val"]).overlap(windows(data.splits["train"])).any()


def test_a_layer_joins_a_dataset_of_another_class(town, tmp_path):
    town.check_on_page(layer := town.predict(town.write("in/town.tif"), classes=("car",)), 25)
    town.pixels[:] = town.pixels[::-1, ::-1].copy()
    town.write("boats/one.png")
    (tmp_path / "boats/one.txt").write_text("0 0.5 0.5 0.1 0.1")
    (tmp_path / "boats/classes.txt").write_text("boat")
    data = read_dataset([layer, tmp_path / "boats"])
    assert {data.classes[n] for r in data.splits["train"] for n in r.labels} == {"car", "boat"}
    assert all(record.unlabelled == {"boat"} for record in data.all_records if record.window)


@pytest.mark.parametrize("plots", [60, 126])
def test_no_date_of_a_validation_plots_ground_is_trained_on(town, plots):
    scenes = [town.write(f"{year}.tif", ACQUISITION_DATE=f"{year}-06-01") for year in (2020, 2021)]
    town.check_on_page(layer := town.predict(*scenes), plots)
    data = read_dataset(layer)
    assert len(data.all_records) == plots and len(data.splits["val"]) >= plots // 6
    assert not windows(data.splits["val"]).overlap(windows(data.splits["train"])).any()


def test_only_the_layers_scenes_are_read(town):
    town.check_on_page(layer := town.predict(), 12)
    os.truncate(town.write("more/broken.tif"), 300)
    assert len(read_dataset(layer).all_records) == 12


def test_a_copy_that_a_gis_saved_trains_on_the_same_plots(town):
    town.check_on_page(layer := town.predict(), 12)
    for name in ("detections", "plots"):
        geopandas.read_file(layer, layer=name).to_file(town.folder / "copy.gpkg", layer=name)
    copied, first = read_dataset(town.folder / "copy.gpkg"), read_dataset(layer)
    assert boxes_by_class(copied) == boxes_by_class(first)
    assert [r.window for r in copied.all_records] == [r.window for r in first.all_records]


@pytest.mark.parametrize("name", ["detections", "plots"])
def test_a_layer_saved_back_in_another_crs_counts_and_trains_the_same(town, name):
    town.check_on_page(layer := town.predict(), 25)
    counts, boxes = mmrs.count(layer), boxes_by_class(read_dataset(layer))
    pyogrio.write_dataframe(geopandas.read_file(layer, layer=name).to_crs(4326), layer, name)
    assert mmrs.count(layer) == counts and boxes_by_class(read_dataset(layer)) == boxes


def test_a_class_that_is_all_false_gets_an_upper_bound(town):
    town.cars = np.zeros((0, 2))
    town.check_on_page(layer := town.predict(), 30)
    car = mmrs.count(layer)["classes"]["car"]
    assert car["estimate"] == car["low"] == 0 and 0 < car["high"] < town.detected / 2


def test_a_total_names_the_files_and_areas_that_it_leaves_out(town):
    os.truncate(broken := town.write("broken.tif"), 300)
    areas = town.write_areas(here=WHOLE, elsewhere=shapely.box(5000, 0, 5100, 100))
    layer = town.predict(town.write(), broken, aoi=areas)
    counts = mmrs.count(layer, report=town.folder / "report.html")
    assert counts["left_out"]["areas"] == ["elsewhere"]
    for text in (" ".join(counts["remarks"]), (town.folder / "report.html").read_text()):
        assert "broken.tif" in text and "elsewhere" in text
