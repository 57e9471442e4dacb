"""From checked plots to training labels."""

import json

import geopandas
import numpy as np
import pytest
import shapely

import mmrs
from mmrs.cli import main
from mmrs.datasets.records import content_digest, window_mark
from mmrs.datasets.splits.lone_scene import in_whole_scenes
from mmrs.datasets.splits.plots import is_trained_on
from mmrs.engine.plan.run import plan_run
from mmrs.imagery import read_image
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer
from mmrs.settings import run_options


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
    # The objects set the scale, 8 px becoming 12, and the plots' size does not.
    assert plan_run(None, run_options(data=layer, device="cpu")).card.zoom == pytest.approx(1.5)


@pytest.mark.parametrize("point_size", [None, 4])
def test_a_first_labelling_trains_as_it_is(town, point_size):
    layer, side = town.folder / "first.gpkg", None if point_size else 8
    write_empty_layer([town.write()], layer, ["car"], Listener(), side, point_size=point_size)
    town.check_on_page(layer, 20)
    data = assert_labels_are_the_plots_cars(town, layer, 20)
    assert data.classes == ("car",) and data.records("val")[0].point_size == point_size
    nms = plan_run(None, run_options(data=layer, device="cpu")).card.test_cfg["nms"]
    assert nms["iou_threshold"] == (0.2 if point_size else 0.65)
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
