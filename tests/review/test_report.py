"""The report as Chromium shows it: on a laptop, on a phone and on paper."""

import re
import shutil

import numpy as np
import pytest
import shapely
from playwright.sync_api import sync_playwright

import mmrs
from mmrs.inference.job.progress import Listener
from mmrs.inference.job.without_model import write_empty_layer
from mmrs.review.wording import describe_counts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(found, None))


@pytest.fixture
def reported(browser, tmp_path):
    page = browser.new_page(viewport={"width": 1366, "height": 768})

    def report(layer, **options):
        counts = mmrs.count(layer, report=tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())
        return page, counts

    yield report
    page.close()


@pytest.fixture
def wards(town):
    """Of three images, the western lies outside every area, and no image shows the last area."""
    scenes = [town.write(f"{x}.tif", left=x, right=x + 240) for x in (0, 240, 480)]
    areas = {
        "North ward": shapely.box(320, -480, 720, 160),
        "Old town": shapely.box(320, 160, 720, 560),
        "Island": shapely.box(800, 200, 900, 300),
    }
    town.check_on_page(layer := town.predict(*scenes, aoi=town.write_areas(**areas)), 29)
    return layer


def bounds(page, selector):
    """On the screen, and without the width of its line."""
    script = """(path) => {
      const { x, y, width, height } = path.getBBox(), to = path.getScreenCTM();
      return [x * to.a + to.e, y * to.d + to.f, width * to.a, height * to.d];
    }"""
    return np.array(page.locator(selector).first.evaluate(script))


def test_it_opens_with_a_map_that_names_the_areas_and_is_true_to_its_scale(reported, wards):
    page, _ = reported(wards)
    box = page.locator(".map").first.bounding_box()
    assert box["y"] + box["height"] < 768
    x, y, width, height = bounds(page, ".searched")  # 400 by 560 px, of 0.5 m
    bar = page.locator(".scale").first
    metres = float(bar.inner_text().removesuffix(" m"))
    assert width / bar.bounding_box()["width"] * metres == pytest.approx(200, rel=0.02)
    assert bounds(page, ".areas")[2:] / [width, height] == pytest.approx([1.45, 1040 / 560], 0.02)
    north, old, island = (
        page.locator(".name", has_text=t).bounding_box() for t in ("North", "Old", "Isl")
    )
    assert north["y"] < y < old["y"] < y + height and island["x"] + island["width"] > x + width


def test_its_figures_are_those_of_json_and_say_what_they_are_of(reported, wards):
    page, counts = reported(wards)
    assert "A model searched 0.0560 km² in 2 images" in page.inner_text("body")
    parts = page.locator(".counts tbody").all()
    assert len(parts) == len(counts["table"]) == 4
    assert "Island not searched" in parts[3].inner_text()
    assert "only 25% of the area" in parts[1].inner_text()
    for part, row in zip(parts[:3], counts["table"], strict=False):
        car, cells = row["classes"]["car"], part.locator("td").all_inner_texts()
        assert cells[:3] == ["car", str(car["detected"]), str(car["estimate"])]
        assert cells[3] == (
            f"{car['low']} to {car['high']}" if car["low"] else "None: too few plots"
        )
        assert f"; {row['plots']} plots" in part.inner_text()
    without_interval = counts["table"][1]["classes"]["car"]
    assert without_interval["low"] is None
    assert f"{without_interval['estimate']} estimated, from too few" in describe_counts(counts)


def test_it_reads_on_a_phone_and_prints_on_two_pages(reported, wards):
    page, counts = reported(wards)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 2
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    car = counts["classes"]["car"]
    interval = page.get_by_text(f"{car['low']} to {car['high']}").first.bounding_box()
    assert interval["x"] + interval["width"] <= 360
    assert page.locator(".name").first.bounding_box()["height"] >= 12
    page, _ = reported(wards, grid=10)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 2


def test_the_density_lies_where_the_detections_are(reported, town):
    town.pixels[280:] = town.pixels[:, :356] = 40
    page, _ = reported(town.predict())
    ground, dense = bounds(page, ".searched"), bounds(page, ".density")
    shares = (dense - [*ground[:2], 0, 0]) / np.tile(ground[2:], 2)
    assert shares == pytest.approx([0.5, 0, 0.5, 0.5], abs=0.03)
    assert "Detections of any class in a square of 5 m" in page.inner_text("body")


def test_a_whole_count_is_no_estimate(reported, town):
    town.check_on_page(layer := town.predict(), 99)
    text = reported(layer)[0].inner_text(".counts")
    assert "Counted" in text and str(len(town.cars)) in text
    assert "Estimated" not in text and " to " not in text


def test_with_no_model_nothing_is_detected_or_missed(reported, town):
    write_empty_layer([town.write()], layer := town.folder / "a.gpkg", ["car"], Listener(), 8)
    town.check_on_page(layer, 25)
    page, counts = reported(layer)
    text = page.inner_text("body")
    assert "No model was used" in text and f"Marked: {counts['classes']['car']['seen']}" in text
    assert not re.search("model searched|Missed|Detect|saw nothing", text)
    assert bounds(page, ".density")[2] > 0


def test_visits_have_a_map_each_and_no_measured_change(reported, town):
    scenes = [
        town.write(f"{y}.tif", ACQUISITIONDATETIME=f"{y}-05-01 10:00:00") for y in (2020, 2021)
    ]
    page, _ = reported(town.predict(*scenes, town.write("photo.png")))
    text = page.inner_text("body")
    assert "Visit 1, 2020-05-01" in text and "Visit 2, 2021-05-01" in text
    assert "is not a measured change" in text
    assert "Pictures with no CRS" in page.inner_text(".counts") and "isit 0" not in text
    assert (
        page.locator(".map").count() == 3 and page.locator(".scale").last.inner_text()[-2:] == "px"
    )


def test_a_report_is_made_without_its_images(reported, town):
    layer = town.predict(scene := town.write())
    scene.unlink()
    page, _ = reported(layer)
    assert "could not be opened" in page.inner_text("body") and bounds(page, ".density")[2] > 0
