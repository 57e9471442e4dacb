"""Objects are painted at known places on the ground, so those places are the oracle."""

import csv
import json

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image
from rasterio.crs import CRS
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject, transform_bounds

from mmrs.errors import UserError
from mmrs.geometry import Georeference
from mmrs.imagery import visits
from mmrs.imagery.dates import date_in
from mmrs.inference import merging, predict_files
from mmrs.inference.outputs.counts import format_counts

EAST, NORTH, SIDE = 500_000, 5_700_000, 360
GRID = Affine(0.5, 0, EAST, 0, -0.5, NORTH)
TRUE_AREA = 1 / 0.9996**2 / 1e6  # km2 in a square metre of UTM, on its central meridian


def painted(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(20, 70, (SIDE, SIDE, 3), dtype=np.uint8)
    cells = np.array([(x, y) for x in range(0, SIDE, 36) for y in range(0, SIDE, 36)])
    corners = cells + rng.integers(4, 11, cells.shape)
    boxes = np.hstack([corners, corners + rng.integers(10, 23, cells.shape)])
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 250
    return image, boxes


def on_map(x1, y1, x2, y2):
    return shapely.box(EAST + x1 / 2, NORTH - y2 / 2, EAST + x2 / 2, NORTH - y1 / 2)


@pytest.fixture
def cut(write_scene):
    def write(image, name, x1, y1, x2, y2, **options):
        transform = GRID @ Affine.translation(x1, y1)
        return write_scene(name, transform=transform, values=image[y1:y2, x1:x2], **options)

    return write


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("overlap", [0, 3, 12, 40, 90])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_four_sheets_give_what_one_file_does(
    make_detector, cut, tmp_path, monkeypatch, seed, overlap
):
    monkeypatch.setattr(merging, "BOXES_AT_ONCE", 1 if seed % 2 else 1000)
    image, boxes = painted(seed)
    x, y = np.random.default_rng(seed).integers(120, 170, 2).tolist() if seed else (160, 160)
    spans = [[(0, at + overlap), (at, SIDE)] for at in (x, y)]
    sheets = [cut(image, f"{a}_{c}.tif", a, c, b, d) for a, b in spans[0] for c, d in spans[1]]
    order = np.random.default_rng(seed).permutation(sheets).tolist()
    report = predict_files(
        make_detector(), order, tmp_path / "o.gpkg", False, counts=tmp_path / "n.csv"
    )
    found = shapely.from_wkb(pyogrio.raw.read(report.out, layer=0)[2])
    assert report.counts == {"car": len(boxes), "bus": 0}
    assert shapely.hausdorff_distance(on_map(*boxes.T)[:, None], found).min(1).max() < 1.1
    rows = [row for row in read_csv(tmp_path / "n.csv") if row["class"] == "car"]
    assert sum(int(row["count"]) for row in rows) == len(boxes)
    assert sum(float(row["searched_km2"]) for row in rows) == pytest.approx(
        180**2 * TRUE_AREA, 1e-3
    )


def test_a_neighbour_in_another_crs_with_a_collar(make_detector, cut, write_scene, tmp_path):
    image, boxes = painted(0)
    left, _, _, top = transform_bounds(32631, 32632, *on_map(150, 0, SIDE, SIDE).bounds)
    grid, east = Affine(0.4, 0, left - 5, 0, -0.4, top + 5), np.zeros((3, 500, 340), np.uint8)
    source = {"src_transform": GRID @ Affine.translation(150, 0), "src_crs": "EPSG:32631"}
    target = {"dst_transform": grid, "dst_crs": "EPSG:32632", "resampling": Resampling.bilinear}
    reproject(image[:, 150:].transpose(2, 0, 1), east, **source, **target)
    scenes = [
        write_scene("e.tif", "EPSG:32632", grid, east.transpose(1, 2, 0)),
        cut(image, "w.tif", 0, 0, 180, SIDE),
    ]
    report = predict_files(make_detector(), scenes, tmp_path / "o.csv", counts=tmp_path / "n.csv")
    assert report.detections == len(boxes)
    searched = sum(each.searched_km2 for each in report.tallies)
    assert searched == pytest.approx(180**2 * TRUE_AREA, 0.01)


@pytest.mark.parametrize("tag", ["ACQUISITION_DATE", "TIFFTAG_DATETIME"])
def test_visits_are_counted_apart(make_detector, cut, tmp_path, tag):
    image, boxes = painted(0)
    for month in ("06", "01"):
        tags = {tag: f"2024:{month}:15 10:30:00"}
        cut(image, f"in/west{month}.tif", 0, 0, 200, SIDE, tags=tags)
        cut(image, f"in/east{month}.tif", 160, 0, SIDE, SIDE, tags=tags)
    report = predict_files(make_detector(), [tmp_path / "in"], tmp_path / "o.csv")
    assert report.counts is None
    visits = [(row["visit"], row["date"][:7]) for row in read_csv(report.out)]
    assert sorted(visits) == [("1", "2024-01")] * len(boxes) + [("2", "2024-06")] * len(boxes)
    table = format_counts(report.tallies, report.classes).splitlines()
    assert [line.split()[-2] for line in table if "in all" in line] == [str(len(boxes))] * 2


@pytest.mark.parametrize(("left", "seed"), [(0, 0), (108, 1)])
def test_undated_views_of_one_place_are_a_question(make_detector, cut, tmp_path, left, seed):
    first = cut(painted(0)[0], "a.tif", 0, 0, 252, SIDE)
    scenes = [first, cut(painted(seed)[0], "b.tif", left, 0, left + 252, SIDE)]
    detector, out = make_detector(), tmp_path / "o.csv"
    with pytest.raises(UserError, match=r"a\.tif and .*b\.tif.*same_ground"):
        predict_files(detector, scenes, out)
    assert not detector.backend.images_seen
    apart = predict_files(detector, scenes, out, same_ground="apart")
    assert apart.counts is None and [each.counts[0] for each in apart.tallies] == [70, 70]
    if not left:
        assert predict_files(detector, scenes, out, same_ground="once").counts["car"] == 70


def test_a_total_has_one_date_where_any_ground_has_two(make_detector, cut, write_areas, tmp_path):
    image, detector = (
        painted(0)[0],
        make_detector(aoi=write_areas({"port": on_map(0, 0, 360, 360)})),
    )
    west, east = (0, 0, 144, SIDE), (216, 0, SIDE, SIDE)
    january, june = ({"ACQUISITION_DATE": f"2024-{month}-10"} for month in ("01", "06"))
    scenes = [cut(image, "a.tif", *west, tags=january), cut(image, "b.tif", *east, tags=june)]
    report = predict_files(detector, scenes, tmp_path / "o.csv")
    assert report.counts["car"] == 80 and "from 2024-01-10 to 2024-06-10" in report.remarks[0]
    assert "2024-01-10 to 2024-06-10" in format_counts(report.tallies, report.classes)

    report = predict_files(detector, [*scenes, cut(image, "c.tif", *west, tags=june)], report.out)
    assert report.counts is None
    assert [(t.visit, t.date[5:7]) for t in report.tallies] == [(1, "01"), (2, "06"), (2, "06")]


def test_undated_mosaics_that_are_counted_apart_stay_whole(make_detector, cut, tmp_path):
    for seed in range(2):
        cut(painted(seed)[0], f"in/west{seed}.tif", 0, 0, 200, SIDE)
        cut(painted(seed)[0], f"in/east{seed}.tif", 160, 0, SIDE, SIDE)
    out = predict_files(
        make_detector(), tmp_path / "in", tmp_path / "o.csv", same_ground="apart"
    ).out
    rows = [(row["visit"], row["source"][-5]) for row in read_csv(out)]
    assert sorted(rows) == [("1", "0")] * 100 + [("2", "1")] * 100


def test_a_narrow_overlap_that_differs_is_a_question(make_detector, cut, tmp_path):
    scenes = [
        cut(painted(0)[0], "a.tif", 0, 0, 200, SIDE),
        cut(painted(1)[0], "b.tif", 160, 0, SIDE, SIDE),
    ]
    with pytest.raises(UserError, match="same_ground"):
        predict_files(make_detector(), scenes, tmp_path / "o.csv")


def test_sheets_on_a_grid_with_no_crs_count_their_overlap_once(make_detector, cut, tmp_path):
    image = painted(0)[0]
    scenes = [cut(image, f"{x}.tif", x, 0, x + 200, SIDE, crs=None) for x in (0, 160)]
    assert predict_files(make_detector(), scenes, tmp_path / "o.csv").counts["car"] == 100


def test_a_picture_with_no_place_is_not_added_to_a_map(make_detector, cut, tmp_path):
    image = painted(0)[0]
    Image.fromarray(image).save(picture := tmp_path / "quicklook.png")
    scenes, detector = [cut(image, "a.tif", 0, 0, SIDE, SIDE), picture], make_detector()
    report = predict_files(detector, scenes, tmp_path / "o.csv")
    assert (report.counts["car"], report.detections, report.images_counted) == (100, 200, 1)
    assert "no CRS" in report.remarks[0] and [t.visit for t in report.tallies] == [0, 1]
    with pytest.raises(UserError, match=r"quicklook\.png has no CRS"):
        predict_files(detector, scenes, tmp_path / "o.csv", same_ground="once")


def test_a_series_of_dates_is_not_compared_pair_by_pair(monkeypatch):
    place, calls = Georeference(100, 100, GRID, CRS.from_epsg(32631)), []
    judge = visits._Pairs.is_repeat
    monkeypatch.setattr(visits._Pairs, "is_repeat", lambda *a: calls.append(1) or judge(*a))
    days = np.datetime64("2020-01-01") + np.random.default_rng(0).permutation(200)
    series = [visits.Footprint("", place, date_in({"DATE": str(day)})) for day in days]
    assert visits.sort_visits(series).numbers == (np.argsort(np.argsort(days)) + 1).tolist()
    assert len(calls) <= len(series)


@pytest.mark.parametrize("value", [0, 255])
def test_a_collar_is_not_searched_ground_but_a_roof_is(make_detector, cut, tmp_path, value):
    image = painted(0)[0]
    image[:, 216:], image[40:70, 40:70] = value, 255
    scene = cut(image, "a.tif", 0, 0, SIDE, SIDE)
    (tally,) = predict_files(
        make_detector(), scene, tmp_path / "o.csv", counts=tmp_path / "n.csv"
    ).tallies
    assert tally.searched_km2 == pytest.approx(108 * 180 * TRUE_AREA, rel=0.005)


def test_coco_results_stay_with_each_image(make_detector, cut, tmp_path):
    image = painted(0)[0]
    chips = [cut(image, f"{x}.tif", x, 0, x + 216, SIDE) for x in (0, 144)]
    out = predict_files(make_detector(), chips, tmp_path / "o.json").out
    owners = [each["image_id"] for each in json.loads(out.read_text())["annotations"]]
    assert owners == [1] * 60 + [2] * 60


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_counts_by_area(make_detector, cut, write_areas, tmp_path, suffix):
    image, boxes = painted(0)
    image[:, 324:] = 0
    middle = boxes[0, ::2].mean()
    areas = {
        "=west": on_map(-500, 0, middle, 144),  # its border runs through the first box's centre
        "机场": on_map(middle, 0, 180, 144),
        "half nodata": on_map(288, 0, 360, 72),
        "bare": on_map(0, 178, 360, 182),
        "far away": on_map(9000, 0, 9100, 100),
    }
    detector, scene = (
        make_detector(aoi=write_areas(areas, use="civil")),
        cut(image, "a.tif", 0, 0, SIDE, SIDE, nodata=0),
    )
    report = predict_files(detector, [scene], tmp_path / f"o{suffix}", counts=tmp_path / "n.csv")
    rows = read_csv(tmp_path / "n.csv")
    assert [row["area"] for row in rows[::2]] == ["'=west", *list(areas)[1:]]
    assert {(row["class"], row["count"]) for row in rows[1::2]} == {("bus", "0")}
    counts = [int(row["count"]) for row in rows[::2]]
    assert sum(counts[:2]) == 20 and counts[2:] == [2, 0, 0]
    seen = shapely.intersection(list(areas.values()), on_map(0, 0, 324, SIDE))
    searched = [float(row["searched_km2"]) for row in rows[::2]]
    assert searched == pytest.approx(shapely.area(seen) * TRUE_AREA, abs=2e-6)
    assert [row["scene"] for row in rows[::2]] == [str(scene)] * 4 + [""]

    meta, *_, columns = pyogrio.raw.read(report.out, layer=0)
    names = columns[list(meta["fields"]).index("area")].tolist()
    assert [names.count(name) for name in areas] == counts
    assert sorted(detector(scene).areas) == sorted(names)
    if suffix == ".gpkg":
        reviewed = shapely.from_wkb(pyogrio.raw.read(report.out, layer="reviewed")[2])
        assert shapely.union_all(reviewed).symmetric_difference(shapely.union_all(seen)).area < 1
    else:
        assert pyogrio.read_info(tmp_path / "o.reviewed.geojson")["features"] == 4


def test_an_area_drawn_on_a_plain_image(make_detector, pixels, boxes, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    for y in (-1, 1):  # as QGIS draws it, and in pixels
        polygon = shapely.box(100, 90 * y, 400, 200 * y).__geo_interface__
        (tmp_path / "area.geojson").write_text(json.dumps(polygon))
        found = make_detector(aoi=tmp_path / "area.geojson")(tmp_path / "a.png")
        assert found.boxes.tolist() == boxes[1:2].tolist()
