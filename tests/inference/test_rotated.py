"""Rotated boxes through tiles, seams, symmetries and every output."""

import csv
import json
import zipfile
from dataclasses import replace

import cv2
import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import Affine, features, warp
from rasterio.crs import CRS
from shapely import affinity

from mmrs.datasets import read_dataset
from mmrs.datasets.parsing.shapes import corners_of
from mmrs.datasets.rotation import are_rotated
from mmrs.errors import UserError
from mmrs.geometry import Georeference, Objects, RotatedBoxes
from mmrs.geometry.tiles import plan_tiles
from mmrs.inference import Detector, write_predictions
from mmrs.inference.backends.base import Backend
from mmrs.inference.job.files import predict_files
from mmrs.inference.merging import merge_tiles
from mmrs.models.card import ModelCard


def ship(x, y, degrees, length=44, width=9):
    """`degrees` are clockwise from the image's top."""
    upright = shapely.box(x - width / 2, y - length / 2, x + width / 2, y + length / 2)
    return affinity.rotate(upright, degrees)


def as_boxes(shapes):
    return RotatedBoxes.of_corners(np.array([shapely.get_coordinates(s)[:4] for s in shapes]))


def assert_found_once(shapes, corners, least):
    found = shapely.polygons(corners)[None]
    shapes = np.array(shapes)[:, None]
    iou = shapely.area(shapes & found) / shapely.area(shapes | found)
    assert sorted(iou.argmax(1)) == list(range(len(corners)))
    assert iou.max(1).min() > least


# Moored side by side across several seams, so that their envelopes overlap; and one past any tile.
FLEET = [*(ship(50 + 20 * n, 60 + 3 * n, 40) for n in range(15)), ship(200, 220, 110, 170, 20)]


class PatchFinder(Backend):
    def decode(self, images, score_thr):
        for image in images:
            count, patches = cv2.connectedComponents(np.uint8(image[..., 0] > 160))
            pixels = (np.argwhere(patches == n)[:, ::-1] + 0.5 for n in range(1, count))
            corners = [corners_of(each) for each in pixels if len(each) > 8]
            boxes = RotatedBoxes.of_corners(np.array(corners))
            boxes = boxes[boxes.areas > 1]  # not one row of pixels
            yield boxes, np.tile(np.float32([0.9, 0.01]), (len(boxes), 1))


@pytest.fixture
def pixels():
    image = np.random.default_rng(0).integers(20, 70, (304, 400, 3), dtype=np.uint8)
    image[features.rasterize(FLEET, image.shape[:2]) > 0] = 250
    return image


@pytest.fixture
def make_detector(make_detector):
    card = replace(make_detector(classes=("cargo ship", "buoy")).card, boxes="rotated")
    return lambda **options: Detector(PatchFinder(card), **options)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_every_moored_ship_returns_once_from_the_tiles(seed):
    rng = np.random.default_rng(seed)
    berths = [ship(x, y, 0, 40, 10) for x in range(-200, 600, 11) for y in range(-200, 600, 42)]
    fleet = affinity.rotate(shapely.GeometryCollection(berths), rng.uniform(0, 180)).geoms
    fleet = [each for each in fleet if shapely.box(0, 0, 400, 400).contains(each)]
    tiles, truth = plan_tiles((400, 400), int(rng.integers(110, 250)), 48), as_boxes(fleet)
    views = []
    for tile in tiles:
        seen = truth.clipped(*tile)
        views.append(Objects.of(seen, 0, rng.uniform(0.3, 1, len(seen)))[seen.has_area])
    assert_found_once(fleet, merge_tiles(tiles, views, (400, 400)).boxes.corners, 0.9)


@pytest.mark.parametrize("tta", [False, True])
def test_a_scene_gives_each_ship_with_its_length_and_orientation(make_detector, write_scene, tta):
    found = make_detector(tta=tta)(write_scene())
    assert_found_once(FLEET, found.corners, 0.85)
    table = found.columns()
    assert sorted(table["length_m"]) == pytest.approx([22] * 15 + [85], abs=1.5)
    assert sorted(table["width_m"]) == pytest.approx([4.5] * 15 + [10], abs=0.6)
    assert sorted(table["orientation"]) == pytest.approx([40] * 15 + [110], abs=2)


@pytest.mark.parametrize(
    ("crs", "longitude", "latitude"),
    [(32631, 5.9, 70), (4326, 10, 60), (3857, 179.99, -50), (3413, 60, 80), (2263, -74, 40.7)],
)
@pytest.mark.parametrize("bearing", [0, 25, 90, 160])
def test_measures_are_true_in_any_crs(crs, longitude, latitude, bearing):
    # Distances and directions from this projection's centre are the true ones.
    local = f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84"
    outline = shapely.get_coordinates(ship(0, 0, -bearing, 120, 20))[:4]
    on_map = np.array(warp.transform(local, CRS.from_epsg(crs), *outline.T)).T
    step = np.ptp(on_map[:, 0]) / 50
    grid = Affine(step, 0.6 * step, on_map[0, 0], 0.3 * step, -2 * step, on_map[0, 1])
    place = Georeference(100, 100, grid, CRS.from_epsg(crs))
    ((length, width, degrees),) = place.measure(RotatedBoxes.of_corners(place.to_pixels(on_map)))
    assert (length, width) == pytest.approx((120, 20), abs=0.01)
    assert 0 <= degrees < 180 and abs((degrees - bearing + 90) % 180 - 90) < 0.02


def test_only_the_envelope_is_kept_inside_the_image(make_detector, pixels):
    found = make_detector()(np.ascontiguousarray(pixels[45:]))
    assert found.corners.min() < 0 and found.boxes.min() == 0


def test_every_output_has_the_corners(make_detector, write_scene, pixels, tmp_path):
    scenes = write_scene("empty.tif", values=pixels // 4), write_scene("P7.tif")
    found = list(map(make_detector(), scenes))
    for suffix in ("csv", "json", "zip", "geojson"):
        write_predictions(found, tmp_path / f"found.{suffix}")
    expected = pytest.approx(found[1].corners.reshape(-1, 8), abs=1e-3)

    rows = list(csv.DictReader((tmp_path / "found.csv").read_text().splitlines()))
    assert (
        np.float64([[r[f"corner{n}_{a}"] for n in "1234" for a in "xy"] for r in rows]) == expected
    )
    entries = json.loads((tmp_path / "found.json").read_text())["annotations"]
    assert np.array([each["segmentation"][0] for each in entries]) == expected
    x1, y1, x2, y2 = shapely.Polygon(found[1].corners[0]).bounds
    assert entries[0]["bbox"] == pytest.approx([x1, y1, x2 - x1, y2 - y1], abs=1e-3)
    with zipfile.ZipFile(tmp_path / "found.zip") as archive:
        assert archive.namelist() == ["Task1_cargo-ship.txt", "Task1_buoy.txt"]
        lines = [line.split() for line in archive.read("Task1_cargo-ship.txt").splitlines()]
    assert np.float64([line[2:] for line in lines]) == expected
    assert {tuple(line[:2]) for line in lines} == {(b"P7", b"0.900000")}
    fields = pyogrio.read_info(tmp_path / "found.geojson")["fields"]
    assert {"length_m", "width_m", "orientation"} <= set(fields)


def test_dotas_files_refuse_a_name_that_they_cannot_hold(make_detector, write_scene, tmp_path):
    with pytest.raises(UserError, match="has no space"):
        write_predictions([make_detector()(write_scene("my port.tif"))], tmp_path / "found.zip")


def test_neighbouring_files_give_one_layer_that_reads_back_as_labels(
    make_detector, write_scene, pixels, tmp_path
):
    east = Affine(0.5, 0, 500_090, 0, -0.5, 5_700_000)
    halves = [
        write_scene("halves/west.tif", values=pixels[:, :230]),
        write_scene("halves/east.tif", values=pixels[:, 180:], transform=east),
    ]
    predict_files(make_detector(), halves, tmp_path / "ships.gpkg")
    _, _, shapes, _ = pyogrio.raw.read(tmp_path / "ships.gpkg", layer="detections")
    on_map = shapely.get_coordinates(shapely.from_wkb(shapes)).reshape(-1, 5, 2)[:, :4]
    assert_found_once(FLEET, (on_map - [500_000, 5_700_000]) * [2, -2], 0.8)

    other = write_scene(
        "again/b.tif", values=pixels[::-1], transform=Affine(0.5, 0, 5.1e5, 0, -0.5, 5.7e6)
    )
    scenes = [write_scene("again/a.tif"), other]
    predict_files(make_detector(), scenes, other.with_name("ships.gpkg"), preview=False)
    data = read_dataset(other.parent, reviewed="all")
    (record,) = [r for own in data.splits.values() for r in own if r.name == "a.tif"]
    assert are_rotated(data)
    assert_found_once(FLEET, record.corners, 0.85)


@pytest.mark.parametrize("aspect", [1, 2, 0.5])
@pytest.mark.parametrize("sheets", [1, 2])
@pytest.mark.slow
def test_ships_keep_their_shape_in_pixels_that_are_not_square(
    write_scene, tmp_path, aspect, sheets
):
    rng = np.random.default_rng(0)
    centres = np.mgrid[40:440:64, 40:440:64].reshape(2, -1).T
    fleet = [ship(x, y, rng.uniform(0, 180), 50, 14) for x, y in centres]
    # The fleet is in units of 0.5 m, and a pixel is at least one of those.
    size = np.array([max(1, 1 / aspect), max(1, aspect)])
    shape = tuple((480 / size[::-1]).astype(int))
    mask = features.rasterize(fleet, shape, transform=Affine.scale(*size))
    image = np.where(mask[..., None], 250, rng.integers(20, 70, (*shape, 3))).astype(np.uint8)
    grid = Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000)
    scenes = [
        write_scene(
            f"{n}.tif",
            transform=grid @ Affine.scale(*size) @ Affine.translation(n * part.shape[1], 0),
            values=part,
        )
        for n, part in enumerate(np.hsplit(image, sheets))
    ]
    test_cfg = {"nms_pre": 100, "max_per_img": 100, "score_thr": 0.1, "nms": {"iou_threshold": 0.6}}
    card = ModelCard(("ship", "b"), 128, "crop", {"test_cfg": test_cfg}, boxes="rotated")
    out = predict_files(Detector(PatchFinder(card), gsd=0.5), scenes, tmp_path / "o.gpkg").out
    found = shapely.from_wkb(pyogrio.raw.read(out, layer=0)[2])
    corners = np.array([shapely.get_coordinates(each)[:4] for each in found])
    assert_found_once(fleet, (corners - [500_000, 5_700_000]) * [2, -2], 0.6)
    sides = np.diff(corners[:, :3], axis=1)
    sides /= np.linalg.norm(sides, axis=2, keepdims=True)
    assert np.abs((sides[:, 0] * sides[:, 1]).sum(1)).max() < 0.02


def test_a_corner_that_another_tile_shows_does_not_widen_a_ship():
    whole = ship(100, 100, 114, 90, 22)
    parts = as_boxes([whole, shapely.box(85, 105, 133, 126)])
    assert_found_once([whole], parts.joined().corners, 0.95)
