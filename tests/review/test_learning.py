"""A review that learns: proposals, the map, and what a stop or a kill leaves."""

import shutil
import subprocess
import sys
import threading
import time

import geopandas
import numpy as np
import pytest
import shapely

import mmrs
from mmrs.geometry import Boxes, Objects
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer
from mmrs.quick.learner import Learner
from mmrs.quick.scoring import Hits
from mmrs.review.editing import Unchecked
from mmrs.review.learning import starter_for
from mmrs.review.session import Session

pytestmark = pytest.mark.slow


@pytest.fixture
def begin(tmp_path, orchard, monkeypatch):
    """Gives a session on two abutting scenes of four plots each, which is closed afterwards."""
    sessions = []
    monkeypatch.setattr("mmrs.quick.learner.SYMMETRIES", 2)  # circles need no more

    def begin(layer=None, weights=None, **options):
        if not layer:
            write_empty_layer(
                [tmp_path / "scenes"],
                layer := tmp_path / "a.gpkg",
                ["circle"],
                Listener(),
                22.4,
                **options,
            )
        sessions.append(Session(layer))
        sessions[-1].begin_learning(weights)
        return sessions[-1]

    begin.truth = {
        name: orchard(seed, 448, kinds=1) for seed, name in enumerate(["a.tif", "b.tif"])
    }
    for index, (name, scene) in enumerate(begin.truth.items()):
        scene.write(tmp_path / "scenes" / name, east=112 * index)
    yield begin
    for session in sessions:
        session.close()


def truth_in(plot, truth):
    objects = truth[plot["scene"]["source"][-5:]].objects
    return objects[
        shapely.contains_xy(shapely.Polygon(plot["outline"][0]), *objects.boxes.centres.T)
    ]


def shown_in(plot):
    corners = [mark["corners"] for mark in plot["marks"] if mark["state"] == "kept"]
    return Objects.of(Boxes.around(np.reshape(corners, (-1, 4, 2))))


def check(session, truth, count=1, checks_it=True):
    for _ in range(count):
        plot = session.step()["plot"]
        boxes = truth_in(plot, truth).boxes
        marks = [
            {"id": None, "name": "circle", "corners": c, "score": None}
            for c in boxes.corners.tolist()
        ]
        session.save(plot["cell"], plot["version"], marks, checks_it)
    session.assistant.learning.wait()
    return plot


def search(session):
    session.assistant.begin_map()
    while not (state := session.assistant.describe())["is_ready"]:
        assert state["share"] is not None, state
        time.sleep(0.02)


@pytest.mark.parametrize("point_size", [None, 7])
def test_plots_arrive_marked_and_the_map_keeps_every_check(begin, point_size, tmp_path):
    areas = {"name": ["all"], "geometry": [shapely.box(500_000, 5_699_888, 500_224, 5_700_000)]}
    geopandas.GeoDataFrame(areas, crs=32631).to_file(aoi := tmp_path / "areas.gpkg")
    session, truth = begin(weights="overhead-open", point_size=point_size, aoi=aoi), begin.truth
    assert not len(shown_in(session.step()["plot"]))
    check(session, truth, 3)
    before, plot = (
        len(geopandas.read_file(session.path, layer="detections")),
        session.step()["plot"],
    )
    assert Hits.of(shown_in(plot), truth_in(plot, truth)).f1() > 0.8
    assert len(geopandas.read_file(session.path, layer="detections")) == before

    search(session)
    # A plot that is begun meanwhile holds the map back, and loses nothing.
    begun = check(session, truth, checks_it=False)
    with pytest.raises(Unchecked) as refusal:
        session.assistant.finish_map()
    assert refusal.value.cell == begun["cell"]
    check(session, truth)
    session.assistant.finish_map()

    counts, total = mmrs.count(session.path), sum(len(each.objects) for each in truth.values())
    row = counts["classes"]["circle"]
    assert row["detected"] == pytest.approx(total, rel=0.15) and session.plots.job.areas == ["all"]
    # No plot that the model learned judges it, and their objects still count.
    assert counts["plots"]["random"] == 0 and row["seen"] == before + len(truth_in(begun, truth))
    assert "any purpose" in session.plots.job.terms
    found = mmrs.Detector(tmp_path / "a.quick.onnx")([*(tmp_path / "scenes").glob("*.tif")])
    assert sum(map(len, found)) == pytest.approx(row["detected"], abs=2)
    assert found[0].are_points == bool(point_size)


def test_the_page_does_not_wait_for_a_fit(begin, monkeypatch):
    session, is_fitting, may_end = begin(), threading.Event(), threading.Event()
    check(session, begin.truth, 2)
    monkeypatch.setattr(Learner, "learn", lambda *_: (is_fitting.set(), may_end.wait(60), None)[-1])
    plot = session.step()["plot"]
    session.save(plot["cell"], plot["version"], [], True)
    assert is_fitting.wait(60)
    assert len(shown_in(session.step()["plot"])) and session.assistant.describe()["is_busy"]
    may_end.set()


def test_a_kill_while_it_maps_loses_no_check_nor_the_search_nor_the_choice_of_starter(
    begin, tmp_path
):
    session = begin(weights="overhead-open")
    check(session, begin.truth, 3)
    session.close()
    code = (
        "import os, sys, time; from mmrs.review.session import Session\n"
        "sys.modules['torch'] = None\n"
        "session = Session(sys.argv[1]); session.begin_learning(); session.assistant.begin_map()\n"
        "while session.assistant.mapping.is_running and not session.assistant.mapping.is_ready:\n"
        "    time.sleep(0.02)\n"
        "os._exit(9 * session.assistant.mapping.is_ready)"
    )
    seen = mmrs.count(session.path)["classes"]["circle"]["seen"]
    assert subprocess.run([sys.executable, "-c", code, session.path]).returncode == 9
    said, session = [], begin(session.path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Listener, "say", lambda _, text: said.append(text))
        search(session)
    session.assistant.finish_map()
    assert any("Continuing" in text for text in said) and "any purpose" in session.plots.job.terms
    assert mmrs.count(session.path)["classes"]["circle"]["seen"] == seen > 0


def test_it_offers_to_map_again_only_where_left_out_plots_show_a_gain(begin, tmp_path):
    """The starter's layer knows no circles, and the map that follows needs no improving."""
    starter = mmrs.Detector(
        "overhead", score_thr=1, rename={"vehicle": "circle"}, classes=["vehicle"]
    )
    mmrs.predict_files(starter, tmp_path / "scenes", layer := tmp_path / "b.gpkg", False)
    session, truth = begin(layer), begin.truth

    def check_cells(cells):
        for cell in cells:
            plot = session.step(cell)["plot"]
            boxes = truth_in(plot, truth).boxes.corners.tolist()
            marks = [{"id": None, "name": "circle", "corners": c, "score": None} for c in boxes]
            session.save(cell, plot["version"], marks, True)
        session.assistant.learning.wait()
        return session.assistant.describe()["button"]

    assert check_cells([0]) is None
    assert check_cells(range(1, 9)) == "Map again"
    search(session)
    session.assistant.finish_map()
    assert check_cells(range(session.plots.layer.cell_count)[-4:]) is None


def test_another_models_layer_is_not_put_under_a_starters_terms(town, begin):
    assert begin(town.predict()).assistant.learning is None


def test_a_layer_keeps_its_starter_when_that_has_gained_sources(town):
    terms = "It and the models made from it may be used for any purpose, with this credit: one map."
    session = Session(town.predict(card={"terms": terms}))
    assert starter_for(session.plots.layer) == "overhead-open"
    session.close()


def test_the_next_plots_features_are_ready_before_enter(begin, monkeypatch):
    session, truth = begin(), begin.truth
    check(session, truth, 2)
    learning = session.assistant.learning
    learning.close()
    monkeypatch.setattr(learning.network, "maps", None)
    check(session, truth)
    plot = session.step()["plot"]
    assert Hits.of(shown_in(plot), truth_in(plot, truth)).f1() > 0.7


def test_rotated_boxes_get_no_proposals_and_the_way_on(begin):
    assistant = begin(boxes="rotated").assistant
    assert assistant.learning is None and "mmrs train --data a.gpkg" in assistant.describe()["text"]


def test_a_file_of_the_users_is_not_replaced_by_the_model(begin, tmp_path):
    shutil.copy(tmp_path / "scenes" / "a.tif", theirs := tmp_path / "a.quick.onnx")
    check(session := begin(), begin.truth, 2)
    assert "may hold your own work" in session.assistant.describe()["warning"]
    assert theirs.read_bytes() == (tmp_path / "scenes" / "a.tif").read_bytes()
