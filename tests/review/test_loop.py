"""From checked plots to training labels."""

import json

import geopandas
import numpy as np
import pytest
import shapely
from werkzeug.serving import BaseWSGIServer

import mmrs
from mmrs.cli import main
from mmrs.datasets.records import content_digest, window_mark
from mmrs.datasets.splits.lone_scene import in_whole_scenes
from mmrs.datasets.splits.plots import is_trained_on
from mmrs.engine.plan.run import plan_run
from mmrs.imagery import read_image
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer
from mmrs.review.plots import Plots
from mmrs.settings import run_options

pytestmark = pytest.mark.slow


def assert_labels_are_the_plots_cars(town, layer, plots):
    data = mmrs.read_dataset(town.folder)
    train, val = data.records("train"), data.records("val")
    assert (len(train), len(val)) == (plots * 4 // 5, plots // 5)
    grounds = town.on_map(
        [shapely.box(x, y, x + w, y + h) for x, y, w, h in (r.window for r in train + val)]
    )
    checked = geopandas.read_file(layer, layer="plots").query("checked").union_all()
    assert shapely.union_all(grounds).symmetric_difference(checked).area < 1e-6
    for record in train + val:
        x, y, width, height = record.window
        cars = town.cars[
            shapely.contains_xy(shapely.box(x, y, x + width, y + height), *town.cars.T)
        ]
        assert len(record.boxes) == len(cars)
        gaps = np.abs(np.add(record.counted.boxes.centres, [x, y])[:, None] - cars).max(2)
        assert (gaps.min(1, initial=9) <= 2).all()  # a box on the edge is clipped
        assert (read_image(record.path) == town.pixels[y : y + height, x : x + width]).all()
    return data


def test_only_the_checked_plots_are_labels(town, capsys, tmp_path_factory):
    town.check_on_page(layer := town.predict(), 20)
    mmrs.count(layer, draw=9)
    data = assert_labels_are_the_plots_cars(town, layer, 20)
    sheet = tmp_path_factory.mktemp("sheet") / "a.jpg"
    assert main(["data", "check", str(town.folder), "--json", "--sheet", str(sheet)]) == 0
    assert json.loads(capsys.readouterr().out)["splits"]["val"]["images"] == 4
    (whole,) = in_whole_scenes(data.records("val"))
    assert len(whole.boxes) == sum(len(record.boxes) for record in data.records("val"))


def test_a_layer_finds_its_scenes_wherever_they_lie(town, tmp_path_factory):
    layer = town.predict(out=tmp_path_factory.mktemp("results") / "far" / "cars.gpkg")
    town.check_on_page(layer, 5)
    data = mmrs.read_dataset(layer)
    assert [len(data.records(role)) for role in ("train", "val")] == [4, 1]
    # The objects set the scale, 8 px becoming 16, and the plots' size does not.
    assert plan_run(None, run_options(data=layer, device="cpu")).card.zoom == pytest.approx(2)


@pytest.mark.parametrize("point_size", [None, 4])
def test_a_first_labelling_trains_as_it_is(town, point_size):
    layer, side = town.folder / "first.gpkg", None if point_size else 8
    write_empty_layer([town.write()], layer, ["car"], Listener(), side, point_size=point_size)
    town.check_on_page(layer, 20)
    data = assert_labels_are_the_plots_cars(town, layer, 20)
    assert data.classes == ("car",) and data.records("val")[0].point_size == point_size
    nms = plan_run(None, run_options(data=layer, device="cpu")).card.test_cfg["nms"]
    assert nms["iou_threshold"] == (0.2 if point_size else 0.25)
    row = mmrs.count(layer)["classes"]["car"]
    assert row["detected"] == 0 and row["low"] < len(town.cars) < row["high"]


def test_plots_that_a_model_learned_from_are_not_held_out_for_it(town):
    town.check_on_page(town.predict(), 20)
    digest, held = content_digest(town.write()), mmrs.read_dataset(town.folder).records("val")
    learned = [digest + window_mark(record.window) for record in held]
    data = mmrs.read_dataset(town.folder, trained_on=learned)
    assert not any(is_trained_on(record, learned) for record in data.records("val"))
    assert sum(is_trained_on(record, learned) for record in data.records("train")) == 4


def test_a_first_labelling_never_replaces_other_work(town, capsys):
    before = (layer := town.predict()).read_bytes()
    assert main(["review", str(town.write()), "--classes", "palm", "--out", str(layer)]) == 1
    assert "holds other work" in capsys.readouterr().err and layer.read_bytes() == before


@pytest.fixture
def label(town, capsys, monkeypatch):
    """Runs the labelling command up to where it would serve, and gives what it printed."""
    monkeypatch.setattr(BaseWSGIServer, "serve_forever", BaseWSGIServer.server_close)

    def label(*words, status=0):
        words = ["review", *words, "--out", town.folder / "first.gpkg", "--no-browser"]
        assert main(list(map(str, words))) == status
        return "".join(capsys.readouterr())

    return label


def test_labelling_again_names_what_differs(town, label):
    west, east = town.write("west.tif", right=320), town.write("east.tif", left=320)
    areas = town.write_areas(a=shapely.box(0, 0, 300, 300))
    first = "--classes", "car,car", "--object-size", 8, "--aoi", areas, "--aoi-field", "name"
    label(west, *first)
    before = (town.folder / "first.gpkg").read_bytes()
    label(west, *first)
    label(west, "--classes", "car")
    town.write_areas(a=shapely.box(0, 0, 300, 400))
    for words, difference in [
        ([west, east], f"it lacks {east}"),
        ([east], f"it also has {west}"),
        ([west, "--boxes", "rotated"], "its marks are upright"),
        ([west, "--object-size", 16], "its --object-size is 8, and not 16"),
        ([west, "--point-size", 4], "it has no --point-size"),
        ([west, "--bands", "3,2,1"], "it has no --bands"),
        ([west, "--range", "0,100"], "its --range is not 0,100"),
        ([west, "--same-ground", "apart"], "it has no --same-ground"),
        ([west, "--aoi", areas], "its areas are not those of --aoi"),
    ]:
        assert difference in label(*words, "--classes", "car", status=1)
    assert "its classes are car" in label(west, "--classes", "cars", status=1)
    assert (town.folder / "first.gpkg").read_bytes() == before


def test_a_layer_that_no_model_searched_is_not_said_to_have_no_detections(town, label, capsys):
    label(town.write(), "--classes", "car")
    assert main(["count", layer := str(town.folder / "first.gpkg")]) == 0
    assert capsys.readouterr().out.startswith("car: none seen yet\n")
    town.check_on_page(town.folder / "first.gpkg", 99)
    assert main(["count", layer]) == 0
    printed = capsys.readouterr().out
    assert " counted, with all the ground checked" in printed and "detected" not in printed


def test_labelling_again_adds_a_class_for_which_no_plot_is_checked(town, label):
    options = "--point-size", 4, "--image-gsd", 0.5, "--range", "0,250", "--bands", "1,2,3"
    label(scene := town.write("town.png"), "--classes", "car", *options)
    town.check_on_page(layer := town.folder / "first.gpkg", 99)
    assert "Added bus" in label(scene, "--classes", "bus,car", *options)
    counts = mmrs.count(layer)
    assert counts["plots"]["all"] == 9 * 7
    assert counts["classes"]["car"]["low"] == counts["classes"]["car"]["high"] == len(town.cars)
    assert counts["classes"]["bus"]["low"] is None


@pytest.mark.parametrize("side, plots_across", [(8, 9), (10, 9), (24, 3)])
def test_plots_are_sized_for_the_objects_that_were_found(town, side, plots_across):
    town.pixels[:] = 40
    for left in range(20, 700, 100):
        town.pixels[100 : 100 + side, left : left + side] = 250
    (scene,) = Plots(town.predict()).scenes
    assert len(scene.edges[0]) - 1 == plots_across


@pytest.mark.parametrize("step, plots_across", [(16, 9), (10, 16)])
def test_plots_are_smaller_where_objects_cover_the_ground(town, step, plots_across):
    """At a step of 10 px, a plot of the usual 80 px would hold 64, and one of 45 px holds 20."""
    y, x = np.indices(town.pixels.shape[:2]) % step
    town.pixels[:] = np.where((x < 8) & (y < 8), 250, 40)[..., None]
    (scene,) = Plots(town.predict()).scenes
    assert len(scene.edges[0]) - 1 == plots_across
