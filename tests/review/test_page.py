"""The page, in Chromium."""

import shutil
import threading

import geopandas
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import mmrs
from mmrs.review.server import serve


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(found, None))


class Tab:
    def __init__(self, browser, address, layer):
        self.page, self.layer, self.faults = browser.new_page(), layer, []
        self.page.on("pageerror", self.faults.append)
        self.page.on("request", lambda r: r.url.startswith(address) or self.faults.append(r.url))
        self.page.goto(address)
        self.settle()

    def settle(self):
        expect(self.page.locator("#saving")).to_contain_text("aved", timeout=30_000)

    def press(self, key):
        self.page.keyboard.press(key)
        self.settle()

    def drag(self, start, end=None):
        """Between places in the plot, as shares of its sides."""
        box = self.page.locator("#outline").bounding_box()
        for place, act in ((start, self.page.mouse.down), (end or start, self.page.mouse.up)):
            x, y = box["x"] + place[0] * box["width"], box["y"] + place[1] * box["height"]
            self.page.mouse.move(x, y, steps=2)
            act()
        self.settle()

    def found(self):
        """Return the layer's objects in plot 1, with their shapes as shares of its sides."""
        found = geopandas.read_file(self.layer, layer="detections")
        mmrs.count(self.layer, draw=1)
        plot = geopandas.read_file(self.layer, layer="plots").query("number == 1").geometry.item()
        left, bottom, right, top = plot.bounds
        found = found[found.centroid.within(plot)].copy()
        shares = found.translate(-left, -top).scale(1 / 40, -1 / 40, origin=(0, 0))
        assert right - left == top - bottom == 40
        return found.set_geometry(shares)


@pytest.fixture
def open_tab(browser):
    servers, tabs = {}, []

    def open_tab(layer):
        if layer not in servers:
            servers[layer] = serve(layer)
            threading.Thread(target=servers[layer][0].serve_forever, args=[0.02]).start()
        tabs.append(Tab(browser, servers[layer][1], layer))
        tabs[-1].server = servers[layer][0]
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.close()
        tab.server.shutdown()
    assert [fault for tab in tabs for fault in tab.faults] == []


def test_clicks_drags_and_keys_reach_the_layer_at_once(town, open_tab):
    name = "<img src=x onerror=alert(1)>"
    tab = open_tab(town.predict(classes=("car", name)))
    expect(tab.page.locator("#classes")).to_contain_text(name)
    before = tab.found()
    centre = before.centroid.iloc[0].coords[0]
    tab.drag(centre)
    assert len(tab.found()) == len(before) - 1 and tab.page.locator(".rejected").count() == 1
    tab.press("z")
    assert sorted(tab.found().score) == sorted(before.score)
    tab.press("2")
    assert list(tab.found()["class"]).count(name) == 1
    for each in before.centroid:
        tab.drag(each.coords[0])
    assert tab.found().empty
    tab.page.reload()
    tab.settle()
    assert tab.page.locator(".rejected").count() == len(before)

    tab.press("h")
    expect(tab.page.locator(".rejected").first).to_be_hidden()
    tab.press("h")
    tab.press("Enter")
    expect(tab.page.locator("#title")).to_have_text("Plot 2")
    expect(tab.page.locator("#progress")).to_have_text("1 plot checked")
    tab.press("ArrowLeft")
    expect(tab.page.locator("#title")).to_have_text("Plot 1 (checked)")


@pytest.fixture
def bare(town):
    town.pixels[:] = 40
    return town


def test_a_box_is_drawn_adjusted_moved_and_removed(bare, open_tab):
    tab = open_tab(bare.predict())
    for start, end, bounds in [
        ((0.2, 0.3), (0.4, 0.6), [0.2, 0.3, 0.4, 0.6]),
        ((0.4, 0.6), (0.5, 0.5), [0.2, 0.3, 0.5, 0.5]),
        ((0.3, 0.4), (0.6, 0.5), [0.5, 0.4, 0.8, 0.6]),
    ]:
        tab.drag(start, end)
        assert tab.found().bounds.values == pytest.approx(np.array([bounds]), abs=0.01)
    tab.page.keyboard.down("Shift")
    tab.drag((0.6, 0.5))
    tab.page.keyboard.up("Shift")
    for left in (2, 1):
        assert len(tab.found()) == left
        tab.drag((0.6, 0.5))
    assert tab.found().empty


def test_a_rotated_box_lies_along_the_drag_and_turns(bare, open_tab):
    tab = open_tab(bare.predict(card={"boxes": "rotated"}))
    tab.drag((0.3, 0.3), (0.6, 0.6))
    assert tab.found().contains(geopandas.points_from_xy([0.58], [0.58])[0]).item()
    assert tab.found().area.item() == pytest.approx(0.3 * 2**0.5 * 0.1, rel=0.05)
    box = tab.page.locator(".kept .line").bounding_box()
    tab.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    for _ in range(9):
        tab.press("q")
    assert tab.found().total_bounds == pytest.approx([0.238, 0.4, 0.662, 0.5], abs=0.01)


def test_a_click_adds_a_point(bare, open_tab):
    tab = open_tab(bare.predict(card={"point_size": 4}))
    tab.drag((0.25, 0.75))
    assert tab.found().geometry.item().coords[0] == pytest.approx((0.25, 0.75), abs=0.01)


def test_a_stale_tab_is_told_and_a_stopped_server_loses_nothing(bare, open_tab):
    layer = bare.predict()
    first, second = open_tab(layer), open_tab(layer)
    first.drag((0.2, 0.2))
    second.drag((0.7, 0.7))
    expect(second.page.locator("#message")).to_contain_text("another tab")
    assert second.page.locator(".kept").count() == 1
    # Not `route`, which a request made straight afterwards can slip past.
    first.page.evaluate("() => { window.fetch = () => Promise.reject(new TypeError()); }")
    first.press("Enter")
    expect(first.page.locator("#message")).to_contain_text("server has stopped")
    expect(first.page.locator("#saving")).to_have_text("Not saved")
    assert first.found().centroid.item().coords[0] == pytest.approx((0.2, 0.2), abs=0.01)


def test_the_page_shows_the_commands_estimate(town, open_tab):
    town.check_on_page(layer := town.predict(), 24)
    tab = open_tab(layer)
    tab.press("Enter")
    text = "{estimate} estimated (95%: {low} to {high})".format(
        **mmrs.count(layer)["classes"]["car"]
    )
    expect(tab.page.locator("#estimate")).to_contain_text(text)
