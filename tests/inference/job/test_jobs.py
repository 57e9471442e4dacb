import json
import os

import numpy as np
import pyogrio
import pytest
import rasterio.shutil
import shapely
from PIL import Image

from mmrs.errors import UserError
from mmrs.inference import predict_files
from mmrs.inference.inputs import find_images
from mmrs.inference.outputs import preview


def feature(*bounds):
    return json.dumps({"type": "Feature", "geometry": shapely.box(*bounds).__geo_interface__})


def test_unreadable_files_are_named_and_the_rest_finished(make_detector, write_scene, tmp_path):
    good = [write_scene("in/a.tif"), write_scene("in/sub/z.TIF", "EPSG:32632")]
    (tmp_path / "in/b.jpg").write_bytes(b"\xff\xd8\xff cut short")
    corrupt = write_scene("in/c.tif", "EPSG:32633", compress="deflate")  # fails halfway through
    content = corrupt.read_bytes()
    corrupt.write_bytes(content[:150_000] + bytes(9000) + content[159_000:])
    for stray in ("._a.tif", "Thumbs.db", "notes.txt"):
        (tmp_path / "in" / stray).write_text("x")
    for _ in range(2):  # the first run's picture is no input to the second
        report = predict_files(make_detector(), [tmp_path / "in", good[0]], tmp_path / "in/o.gpkg")
        assert report.images == list(map(str, [good[0], corrupt, good[1]]))
        assert [os.path.basename(name) for name in report.failures] == ["b.jpg", "c.tif"]
    assert report.counts == {"car": 9, "bus": 0}
    assert pyogrio.read_info(report.out, "detections_epsg32633")["features"] == 3


def test_a_mosaic_stands_for_its_pieces(write_scene, tmp_path):
    rasterio.shutil.copy(write_scene("in/a.tif"), tmp_path / "in/all.vrt", driver="VRT")
    other = write_scene("in/b.tif")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    said, mosaic = [], tmp_path / "in/all.vrt"
    assert find_images([tmp_path / "in"], said.append) == [mosaic, other]
    assert "all.vrt" in said[0]
    mosaic.write_text(mosaic.read_text().replace('rasterXSize="400"', 'rasterXSize="90"'))
    assert len(find_images([tmp_path / "in"], said.append)) == 3  # a cut-out stands for nothing


@pytest.mark.parametrize("name", ["a b#1?;ü", "wow!", "x.zip"])
def test_odd_names_are_only_names(make_detector, write_scene, tmp_path, name):
    scene = write_scene(f"{name}/{name}.tif")
    (area := scene.with_suffix(".geojson")).write_text(feature(2, 51, 4, 52))
    for _ in range(2):
        report = predict_files(make_detector(aoi=area), [scene.parent], scene.with_suffix(".gpkg"))
    assert pyogrio.read_info(report.out.read_bytes(), "detections")["features"] == 3


def test_inputs_are_never_overwritten(make_detector, write_scene, pixels, tmp_path):
    Image.fromarray(pixels).save(photo := tmp_path / "out.preview.jpg")
    (tmp_path / "link.csv").symlink_to(scene := write_scene())
    for image, out in ((photo, "out.csv"), (scene, "link.csv")):
        before = image.read_bytes()
        with pytest.raises(UserError, match="is an input"):
            predict_files(make_detector(), [image], tmp_path / out)
        assert image.read_bytes() == before


def test_mistakes_are_found_before_the_network_runs(make_detector, write_scene, pixels, tmp_path):
    Image.fromarray(pixels).save(photo := tmp_path / "a.png")
    (area := tmp_path / "area.geojson").write_text(feature(9, 9, 10, 10))
    (tmp_path / "empty").mkdir()
    for image, out, options, message in [
        (photo, "o.geojson", {}, "no CRS"),
        (photo, "o.dxf", {}, "must end in"),
        (tmp_path / "absent.tif", "o.csv", {}, "does not exist"),
        (tmp_path / "empty", "o.csv", {}, "holds no image"),
        (write_scene(), "o.csv", {"aoi": area}, "touches no image"),
        (write_scene(), "area.geojson", {"aoi": area}, "is an input"),
    ]:
        detector = make_detector(**options)
        with pytest.raises(UserError, match=message):
            predict_files(detector, [image], tmp_path / out)
        assert detector.backend.images_seen == 0 and not list(tmp_path.glob("o.*"))
    assert json.loads(area.read_text())["type"] == "Feature"


@pytest.mark.parametrize("trained", ["crop", "resize"])
def test_the_picture_shows_the_scene_and_its_boxes(make_detector, write_scene, tmp_path, trained):
    report = predict_files(make_detector(trained, 400), [write_scene()], tmp_path / "o.csv")
    picture = np.array(Image.open(report.preview)).astype(int)
    assert picture.shape == (808, 1024, 3)  # with its legend
    assert picture[260:310, 300:335].min() > 200  # inside the second box, at 2.56 times the size
    assert np.ptp(picture[290, 275:292], axis=1).max() > 80  # its coloured left edge


def test_a_large_scene_gets_close_ups(make_detector, write_scene, tmp_path, monkeypatch):
    monkeypatch.setattr(preview, "SHEET_CELL", 100)
    report = predict_files(make_detector(), [write_scene()], tmp_path / "o.csv")
    picture = np.array(Image.open(report.preview))
    assert picture.shape == (204, 204, 3)
    assert (picture[104:, :100].min(axis=2) > 220).sum() > 100  # a whole object at its own size
