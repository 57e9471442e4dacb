"""Sheets that abut are searched as the scene that they were cut from."""

import csv
import json

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.transform import Affine

from mmrs.geometry import Boxes
from mmrs.imagery import mosaic, open_scene
from mmrs.imagery.sheet_reading import FootprintReader
from mmrs.inference import merging, predict_files
from mmrs.layer.geopackage import transaction
from mmrs.layer.reading import Layer

GRID, WIDTH, HEIGHT = Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000), 396, 324
QUARTERS = [(0, 0, 198, 162), (198, 0, 396, 162), (0, 162, 198, 324), (198, 162, 396, 324)]


def painted(seed=0):
    """Squares of 16 px on a lattice of 36. With seed 0, one lies on the corner of the quarters."""
    rng = np.random.default_rng(seed)
    image = rng.integers(20, 70, (HEIGHT, WIDTH, 3), dtype=np.uint8)
    corners = np.mgrid[10:WIDTH:36, 10:HEIGHT:36].reshape(2, -1).T
    corners += rng.integers(-6, 7, corners.shape) if seed else 0
    for x, y in corners:
        image[y : y + 16, x : x + 16] = 250
    return image, np.hstack([corners, corners + 16])


@pytest.fixture
def detector(make_detector):
    """Like a real network, it does not recognise an object of which it sees only a part."""
    made = make_detector()

    def decode(images, score_thr):
        made.backend.images_seen += len(images)
        for image in images:
            stats = cv2.connectedComponentsWithStats(np.uint8(image[..., 0] > 160))[2][1:]
            boxes = Boxes.from_xywh(stats[stats[:, 4] > 220, :4])
            yield boxes, np.tile(np.float32([0.9, 0.01]), (len(boxes), 1))

    made.backend.decode = decode
    return made


@pytest.fixture
def cut(write_scene):
    def write(image, frames, shift=(0, 0), folder="in", suffix=".tif", **options):
        return [
            write_scene(
                f"{folder}/{x1}_{y1}{suffix}",
                transform=GRID @ Affine.translation(x1 + shift[0], y1 + shift[1]),
                values=image[y1:y2, x1:x2],
                **options,
            )
            for x1, y1, x2, y2 in frames
        ]

    return write


def random_frames(rng, frame=(0, 0, WIDTH, HEIGHT), depth=4):
    axis = int(frame[3] - frame[1] > frame[2] - frame[0])
    if not depth or frame[axis + 2] - frame[axis] < 20:
        return [frame]
    first, second = list(frame), list(frame)
    first[axis + 2] = second[axis] = int(rng.integers(frame[axis] + 5, frame[axis + 2] - 5))
    return [each for half in (first, second) for each in random_frames(rng, half, depth - 1)]


def boxes_in_scene(path):
    """A CSV output's boxes, each moved by its own file's corner, and the files' frames."""
    boxes, frames = [], []
    with path.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            with rasterio.open(row["source"]) as sheet:
                corner = np.round(~GRID @ (sheet.transform.c, sheet.transform.f))
                frames.append([*corner, *corner + sheet.shape[::-1]])
            boxes.append([float(row[key]) for key in ("x1", "y1", "x2", "y2")] + np.tile(corner, 2))
    return np.array(boxes), np.array(frames)


def as_set(boxes):
    return sorted(map(tuple, np.round(boxes).astype(int).tolist()))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_sheets_give_the_whole_scenes_boxes(detector, cut, tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    if seed % 2:  # as for large sheets in a wide mosaic, with many objects
        for name, value in (("_SMALL_SHEET", 0), ("_HELD_BYTES", 2**23), ("_NARROWEST_SWATH", 1)):
            monkeypatch.setattr(mosaic, name, value)
        monkeypatch.setattr(merging, "BOXES_AT_ONCE", 1)
    image, painted_boxes = painted(seed)
    image = image.astype(np.uint16) * 9 if seed % 4 == 2 else image
    frames = np.array(random_frames(rng))
    frames[:, 2:] = np.minimum(frames[:, 2:] + 3 * (seed % 3), [WIDTH, HEIGHT])
    sheets = cut(image, rng.permutation(frames).tolist())
    whole = cut(image, [(0, 0, WIDTH, HEIGHT)], folder="whole")
    report = predict_files(detector, sheets, tmp_path / "o.csv", counts=tmp_path / "n.csv")
    boxes, own_frames = boxes_in_scene(report.out)
    assert as_set(boxes) == as_set(detector(whole[0]).boxes) == as_set(painted_boxes)
    centres = Boxes(boxes).centres
    assert ((own_frames[:, :2] <= centres) & (centres <= own_frames[:, 2:])).all()
    assert report.images == list(map(str, sheets)) and report.counts["car"] == len(boxes)
    searched = sum(each.searched_km2 for each in report.tallies)
    assert searched == pytest.approx(WIDTH * HEIGHT / 4e6, rel=0.002)


def test_sheets_off_the_grid_by_a_fraction_leave_no_slit(detector, cut, tmp_path):
    image, boxes = painted()
    sheets = [*cut(image, QUARTERS[::2]), *cut(image, QUARTERS[1::2], shift=(0.6, 0.2))]
    assert predict_files(detector, sheets, tmp_path / "o.csv").counts["car"] == len(boxes)


@pytest.mark.parametrize("collar", [0, 255])
def test_a_collar_hides_nothing_and_owns_nothing(detector, cut, tmp_path, collar):
    image, boxes = painted()
    west = image.copy()
    west[:, 198:] = collar
    sheets = [*cut(west, [(0, 0, 300, HEIGHT)]), *cut(image, [(198, 0, WIDTH, HEIGHT)])]
    report = predict_files(detector, sheets, tmp_path / "o.csv", counts=tmp_path / "n.csv")
    found, frames = boxes_in_scene(report.out)
    assert as_set(found) == as_set(boxes) and (frames[found[:, 0] > 200, 0] == 198).all()
    assert report.tallies[0].searched_km2 == pytest.approx(report.tallies[1].searched_km2, 0.02)


def test_a_damaged_sheet_costs_only_itself_and_mending_it_only_its_tiles(detector, cut, tmp_path):
    image, boxes = painted()
    frames = [(x, y, x + 132, y + 108) for y in (0, 108, 216) for x in (0, 132, 264)]
    sheets, out = cut(image, frames, suffix=".png", driver="PNG"), tmp_path / "o.gpkg"
    content = sheets[2].read_bytes()
    sheets[2].write_bytes(content[: len(content) // 2])
    report = predict_files(detector, tmp_path / "in", out)
    is_lost = Boxes(boxes).clipped(*frames[2]).has_area
    assert list(report.failures) == [str(sheets[2])] and len(report.images) == 8
    assert report.counts["car"] == (~is_lost).sum()
    with transaction(out) as file:
        assert [s.ground.area for s in Layer(file, out).scenes] == [132 * 108] * 8

    sheets[2].write_bytes(content)
    every_tile, detector.backend.images_seen = detector.backend.images_seen, 0
    report = predict_files(detector, tmp_path / "in", out)
    assert report.counts["car"] == len(boxes) and not report.failures
    assert 0 < detector.backend.images_seen <= every_tile / 2


def test_a_bad_block_is_named_in_its_own_sheets_pixels(detector, cut, tmp_path):
    options = {"compress": "deflate", "tiled": True, "blockxsize": 64, "blockysize": 64}
    sheets = cut(painted()[0], QUARTERS, **options)
    with rasterio.open(sheets[3]) as dataset:
        start = int(dataset.get_tag_item("BLOCK_OFFSET_1_0", "TIFF", 1))
    with sheets[3].open("rb+") as file:
        file.seek(start)
        file.write(bytes(500))
    report = predict_files(detector, sheets, tmp_path / "o.csv")
    assert list(report.failures) == [str(sheets[3])] and len(report.images) == 4
    assert report.failures[str(sheets[3])].endswith("pixels x 64-128, y 0-64.")


def test_a_stopped_job_goes_on_and_searches_a_changed_sheet_again(detector, cut, tmp_path):
    image, boxes = painted()
    sheets, decode = cut(image, QUARTERS), detector.backend.decode

    def stop_late(images, score_thr):
        if detector.backend.images_seen >= 10:
            raise KeyboardInterrupt
        return decode(images, score_thr)

    detector.backend.decode, detector.batch_size = stop_late, 1
    with pytest.raises(KeyboardInterrupt):
        predict_files(detector, sheets, tmp_path / "o.csv")
    detector.backend.decode, detector.backend.images_seen = decode, 0
    image[10:26, 370:386] = 40
    cut(image, QUARTERS[1:2])
    assert predict_files(detector, sheets, tmp_path / "o.csv").counts["car"] == len(boxes) - 1
    assert detector.backend.images_seen < 12


def test_a_mosaic_meets_a_neighbour_on_another_grid(detector, cut, write_scene, tmp_path):
    image, boxes = painted()
    east = cv2.resize(image[:, 252:], None, fx=1.25, fy=1.25, interpolation=cv2.INTER_NEAREST)
    grid = GRID @ Affine.translation(252, 0) @ Affine.scale(0.8)
    sheets = cut(image, [(0, 0, 300, 162), (0, 162, 300, HEIGHT)])
    sheets.insert(1, write_scene("in/east.tif", transform=grid, values=east))
    out = tmp_path / "o.gpkg"
    assert predict_files(detector, sheets, out, same_ground="once").counts["car"] == len(boxes)
    with transaction(out) as file:
        scenes = Layer(file, out).scenes
    assert sum(len(scene.detections) for scene in scenes) == len(boxes)
    grounds = [scene.to_layer(scene.ground, None) for scene in scenes]
    assert shapely.area(grounds).sum() == pytest.approx(WIDTH * HEIGHT / 4, rel=1e-3)


def test_what_is_scored_or_of_two_dates_is_no_mosaic(detector, cut, tmp_path):
    image, boxes = painted()
    is_cut = (boxes[:, 0] < 198) & (boxes[:, 2] > 198)
    halves = [(0, 0, 198, HEIGHT), (198, 0, WIDTH, HEIGHT)]
    out = predict_files(detector, cut(image, halves), tmp_path / "o.json").out
    assert len(json.loads(out.read_text())["annotations"]) == (~is_cut).sum()
    dated = [cut(image, [h], tags={"DATE": f"202{n}-06-01"})[0] for n, h in enumerate(halves)]
    assert predict_files(detector, dated, tmp_path / "o.csv").detections == (~is_cut).sum()


def test_like_chips_are_placed_as_gdal_places_each(cut, tmp_path):
    image, frames = painted()[0], [(x, 0, x + 33, 40) for x in range(0, 132, 33)]
    files = cut(image, frames, (0.3, 0.1)) + cut(
        image, frames, folder="dated", tags={"DATE": "2020-06-01"}
    )
    files += cut(image, frames, folder="points", tags={"AREA_OR_POINT": "Point"})
    files += cut(image, frames, folder="zone", crs="EPSG:32632")
    moved = "<PAMDataset><GeoTransform>7, 1, 0, 9, 0, -1</GeoTransform></PAMDataset>"
    files[2].with_name(f"{files[2].name}.aux.xml").write_text(moved)
    read = FootprintReader()
    assert [read(file) for file in files] == [FootprintReader()(file) for file in files]
    assert read(files[2])[0].place.transform.c == 7
    assert read(files[0])[0].place.crs is read(files[3])[0].place.crs  # so it was not opened


def test_a_sheets_side_file_still_gives_its_nodata(detector, cut, tmp_path):
    image = painted()[0]
    image[:36, 198:] = 201
    sheets = cut(image, QUARTERS)
    band = '<PAMRasterBand band="{}"><NoDataValue>201</NoDataValue></PAMRasterBand>'
    bands = "".join(map(band.format, (1, 2, 3)))
    sheets[1].with_name(f"{sheets[1].name}.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    tallies = predict_files(detector, sheets, tmp_path / "o.csv", counts=tmp_path / "n.csv").tallies
    assert tallies[1].searched_km2 / tallies[0].searched_km2 == pytest.approx(126 / 162, 0.02)


def test_a_mosaic_reads_as_its_scene_with_a_mask_for_gaps(cut):
    image = painted()[0]
    sheets = cut(image, QUARTERS[1:])
    opened = [open_scene(sheet) for sheet in sheets]
    joined = mosaic.Mosaic.of("", sheets, [s.georeference for s in opened], opened[0].layout)
    with open_scene(joined) as scene:
        pixels, valid = scene.read_masked()
    assert scene.georeference.transform == GRID and np.array_equal(pixels[valid], image[valid])
    assert not valid[:162, :198].any() and valid.sum() == 3 * 198 * 162
