"""A tab on a layer's page, and the same layer as a GIS reads it.

Places are shares of one plot's sides, from its top left corner.
"""

import shutil
import threading

import geopandas
import numpy as np
import pytest
import shapely
from playwright.sync_api import expect, sync_playwright

import mmrs
from mmrs.geometry.ground import OFF_THE_BORDER
from mmrs.review.server import serve
from mmrs.review.session import Session

expect.set_options(timeout=30_000)

# The colour and bounds of each mark of the plot, as it is drawn.
_SHOWN = """(selector) => {
  const plot = document.querySelector(".outline").getBBox();
  return [...document.querySelectorAll(selector)].map((mark) => {
    const { x, y, width, height } = mark.querySelector(".line").getBBox();
    const bounds = [x - plot.x, y - plot.y, x + width - plot.x, y + height - plot.y];
    return [mark.style.getPropertyValue("--colour"), bounds.map((value) => value / plot.width)];
  });
}"""
_OUTLINE = """() => {
  const { x, y, width, height } = document.querySelector(".outline").getBBox();
  const view = document.getElementById("view").getBoundingClientRect();
  return [view.x + x, view.y + y, width, height];
}"""


@pytest.fixture(scope="package")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(found, None))


class Server:
    def __init__(self, layer, port=0):
        self.layer, self.session = layer, Session(layer)
        self.server, self.address = serve(self.session, port)
        self.thread = threading.Thread(target=self.server.serve_forever, args=[0.02])
        self.thread.start()

    def stop(self):
        if self.thread.is_alive():
            self.server.shutdown()
            self.thread.join()
            self.session.close()


class InGis:
    """A layer, through GDAL."""

    def __init__(self, layer):
        self.layer = layer
        mmrs.count(layer, draw=1)
        plot = geopandas.read_file(layer, layer="plots").query("number == 1").geometry.item()
        left, bottom, right, top = plot.bounds
        self.corner, self.sides = np.array([left, top]), np.array([right - left, bottom - top])

    def everything(self):
        """With their shapes in shares of plot 1, and their fid as the index."""
        found = geopandas.read_file(self.layer, layer="detections", fid_as_index=True)
        shapes = shapely.transform(
            found.geometry.values, lambda xy: (xy - self.corner) / self.sides
        )
        return found.set_geometry(list(shapes)).set_crs(None, allow_override=True)

    def found(self):
        found = self.everything()
        return found[
            found.centroid.translate(*np.divide(OFF_THE_BORDER, 80)).within(shapely.box(0, 0, 1, 1))
        ]

    def add(self, *bounds, name="car", score=0.5):
        shapes = shapely.box(*np.transpose(bounds))
        shapes = shapely.transform(shapes, lambda xy: self.corner + xy * self.sides)
        rows = {"class": name, "score": score, "geometry": shapes}
        geopandas.GeoDataFrame(rows, crs=32631).to_file(self.layer, layer="detections", mode="a")
        return self

    def checked(self):
        return geopandas.read_file(self.layer, layer="plots").query("checked")


class Tab:
    def __init__(self, context, server):
        self.page, self.server, self.faults = context.new_page(), server, []
        self.mouse, self.locator = self.page.mouse, self.page.locator
        address = server.address
        self.page.on("pageerror", self.faults.append)
        self.page.on("request", lambda r: r.url.startswith(address) or self.faults.append(r.url))
        self.page.goto(address)
        self.settle()

    def settle(self):
        self.page.wait_for_selector("body[aria-busy=false]", state="attached")

    def reload(self):
        self.page.reload()
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def use(self, selector):
        self.page.click(selector)
        self.settle()

    def confirm(self):
        """Press Enter, once the plot has been shown for long enough."""
        self.page.wait_for_selector("#next:enabled")
        self.press("Enter")

    def point(self, place):
        x, y, width, height = self.page.evaluate(_OUTLINE)
        return np.array([x + place[0] * width, y + place[1] * height])

    def hover(self, place):
        self.mouse.move(*self.point(place))

    def click(self, place, slip=(0, 0)):
        self.stroke(self.point(place), self.point(place) + slip)

    def drag(self, start, end):
        self.stroke(self.point(start), self.point(end))

    def stroke(self, start, end, button="left"):
        self.mouse.move(*start)
        self.mouse.down(button=button)
        self.mouse.move(*end, steps=2)
        self.mouse.up(button=button)
        self.settle()

    def shown(self, selector=".kept"):
        """The colour and bounds of each such mark."""
        return self.page.evaluate(_SHOWN, selector)

    def says(self, selector, text):
        expect(self.locator(selector)).to_contain_text(text)


@pytest.fixture
def start_server():
    servers = []

    def start_server(layer, port=0):
        servers.append(Server(layer, port))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()


@pytest.fixture
def open_tab(browser, start_server):
    """Give it a layer, or a server. Tabs share what a browser stores."""
    context, tabs = browser.new_context(viewport={"width": 1366, "height": 768}), []

    def open_tab(layer):
        tabs.append(Tab(context, layer if isinstance(layer, Server) else start_server(layer)))
        return tabs[-1]

    yield open_tab
    context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def in_gis():
    return InGis


@pytest.fixture
def bare(town):
    """Gives a layer with no detections, as a GIS sees it."""
    town.pixels[:] = 40
    return lambda **options: InGis(town.predict(**options))
