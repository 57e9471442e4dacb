import io
import shutil

import geopandas
import numpy as np
import pytest
from PIL import Image

import mmrs
from mmrs.layer.geopackage import transaction
from mmrs.review.server import serve
from mmrs.review.session import Session

OURS = {"Origin": "http://localhost"}
PICTURES = "scenes/1/picture?x1=0&y1=0&x2=9&y2=9", "scenes/0/picture?x1=nan&y1=0&x2=9&y2=9"


@pytest.fixture
def layer(town):
    return town.predict()


@pytest.fixture
def page(town, layer):
    return town.check_on_page(layer, 0)


def saved(page, plot, objects, headers=OURS):
    sent = {"version": plot["version"], "marks": objects, "checked": True}
    return page.post(f"/token/plots/{plot['cell']}", json=sent, headers=headers)


def first_plot(page):
    """With only the marks that a save holds."""
    plot = page.get("/token/next").json["plot"]
    return plot | {"marks": [mark for mark in plot["marks"] if mark["state"] == "kept"]}


def test_it_listens_on_loopback_with_a_new_token_each_time(layer):
    (first, one), (second, other) = serve(Session(layer)), serve(Session(layer))
    assert first.socket.getsockname()[0] == "127.0.0.1"
    first.server_close(), second.server_close()
    assert len({one.split("/")[3], other.split("/")[3]}) == 2 and len(one.split("/")[3]) >= 32


def test_only_its_own_page_is_answered(page, layer):
    plot, before = first_plot(page), layer.read_bytes()
    for path in ("/", "/plots/1", "/other/plots/1", "/tokén/", "/page.js"):
        assert page.get(path).status_code == 403
    assert page.get("/token/plots/1", headers={"Host": "site.test"}).status_code == 403
    assert page.get("/token/plots/1", headers={"Origin": "http://site.test"}).status_code == 403
    for headers in ({}, {"Origin": "null"}, {"Origin": "http://localhost:1"}):
        assert saved(page, plot, [], headers).status_code == 403
    for path in ("../server.py", "%2e%2e/server.py", "plots/63", "plots/-1", *PICTURES):
        assert page.get(f"/token/{path}").status_code in (400, 404)
    with page.get("/token/") as answer:
        assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
    assert layer.read_bytes() == before


def test_what_is_not_a_plots_objects_changes_nothing(page, layer):
    plot, before = first_plot(page), layer.read_bytes()
    good = plot["marks"][0]
    changes = {"corners": [[1, 2]]}, {"corners": [[np.nan, 0]] * 4}, {"name": 3}, {"score": "a"}
    for objects in (None, [3], [{}], *([good | change] for change in changes)):
        assert saved(page, plot, objects).status_code == 400
    assert layer.read_bytes() == before


def test_a_save_changes_nothing_outside_its_plot(page, layer):
    plot, before = first_plot(page), geopandas.read_file(layer, layer="detections")
    marks = page.get("/token/next").json["plot"]["marks"]
    outside = next(mark for mark in marks if mark["state"] == "outside")
    for stray in (outside, outside | {"id": None}, outside | {"id": plot["marks"][0]["id"]}):
        assert saved(page, plot, [stray, *plot["marks"][1:]]).status_code == 409
    assert geopandas.read_file(layer, layer="detections").equals(before)


def test_a_second_tab_or_server_cannot_undo_the_first(town, page, layer):
    other = town.check_on_page(layer, 0)
    plot = first_plot(other)
    assert saved(page, plot, plot["marks"][1:]).status_code == 200
    assert [saved(each, plot, plot["marks"]).status_code for each in (page, other)] == [409, 409]
    assert len(geopandas.read_file(layer, layer="detections")) == town.detected - 1


def test_untouched_objects_keep_the_fields_that_a_user_added(town, layer):
    geopandas.read_file(layer, layer="detections").assign(note="mine").to_file(
        layer, layer="detections"
    )
    page = town.check_on_page(layer, 0)
    plot = first_plot(page)
    name = "x'); DROP TABLE detections; --"
    saved(page, plot, [plot["marks"][0] | {"name": name, "id": None}, *plot["marks"]])
    found = geopandas.read_file(layer, layer="detections")
    assert found.note.count() == town.detected and list(found["class"])[-1] == name
    # GDAL searches the spatial index, which must know of the new row.
    near = geopandas.read_file(layer, layer="detections", bbox=found.geometry.iloc[-1].bounds)
    assert name in list(near["class"]) and name in mmrs.count(layer)["classes"]


@pytest.mark.parametrize("scores_tie", [False, True])
def test_a_rejected_detection_comes_back_whole_after_a_restart(town, layer, scores_tie):
    def rows():
        found = geopandas.read_file(layer, layer="detections", fid_as_index=True)
        return found[["score", "note", "height"]].sort_index()

    found = geopandas.read_file(layer, layer="detections")
    notes = [f"car {n}" if n % 3 else None for n in range(len(found))]
    found.assign(note=notes, height=found.index / 7).to_file(layer, layer="detections")
    if scores_tie:  # as an INT8 model's often do
        with transaction(layer, writes=True) as file:
            file.execute("UPDATE detections SET score = 0.75")
    page, before = town.check_on_page(layer, 0), rows()
    plot = first_plot(page)
    assert len(plot["marks"]) > 2 and saved(page, plot, []).status_code == 200
    assert len(rows()) == len(before) - len(plot["marks"])

    page = town.check_on_page(layer, 0)
    emptied = page.get(f"/token/plots/{plot['cell']}").json["plot"]
    taken_back = [mark | {"id": None} for mark in reversed(plot["marks"])]
    assert saved(page, emptied, taken_back).status_code == 200
    assert rows().equals(before)


def test_marks_lie_on_their_objects_after_the_folder_has_moved(town, layer, tmp_path_factory):
    moved = shutil.move(town.folder, tmp_path_factory.mktemp("moved") / "town")
    page = town.check_on_page(moved / layer.name, 0)
    plot = first_plot(page)
    picture = page.get("/token/scenes/0/picture?x1=0&y1=0&x2=720&y2=560").data
    picture = np.array(Image.open(io.BytesIO(picture)))
    x, y = np.array([np.mean(mark["corners"], 0) for mark in plot["marks"]]).astype(int).T
    assert len(x) > 2 and all(picture[y + step, x + step, 0].min() > 200 for step in (-3, 3))
    (moved / "town.tif").unlink()
    with pytest.raises(mmrs.UserError, match="is not where it was"):
        serve(Session(moved / layer.name))
