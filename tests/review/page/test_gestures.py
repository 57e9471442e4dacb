"""The layer gets what the hand meant."""

import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from playwright.sync_api import expect

from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer

pytestmark = pytest.mark.slow

CAR_COLOUR, BUS_COLOUR = "#f0e442", "#56b4e9"


def near(*bounds):
    return pytest.approx(np.array(bounds), abs=0.005)


def test_clicks_and_keys_reach_the_layer_at_once(town, open_tab, in_gis):
    name = "<img src=x onerror=alert(1)>"
    gis = in_gis(town.predict(classes=("car", name)))
    tab, before = open_tab(gis.layer), gis.found()
    tab.says("#classes", name)
    centres = [each.coords[0] for each in before.centroid]
    tab.hover(centres[0])
    tab.press("2")
    assert list(gis.found()["class"]).count(name) == 1
    for centre in centres:
        tab.click(centre)
    assert gis.found().empty
    tab.reload()
    assert tab.locator(".rejected").count() == len(before) > 2
    tab.press("h")
    expect(tab.locator(".rejected").first).to_be_hidden()
    tab.click(centres[1])  # which only shows the marks again
    assert gis.found().empty
    tab.click(centres[1])
    assert gis.found().score.to_dict() == before.score.iloc[[1]].to_dict()


def test_a_box_is_drawn_adjusted_moved_and_removed(bare, open_tab):
    tab = open_tab((gis := bare()).layer)
    for start, end, bounds in [
        ((0.2, 0.3), (0.4, 0.6), [0.2, 0.3, 0.4, 0.6]),
        ((0.4, 0.6), (0.5, 0.5), [0.2, 0.3, 0.5, 0.5]),
        ((0.3, 0.4), (0.6, 0.5), [0.5, 0.4, 0.8, 0.6]),
    ]:
        tab.drag(start, end)
        assert gis.found().bounds.values == near(bounds)
    tab.page.keyboard.down("Shift")
    tab.click((0.6, 0.5))
    tab.page.keyboard.up("Shift")
    for left in (2, 1):
        assert len(gis.found()) == left
        tab.click((0.6, 0.5))
    assert gis.found().empty


def test_a_click_changes_the_lit_car_although_a_neighbours_corner_is_near(bare, open_tab):
    cars = [0.3, 0.3, 0.5, 0.5], [0.403, 0.403, 0.6, 0.6]
    tab = open_tab((gis := bare().add(*cars)).layer)
    tab.hover((0.4, 0.4))
    assert [bounds for _, bounds in tab.shown(".lit")] == near(cars[0])
    tab.says("#hint", "Click to reject: car")
    tab.click((0.4, 0.4))
    assert gis.found().bounds.values == near(cars[1])
    tab.press("z")
    tab.drag((0.4, 0.4), (0.2, 0.4))
    assert gis.found().bounds.values == near([0.1, 0.3, 0.3, 0.5], cars[1])


def test_nothing_done_in_the_margin_changes_another_plot(bare, open_tab):
    gis = bare().add([1.1, 0.1, 1.2, 0.2], [0.95, 0.7, 1.15, 0.9])
    tab, before = open_tab(gis.layer), gis.everything()
    for start, end in [
        ((1.1, 0.5), (1.1, 0.5)),
        ((1.1, 0.5), (1.109, 0.5)),
        ((1.05, 0.4), (1.2, 0.6)),
        ((0.95, 0.4), (1.2, 0.6)),
        ((1.15, 0.15), (1.15, 0.15)),
        ((1.15, 0.15), (1.05, 0.3)),
    ]:
        tab.drag(start, end)
        tab.says("#message", "outside the plot")
    message, view = (tab.locator(each).bounding_box() for each in ("#message", "#view"))
    assert message["y"] >= view["y"] + view["height"]
    tab.click((0.97, 0.8))
    tab.says("#message", "another plot")
    assert gis.everything().equals(before)
    tab.drag((1.05, 0.4), (0.8, 0.6))  # an object that lies across the edge
    assert gis.found().bounds.values == near([0.8, 0.4, 1.05, 0.6])


def test_a_slip_or_a_double_click_is_one_click(bare, open_tab):
    tab = open_tab((gis := bare().add([0.1, 0.1, 0.3, 0.3])).layer)
    tab.click((0.5, 0.5), slip=(4, 3))
    tab.click((0.8, 0.2), slip=(9, 3))
    tab.click((0.2, 0.2), slip=(5, 4))
    tab.mouse.dblclick(*tab.point((0.8, 0.8)))
    tab.settle()
    added = [0.4, 0.4, 0.6, 0.6], [0.7, 0.1, 0.9, 0.3], [0.7, 0.7, 0.9, 0.9]
    assert gis.found().bounds.values == near(*added)
    tab.drag((0.1, 0.8), (0.4, 0.802))
    tab.says("#message", "too thin")
    assert len(gis.found()) == 3


def test_a_click_adds_its_classs_usual_size_even_in_an_empty_plot(bare, open_tab):
    gis = bare().add([3.1, 3.1, 3.4, 3.4], name="bus").add([-3.2, 0.1, -3.05, 0.25])
    tab = open_tab(gis.layer)
    tab.press("2")
    tab.click((0.2, 0.2))
    tab.drag((0.4, 0.4), (0.99, 0.99))
    tab.press("1")
    tab.click((0.8, 0.2))
    bounds = [0.05, 0.05, 0.35, 0.35], [0.4, 0.4, 0.99, 0.99], [0.725, 0.125, 0.875, 0.275]
    assert gis.found().bounds.values == near(*bounds)


def test_a_mark_cannot_be_dragged_out_of_its_plot(bare, open_tab):
    tab = open_tab((gis := bare().add([0.7, 0.4, 0.9, 0.6])).layer)
    tab.stroke(tab.point((0.8, 0.5)), (1300, 400))
    tab.says("#message", "outside the plot")
    tab.click((0.2, 0.2))
    tab.press("z")
    assert gis.everything().bounds.values == near([0.7, 0.4, 0.9, 0.6])


def test_the_next_classs_key_leaves_the_last_mark_alone(bare, open_tab):
    tab = open_tab((gis := bare().add([0.6, 0.6, 0.8, 0.8])).layer)
    tab.click((0.2, 0.2))
    tab.hover((0.23, 0.2))
    tab.press("2")
    tab.drag((0.4, 0.4), (0.7, 0.7))  # which ends on the first car
    tab.press("1", "2")
    assert list(gis.found()["class"]) == ["car", "car", "bus"]
    tab.hover((0.2, 0.2))
    tab.press("2")
    assert list(gis.found()["class"]) == ["car", "bus", "bus"]


def test_a_mark_keeps_its_row_and_the_users_columns(town, open_tab, in_gis):
    gis = in_gis(town.predict())
    frame = geopandas.read_file(gis.layer, layer="detections")
    frame.assign(note=[f"mine {n}" for n in frame.index]).to_file(gis.layer, layer="detections")
    tab, before = open_tab(gis.layer), gis.everything()
    inner = gis.found().centroid.distance(shapely.Point(0.5, 0.5)).idxmin()
    centre = np.array(before.centroid[inner].coords[0])
    tab.drag(centre, centre + 0.04)
    moved = gis.everything()
    assert moved.note.equals(before.note) and moved.x1[inner] == pytest.approx(
        before.x1[inner] + 3.2, abs=0.2
    )
    tab.click(centre + 0.04)
    assert inner not in gis.everything().index
    tab.press("Control+z", "Control+z")
    assert gis.everything().equals(before)
    tab.click(centre)
    tab.reload()
    tab.click(centre)
    assert gis.everything().equals(before)
    with closing(sqlite3.connect(gis.layer)) as file:
        assert file.execute("SELECT count(*) FROM rtree_detections_geom").fetchone() == (
            len(before),
        )


def test_redo_has_its_usual_keys(bare, open_tab):
    tab = open_tab((gis := bare()).layer)
    for place in (0.2, 0.5, 0.8):
        tab.click((place, place))
    for key, count in [("z", 2), ("z", 1), ("z", 0), ("Control+Shift+Z", 1), ("y", 2)]:
        tab.press(key)
        assert len(gis.found()) == count
    tab.click((0.2, 0.8))
    expect(tab.locator("#redo")).to_be_disabled()


def test_a_rotated_box_turns_at_once_and_has_its_classs_shape(bare, open_tab):
    gis = bare(card={"boxes": "rotated"}).add([3.0, 3.0, 3.4, 3.1]).add([4.0, 3.0, 4.4, 3.1])
    tab = open_tab(gis.layer)
    tab.drag((0.3, 0.3), (0.6, 0.6))
    assert gis.found().contains(shapely.Point(0.58, 0.58)).item()
    tab.press(*"q" * 9)
    assert gis.found().bounds.values == near([0.238, 0.397, 0.662, 0.503])
    tab.drag((0.2, 0.8), (0.4, 0.8))
    assert gis.found().bounds.values[1] == pytest.approx([0.2, 0.775, 0.4, 0.825], abs=0.005)


def test_a_click_adds_a_point_and_a_drag_moves_it(bare, open_tab):
    tab = open_tab((gis := bare(card={"point_size": 4})).layer)
    tab.click((0.25, 0.75))
    tab.drag((0.25, 0.75), (0.5, 0.6))
    assert gis.found().geometry.item().coords[0] == pytest.approx((0.5, 0.6), abs=0.005)


def test_two_fingers_zoom_and_draw_nothing(bare, open_tab):
    tab = open_tab((gis := bare()).layer)
    device, side = tab.page.context.new_cdp_session(tab.page), tab.point((1, 0)) - tab.point((0, 0))
    device.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for kind, xs in [
        ("Start", [450]), ("Move", [440]), ("Start", [440, 540]), ("Move", [390, 590]), ("End", []),
    ]:  # fmt: skip
        fingers = [{"x": x, "y": 380, "id": finger} for finger, x in enumerate(xs)]
        device.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
    tab.settle()
    assert tab.point((1, 0)) - tab.point((0, 0)) == pytest.approx(2 * side, abs=2)
    assert gis.found().empty


def test_a_plot_in_degrees_is_square_and_its_marks_are_saved_where_they_lie(town, open_tab):
    """At 60 degrees north, a pixel is half as wide as it is tall."""
    with rasterio.open(scene := town.write(), "r+") as file:
        file.crs, file.transform = "EPSG:4326", rasterio.Affine(1e-5, 0, 24, 0, -1e-5, 60)
    write_empty_layer([scene], layer := town.folder / "a.gpkg", ["car"], Listener(), 16, "rotated")
    tab = open_tab(layer)
    width, height = tab.point((1, 1)) - tab.point((0, 0))
    assert width / height == pytest.approx(1, abs=0.2)
    tab.stroke(start := tab.point((0.3, 0.3)), start + 150)
    tab.click((0.8, 0.2))
    plot = geopandas.read_file(layer, layer="plots").to_crs(32635).geometry.item()
    drawn, clicked = geopandas.read_file(layer, layer="detections").to_crs(32635).geometry
    length = 150 * 2**0.5 * (plot.area / width / height) ** 0.5
    assert [drawn.area, clicked.area] == pytest.approx([length**2 / 2] * 2, rel=0.02)
    assert drawn.length == pytest.approx(3 * length, rel=0.02)


@pytest.mark.parametrize("seed, card", [(0, {}), (1, {"boxes": "rotated"}), (2, {"point_size": 4})])
def test_after_random_gestures_the_layer_holds_what_the_page_shows(
    town, open_tab, in_gis, seed, card
):
    gis = in_gis(town.predict(card=card))
    tab, rng = open_tab(gis.layer), np.random.default_rng(seed)
    others = gis.everything().drop(gis.found().index)
    seen = set()
    for _ in range(4):
        # Nothing waits for a save, so that gestures overtake them.
        for kind in rng.choice(["click", "drag", "key", "wheel"], 20, p=[0.3, 0.3, 0.35, 0.05]):
            here = tab.point(rng.uniform(-0.08, 1.08, 2))
            tab.mouse.move(*here)
            if kind == "key":
                tab.page.keyboard.press(rng.choice([*"zzy12qe", "Control+Shift+Z"]))
            elif kind == "wheel":
                tab.mouse.wheel(0, rng.choice([-100.0, 60.0]))
            else:
                tab.mouse.down()
                tab.mouse.move(*here + rng.normal(0, 3 if kind == "click" else 70, 2))
                tab.mouse.up()
        tab.settle()
        found = gis.found()
        assert_same_marks(tab.shown(), found)
        assert gis.everything().drop(found.index).equals(others)
        seen.add(tuple(found.geometry.to_wkb()))
    tab.reload()
    assert_same_marks(tab.shown(), found)
    assert len(seen) > 2 and set(found["class"]) == {"car", "bus"}


def assert_same_marks(shown, found):
    assert len(shown) == len(found)
    bounds = np.array([box for _, box in shown])
    if (found.geom_type == "Point").all():
        bounds = np.tile((bounds[:, :2] + bounds[:, 2:]) / 2, 2)
    colours = found["class"].map({"car": CAR_COLOUR, "bus": BUS_COLOUR}).to_numpy(object)
    is_same = np.abs(bounds[:, None] - found.bounds.values).max(2) < 1e-3
    is_same &= np.array([colour for colour, _ in shown], object)[:, None] == colours
    assert is_same.any(0).all() and is_same.any(1).all()
