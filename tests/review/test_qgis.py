"""The GIS route in real QGIS. Debian's `python3-qgis` belongs to the system's Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pytest
import shapely

import mmrs

pytestmark = pytest.mark.slow

PYTHON = "/usr/bin/python3"
EXTENT = [500_000, 5_699_720, 500_360, 5_700_000]  # the town, at 3 px a metre in a picture
ENVIRONMENT = {"PATH": os.environ["PATH"], "QT_QPA_PLATFORM": "offscreen"}


@pytest.fixture(scope="module", autouse=True)
def installed():
    code = "import importlib.util as u, sys; sys.exit(not u.find_spec('qgis'))"
    if not os.path.exists(PYTHON) or subprocess.call([PYTHON, "-c", code], env=ENVIRONMENT):
        pytest.skip("QGIS is not installed")


def in_qgis(folder, step, **arguments):
    (job := folder / "job.json").write_text(json.dumps({"step": step, **arguments}, default=str))
    words = [PYTHON, Path(__file__).with_name("in_qgis.py"), job]
    ran = subprocess.run(words, env=ENVIRONMENT | {"HOME": str(folder)}, capture_output=True)
    assert ran.stdout, ran.stderr.decode()
    return json.loads(ran.stdout)


def look(folder, path, name):
    """A layer's labels, and its RGB colour at each of some places."""
    picture = folder / "map.png"
    found = in_qgis(folder, "look", path=path, names=[name], extent=EXTENT, picture=picture)
    pixels = cv2.imread(str(picture))[..., ::-1].astype(int)
    return found["labels"], lambda p: pixels[int(3 * (EXTENT[3] - p.y)), int(3 * (p.x - EXTENT[0]))]


def assert_follows_the_standard(path):
    words = [PYTHON, "-m", "osgeo_utils.samples.validate_gpkg", "-k", "--extra", path]
    ran = subprocess.run(words, env=ENVIRONMENT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_a_review_in_qgis(town):
    road = shapely.LineString([(0, 30), (720, 500)]).buffer(3)
    area = town.write_areas(town=shapely.box(0, 0, 720, 560) - road)
    mmrs.count(layer := town.predict(aoi=area, classes=("owner's car",)), draw=40)
    plots = geopandas.read_file(layer, layer="plots").set_index("number")
    assert (plots.count_geometries() > 1).any()
    cars = town.cars[~shapely.contains_xy(road, *town.cars.T)]
    boxes = town.on_map(shapely.buffer(shapely.points(cars), 4, cap_style="square"))
    root = Path(mmrs.__file__).parents[1]
    draw = [
        "env",
        f"PYTHONPATH={root}",
        sys.executable,
        "-m",
        "mmrs",
        "count",
        layer,
        "--draw",
        "1",
    ]
    objects = shapely.bounds(boxes).tolist()
    found = in_qgis(town.folder, "check_plots", path=layer, count=30, objects=objects, command=draw)
    assert sorted(found["layers"]) == ["detections", "plots", "plots_screened", "reviewed"]
    assert "even after the edits are saved" in found["said"]

    counts = mmrs.count(layer)
    (car,) = counts["classes"].values()  # so every box that was drawn got the class
    assert car["low"] <= len(cars) <= car["high"] and counts["plots"]["random"] >= 30
    assert counts["empty_ground"]["seen"] == 1
    labels, colour_at = look(town.folder, layer, "plots")
    assert set(labels) == {f"{n} ✓" if n <= 30 else str(n) for n in range(1, 41)}
    for number, plot in plots[plots.area > 1599].geometry.items():
        assert (colour_at(plot.centroid)[1] > 20) == (number <= 30)
    mmrs.count(layer, draw=20)
    assert_follows_the_standard(layer)


def test_with_several_classes_a_drawn_box_must_be_given_one(town):
    found = in_qgis(town.folder, "draw_box", path=town.predict())
    assert found == {"class": None, "is_valid": False}


def test_cells_darken_with_their_counts(town):
    mmrs.count(town.predict(), grid=40, out=(out := town.folder / "grid.gpkg"))
    grid, (_, colour_at) = (
        geopandas.read_file(out).sort_values("car"),
        look(town.folder, out, "counts"),
    )
    lightness = np.array([colour_at(middle).sum() for middle in grid.centroid])
    assert (grid.car == 0).any() and not lightness[grid.car == 0].any()  # the black map shows
    assert (np.diff(filled := lightness[grid.car > 0]) <= 0).all() and len(set(filled)) == 5
    assert_follows_the_standard(out)
