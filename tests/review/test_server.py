import io
import shutil

import geopandas
import numpy as np
import pytest
from PIL import Image

import mmrs
from mmrs.review.server import serve

OURS = {"Origin": "http://localhost"}


@pytest.fixture
def layer(town):
    return town.predict()


@pytest.fixture
def page(town, layer):
    return town.check_on_page(layer, 0)


def saved(page, plot, objects, headers=OURS):
    sent = {"version": plot["version"], "objects": objects, "checked": True}
    return page.post(f"/token/plots/{plot['number']}", json=sent, headers=headers)


def test_it_listens_on_loopback_with_a_new_token_each_time(layer):
    (first, one), (second, other) = serve(layer), serve(layer)
    assert first.socket.getsockname()[0] == "127.0.0.1"
    first.server_close(), second.server_close()
    assert len({one.split("/")[3], other.split("/")[3]}) == 2 and len(one.split("/")[3]) >= 32


def test_only_its_own_page_is_answered(page, layer):
    plot, before = page.get("/token/plots/1").json["plot"], layer.read_bytes()
    for path in ("/", "/plots/1", "/other/plots/1", "/tokén/", "/page.js"):
        assert page.get(path).status_code == 403
    assert page.get("/token/plots/1", headers={"Host": "site.test"}).status_code == 403
    assert page.get("/token/plots/1", headers={"Origin": "http://site.test"}).status_code == 403
    for headers in ({}, {"Origin": "null"}, {"Origin": "http://localhost:1"}):
        assert saved(page, plot, [], headers).status_code == 403
    for path in ("../server.py", "%2e%2e/server.py", "pictures/0", "pictures/64", "pictures/-1"):
        assert page.get(f"/token/{path}").status_code in (400, 404)
    with page.get("/token/") as answer:
        assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
    assert layer.read_bytes() == before


def test_what_is_not_a_plots_objects_changes_nothing(page, layer):
    plot, before = page.get("/token/plots/1").json["plot"], layer.read_bytes()
    good = plot["objects"][0]
    changes = {"corners": [[1, 2]]}, {"corners": [[np.nan, 0]] * 4}, {"name": 3}, {"score": "a"}
    for objects in (None, [3], [{}], *([good | change] for change in changes)):
        assert saved(page, plot, objects).status_code == 400
    assert layer.read_bytes() == before


def test_a_second_tab_or_server_cannot_undo_the_first(town, page, layer):
    other = town.check_on_page(layer, 0)
    plot = other.get("/token/plots/1").json["plot"]
    assert saved(page, plot, plot["objects"][1:]).status_code == 200
    assert [saved(each, plot, plot["objects"]).status_code for each in (page, other)] == [409, 409]
    assert len(geopandas.read_file(layer, layer="detections")) == town.detected - 1


def test_untouched_objects_keep_the_fields_that_a_user_added(town, layer):
    geopandas.read_file(layer, layer="detections").assign(note="mine").to_file(
        layer, layer="detections"
    )
    page = town.check_on_page(layer, 0)
    plot = page.get("/token/plots/1").json["plot"]
    name = "x'); DROP TABLE detections; --"
    saved(page, plot, [plot["objects"][0] | {"name": name}, *plot["objects"][1:]])
    found = geopandas.read_file(layer, layer="detections")
    assert found.note.count() == town.detected - 1 and list(found["class"])[-1] == name
    # GDAL searches the spatial index, which must know of the new row.
    near = geopandas.read_file(layer, layer="detections", bbox=found.geometry.iloc[-1].bounds)
    assert list(near["class"]) == [name] and name in mmrs.count(layer)["classes"]


def test_marks_lie_on_their_objects_after_the_folder_has_moved(town, layer, tmp_path_factory):
    moved = shutil.move(town.folder, tmp_path_factory.mktemp("moved") / "town")
    page = town.check_on_page(moved / layer.name, 0)
    plot = page.get("/token/plots/1").json["plot"]
    picture = np.array(Image.open(io.BytesIO(page.get("/token/pictures/1").data)))
    centres = np.array([np.mean(mark["corners"], 0) for mark in plot["objects"] if mark["inside"]])
    x, y = (centres / plot["size"] * picture.shape[1::-1]).astype(int).T
    assert len(x) > 2 and all(picture[y + step, x + step, 0].min() > 200 for step in (-3, 3))
    (moved / "town.tif").unlink()
    with pytest.raises(mmrs.UserError, match="is not where it was"):
        serve(moved / layer.name)
