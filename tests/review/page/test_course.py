"""From plot to plot: checking, going elsewhere, adding a class, and what may go wrong."""

import io
import mimetypes

import numpy as np
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

import mmrs

pytestmark = pytest.mark.slow


def picture(tab):
    tab.settle()
    shot = tab.locator("#view").screenshot()
    return np.array(Image.open(io.BytesIO(shot)).convert("RGB"))


@pytest.mark.parametrize("how", ["key", "button"])
def test_a_double_press_checks_one_plot(bare, open_tab, how):
    tab = open_tab((gis := bare()).layer)
    tab.page.clock.install()
    tab.page.wait_for_selector("#next:enabled")
    tab.page.clock.pause_at(tab.page.evaluate("Date.now()") / 1000 + 60)
    for _ in range(2):
        tab.press("Enter") if how == "key" else tab.page.click("#next", force=True)
        tab.settle()
        tab.page.clock.run_for(300)
    tab.says("#title", "Plot 2")
    assert list(gis.checked().number) == [1]
    expect(tab.locator("#next")).to_be_enabled()


def test_any_plot_is_one_click_away_and_the_estimate_is_the_commands(town, open_tab):
    town.check_on_page(layer := town.predict(), 24)
    tab = open_tab(layer)
    tab.confirm()  # of the town's one screen
    latest = tab.locator("#title").inner_text()
    row = mmrs.count(layer)["classes"]["car"]
    tab.says("#estimate", "{estimate} estimated (95%: {low} to {high})".format(**row))
    tab.says("#estimate", f"About {row['more_plots']} more plots for ±10%")
    tab.press("ArrowLeft")
    tab.says("#title", "Screen 1 (checked)")
    tab.use("#list [aria-label='Plot 3 (checked)']")
    tab.press("ArrowRight")
    tab.says("#title", "Plot 4 (checked)")
    tab.confirm()
    expect(tab.locator("#title")).to_have_text(latest)


def test_the_page_says_which_areas_will_have_no_interval(town, open_tab):
    north, mill, quay = shapely.box([0, 0, 240], [0, 400, 400], [720, 240, 480], [400, 560, 560])
    areas = town.write_areas(North=north, Mill=mill, Quay=quay)
    town.check_on_page(layer := town.predict(aoi=areas), 26)
    tab = open_tab(layer)
    tab.page.select_option("#precision", "50")
    tab.says("#estimate .warning", "2 of 3 will have no interval if you stop now")
    (north,) = (row for row in mmrs.count(layer)["table"] if row["area"] == "North")
    tab.says(
        "#estimate", "North: car, {detected} detected; {estimate}".format(**north["classes"]["car"])
    )


def test_the_precision_is_a_valid_one_that_takes_no_keys_and_outlasts_a_reload(bare, open_tab):
    tab = open_tab(bare().layer)
    values = tab.locator("#precision option").evaluate_all("all => all.map((each) => +each.value)")
    assert 0 < min(values) < max(values) < 100
    tab.page.select_option("#precision", "5")
    tab.page.focus("#precision")
    tab.press("2")
    tab.says("#classes [aria-checked=true]", "bus")
    tab.reload()
    expect(tab.locator("#precision")).to_have_value("5")


def test_the_picture_follows_a_zoom_and_a_pan_past_the_plots_edge(town, open_tab, in_gis):
    gis = in_gis(town.predict())
    tab, before = open_tab(gis.layer), gis.everything()
    fitted = tab.point((1, 1)) - tab.point((0, 0))
    tab.press("-", "-")
    tab.stroke((300, 300), (500, 350), "right")
    tab.page.keyboard.down(" ")
    tab.stroke((300, 300), (400, 300))
    tab.page.keyboard.up(" ")
    assert tab.point((1, 1)) - tab.point((0, 0)) == pytest.approx(fitted / 1.5**2, abs=1)
    assert tab.point((0.5, 0.5))[0] == pytest.approx(515 + 300, abs=2)
    tab.press("h")
    pixels, view = picture(tab), tab.locator("#view").bounding_box()
    start, end = tab.point((0, 0)), tab.point((1, 1))
    points = start + (end - start) * shapely.get_coordinates(before.centroid)
    points = (points - [view["x"], view["y"]]).astype(int)
    x, y = points[((points > 0) & (points < pixels.shape[1::-1])).all(1)].T
    assert x.min() < 400 and (pixels[y, x, 0] > 120).all() and (pixels[..., 0] > 120).mean() < 0.3
    assert gis.everything().equals(before)
    tab.press("f")
    assert tab.point((1, 1)) - tab.point((0, 0)) == pytest.approx(fitted)


def test_the_light_lifts_shadows_and_stays_for_the_next_plot(bare, open_tab):
    tab = open_tab(bare().layer)
    assert picture(tab)[333, 515, 0] == pytest.approx(40, abs=2)
    tab.press("b", "b")
    tab.confirm()
    assert picture(tab)[333, 515, 0] == pytest.approx(255 * (40 / 255) ** 1.4**-2, abs=4)


def test_a_chosen_plot_is_known_ground(town, open_tab, in_gis):
    gis = in_gis(town.predict())
    tab = open_tab(gis.layer)
    tab.press("g")
    expect(tab.locator("#next")).to_be_disabled()
    scene = tab.locator(".grid").bounding_box()
    # Column 7 of 9 and row 1 of 7. The second click of the two must add nothing.
    tab.mouse.dblclick(
        scene["x"] + scene["width"] * 7.5 / 9, scene["y"] + scene["height"] * 1.5 / 7
    )
    tab.settle()
    expect(tab.locator("#title")).to_have_text("Chosen plot")
    cell = shapely.box(560, 80, 640, 160)
    is_inside = shapely.contains_xy(cell, *town.centres.T)
    for centre in town.centres[is_inside & (town.kinds != 0)]:
        tab.click((centre - [560, 80]) / 80)
    tab.confirm()
    expect(tab.locator("#title")).to_have_text("Plot 1")
    checked, counts = gis.checked(), mmrs.count(gis.layer)
    assert checked.number.isna().item() and checked.geometry.item().equals(town.on_map(cell))
    assert counts["plots"]["random"] == 0
    assert counts["classes"]["car"]["seen"] == (is_inside & (town.kinds != 2)).sum() > 5
    tab.use("#list [aria-label='Chosen plot (checked)']")
    tab.says("#title", "Chosen plot (checked)")


def test_another_image_can_be_chosen(town, open_tab):
    layer = town.predict(town.write("west.png", right=320), town.write("east.png", left=320))
    tab = open_tab(layer)
    other = "east.png" if "west" in tab.locator("#source").inner_text() else "west.png"
    tab.press("g")
    tab.page.select_option("#scenes", index=int(other == "east.png"))
    tab.settle()
    tab.stroke((520, 380), (520, 380))
    tab.says("#title", "Chosen plot")
    tab.says("#source", other)


def test_the_picture_goes_on_into_an_adjoining_file(town, open_tab):
    town.pixels[:] = 40
    town.pixels[240:320, 320:340] = 110
    tab = open_tab(
        town.predict(town.write("west.tif", right=320), town.write("east.tif", left=320))
    )
    tab.press("g")
    tab.page.select_option("#scenes", index=0)
    tab.settle()
    west = tab.locator(".grid").bounding_box()
    tab.stroke(*[(west["x"] + west["width"] * 0.9, west["y"] + west["height"] / 2)] * 2)
    top = tab.locator("#view").bounding_box()["y"]
    places = (0.97, 0.5), (1.03, 0.5), (1.22, 0.5), (1.28, 0.5), (1.1, 1.05)
    x, y = (np.array(list(map(tab.point, places))) - [0, top]).astype(int).T
    shade = [1, *[0.55] * 4]
    assert picture(tab)[y, x, 0] / shade == pytest.approx([40, 110, 110, 40, 40], abs=8)


def add_class(tab, name, parent=0):
    tab.use("#new-class")
    tab.page.fill("#class-name", name)
    tab.page.select_option("#class-parent", index=parent)
    tab.page.press("#class-name", "Enter")
    tab.settle()


def test_a_split_class_opens_the_checked_plots_again(town, open_tab, in_gis):
    town.check_on_page(layer := town.predict(classes=("car",)), 1)
    gis, tab = in_gis(layer), open_tab(layer)
    cars = len(gis.found())
    tab.click((-0.2, 0.5))
    tab.use("#message button")
    tab.confirm()
    add_class(tab, "Car")
    tab.says("#class-error", "already")
    tab.press("Escape")
    add_class(tab, "van, small", parent=1)
    expect(tab.locator("#title")).to_have_text("Plot 2")
    assert tab.locator("#list .checked").count() == mmrs.count(layer)["classes"]["car"]["seen"] == 0
    for title in ("Chosen plot", "Plot 1"):
        tab.confirm()
        expect(tab.locator("#title")).to_have_text(title)
    before = mmrs.count(layer)["classes"]["car"]["seen"]
    tab.hover(gis.found().centroid.iloc[0].coords[0])
    tab.press("2")
    tab.confirm()
    assert gis.found()["class"].value_counts().to_dict() == {"car": cars - 1, "van, small": 1}
    counts = mmrs.count(layer)
    assert counts["classes"]["van, small"]["seen"] == 1 and counts["plots"]["random"] == 2
    assert counts["classes"]["car"]["seen"] >= before + cars - 1 and len(gis.checked()) == 3


def test_a_class_that_was_added_by_mistake_can_be_removed(town, open_tab):
    town.check_on_page(layer := town.predict(), 1)
    before, tab = mmrs.count(layer)["classes"], open_tab(layer)
    add_class(tab, "bote")
    assert tab.locator("#list .checked").count() == 0
    assert mmrs.count(layer)["classes"]["car"]["seen"] == before["car"]["seen"]
    tab.click((0.01, 0.01))
    tab.use("[aria-label='Remove the class bote']")
    tab.use("#message button")
    tab.says("#message", "that class stays")
    tab.press("z")
    tab.use("[aria-label='Remove the class bote']")
    tab.use("#message button")
    assert tab.locator("#list .checked").count() == 1 and mmrs.count(layer)["classes"] == before


def test_a_stale_tab_is_told_what_it_lost(bare, open_tab):
    first = open_tab((gis := bare()).layer)
    second = open_tab(first.server)
    first.click((0.2, 0.2))
    second.click((0.7, 0.7))
    second.says(
        "#message", "another tab or program, and is shown afresh. Not saved: your last 1 change"
    )
    assert len(second.shown()) == 1
    assert gis.found().centroid.item().coords[0] == pytest.approx((0.2, 0.2), abs=0.01)


def test_clicks_outlast_a_restart_of_the_server(bare, open_tab, start_server):
    old = open_tab((gis := bare()).layer)
    old.click((0.2, 0.2))
    old.server.stop()
    old.click((0.5, 0.5))
    old.says(
        "#message", f"--port {old.server.server.port}. Your 1 unsaved change will then be saved"
    )
    old.says("#saving", "Not saved")
    server = start_server(gis.layer, old.server.server.port)
    old.page.evaluate("document.getElementById('next').click()")  # or else it tries again by itself
    old.says("#message", "Open the new address")
    new = open_tab(server)
    new.says("#message", "that an earlier tab could not save")
    assert gis.found().centroid.x.tolist() == pytest.approx([0.2, 0.5], abs=0.01)
    new.reload()
    expect(new.locator("#message")).to_be_hidden()


def test_a_save_waits_for_a_gis_to_close_the_file(bare, open_tab):
    tab = open_tab((gis := bare()).layer)
    (log := gis.layer.with_name("cars.gpkg-wal")).touch()
    tab.click((0.5, 0.5))
    tab.says("#message", "QGIS")
    log.unlink(missing_ok=True)
    tab.says("#saving", "Every change is saved")
    assert len(gis.found()) == 1


def test_a_plot_whose_image_is_missing_cannot_be_checked(town, start_server, open_tab):
    server = start_server(town.predict())
    hidden = (town.folder / "town.tif").rename(town.folder / "hidden")
    tab = open_tab(server)
    tab.says("#message", "town.tif is not where it was")
    tab.says("#saving", "saved in cars.gpkg")
    tab.page.clock.install()
    tab.page.clock.run_for(1000)
    expect(tab.locator("#next")).to_be_disabled()
    hidden.rename(town.folder / "town.tif")
    tab.use("#message button")
    tab.confirm()
    tab.says("#title", "Plot 2")


def test_the_review_goes_on_after_a_new_prediction(town, open_tab, in_gis):
    tab = open_tab(layer := town.predict())
    tab.confirm()
    town.predict(score_thr=0.05)
    tab.confirm()
    tab.says("#message", "shown afresh")
    tab.confirm()
    assert list(in_gis(layer).checked().number) == [1, 2]


def test_a_phone_shows_the_picture_and_the_button(bare, open_tab):
    tab = open_tab((gis := bare()).layer)
    tab.page.set_viewport_size({"width": 390, "height": 700})
    tab.reload()
    start, end = tab.point((0, 0)), tab.point((1, 1))
    assert start.min() > 0 and 280 < end[0] - start[0] < 390
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 390
    expect(tab.locator("#next")).to_be_in_viewport(ratio=1)
    tab.click((0.5, 0.5))
    assert len(gis.found()) == 1


def test_it_loads_where_the_machine_calls_scripts_plain_text(bare, open_tab, monkeypatch):
    layer = bare().layer
    monkeypatch.setattr(mimetypes, "guess_type", lambda *_, **__: ("text/plain", None))
    tab = open_tab(layer)
    tab.says("#title", "Plot 1")
    assert tab.locator("#view").bounding_box()["height"] > 600
