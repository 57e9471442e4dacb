"""Plots in which the model saw nothing come many to a screen."""

import geopandas
import numpy as np
import pytest
from playwright.sync_api import expect

import mmrs
from mmrs.review.plots import Plots
from mmrs.review.session import Session

pytestmark = pytest.mark.slow

_LIGHTEST = """(tiles) => tiles.map((tile) => {
  const { data } = tile.getContext("2d").getImageData(0, 0, tile.width, tile.height);
  return data.reduce((most, value, index) => (index % 4 ? most : Math.max(most, value)), 0);
})"""


@pytest.fixture
def layer(town):
    """Two plots are checked, so a screen is next. Every third cell has a car that no model sees."""
    town.pixels[:] = 40
    town.cars = (np.mgrid[40:720:80, 40:560:80].reshape(2, -1).T)[::3]
    for x, y in town.cars:
        town.pixels[y - 4 : y + 4, x - 4 : x + 4] = 100
    town.check_on_page(layer := town.predict(), 2)
    return layer


def screened(layer):
    return geopandas.read_file(layer, layer="plots_screened")


def test_only_the_picked_plots_are_opened_and_the_rest_are_empty(town, layer, open_tab):
    tab = open_tab(layer)
    tab.says("#title", "Screen 1")
    tiles = tab.locator("#screen button")
    for tile in tiles.all():
        expect(tile).to_be_in_viewport(ratio=1)
    with_cars = np.flatnonzero(np.array(tab.locator("#screen canvas").evaluate_all(_LIGHTEST)) > 70)
    assert tiles.count() == 22 and 2 < len(with_cars) < 12
    empty = min(set(range(22)) - set(with_cars))
    for index in (empty, *with_cars[1:], empty):
        tiles.nth(int(index)).click()
    tiles.nth(int(with_cars[0])).dblclick()
    tab.says("#next", f"Open {len(with_cars)} plots")
    tab.confirm()
    plots = screened(layer)
    holds_a_car = plots.intersects(town.on_map(geopandas.points_from_xy(*town.cars.T).union_all()))
    assert list(plots.opened) == list(holds_a_car) == list(~plots.checked)
    tab.reload()
    for _ in with_cars:
        tab.says("#title", "from screen 1")
        tab.click((0.5, 0.5))
        tab.confirm()
    counts = mmrs.count(layer)
    assert counts["plots"]["screened"] == 22 and counts["plots"]["random"] == 2
    assert counts["classes"]["car"]["seen"] == len(geopandas.read_file(layer, layer="detections"))
    tab.says("#estimate", f"and {24 / 63:.0%} of that was looked at")


def test_a_double_enter_passes_no_screen_and_a_passed_plot_can_still_be_opened(layer, open_tab):
    tab = open_tab(layer)
    tab.press("ArrowLeft")
    tab.page.clock.install()
    tab.page.wait_for_selector("#next:enabled")
    tab.page.clock.pause_at(tab.page.evaluate("Date.now()") / 1000 + 60)
    tab.press("Enter")
    tab.page.clock.run_for(700)
    tab.press("Enter")
    expect(tab.locator("#title")).to_have_text("Screen 1")
    tab.says("#message", "That was too quick")
    tab.page.clock.run_for(700)
    tab.press("Enter", "ArrowLeft")
    assert screened(layer).checked.all()
    tab.locator("#screen button").first.click()
    tab.page.clock.run_for(1400)
    tab.press("Enter")
    tab.says("#title", "from screen 1")
    assert (~screened(layer).checked).sum() == 1


def test_a_screen_is_not_checked_for_a_class_that_it_did_not_show(layer, open_tab):
    tab = open_tab(layer)
    tab.server.session.add_class("boat", None)
    tab.confirm()
    tab.says("#message", "This screen was changed")
    tab.says("#classes", "boat")
    with (plots := Plots(layer)).opened():
        assert not plots.coverage().checked


def test_a_screen_with_a_picture_missing_cannot_be_passed(town, layer, start_server, open_tab):
    server = start_server(layer)
    (town.folder / "town.tif").unlink()
    tab = open_tab(server)
    tab.says("#message", "is not where it was")
    tab.page.wait_for_timeout(1300)
    expect(tab.locator("#next")).to_be_disabled()


@pytest.mark.parametrize("split_from, screened_plots", [(None, 0), ("car", 22)])
def test_a_new_class_opens_a_screen_again_unless_it_is_split_off(layer, split_from, screened_plots):
    session = Session(layer)
    session.see_screen(1, session.step()["screen"]["version"], [])
    session.add_class("van", split_from)
    assert screened(layer).classes.str.contains("van").sum() == screened_plots
