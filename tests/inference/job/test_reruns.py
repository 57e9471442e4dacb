"""A second job reuses nothing stale, leaves no litter, and loses nothing of the user's."""

import multiprocessing
import os
import signal
import tempfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from PIL import Image

from mmrs.cli import main
from mmrs.errors import UserError
from mmrs.inference import predict_files
from mmrs.layer.geopackage import Table


@pytest.mark.parametrize("through_vrt", [False, True])
def test_a_new_side_file_is_a_new_image(make_detector, write_scene, tmp_path, through_vrt):
    scene = source = write_scene()
    if through_vrt:
        rasterio.shutil.copy(scene, source := tmp_path / "a.vrt", driver="VRT")
    (broken := tmp_path / "broken.tif").write_bytes(b"II*")
    detector, job = make_detector(), ([source, broken], tmp_path / "o.csv")
    predict_files(detector, *job)
    tiles = detector.backend.images_seen
    predict_files(detector, *job)
    assert detector.backend.images_seen == tiles
    scene.with_name("scene.tif.aux.xml").write_text("<PAMDataset></PAMDataset>")
    predict_files(detector, *job)
    assert detector.backend.images_seen == 2 * tiles


def test_a_whole_result_is_not_replaced_by_part_of_one(make_detector, write_scene, tmp_path):
    scenes = [write_scene(f"{zone}.tif", f"EPSG:326{zone}") for zone in (31, 33, 35)]
    detector, out = make_detector(), tmp_path / "o.csv"
    for scene, left in zip(scenes[:2], (6, 3), strict=True):
        predict_files(detector, scenes, out)
        before = out.read_bytes()
        scene.write_bytes(b"II*")
        with pytest.raises(UserError, match=rf"(?s){scene.name}.*was kept.*overwrite"):
            predict_files(detector, scenes, out)
        assert out.read_bytes() == before
        assert predict_files(detector, scenes, out, overwrite=True).detections == left


def test_an_earlier_jobs_companions_go(make_detector, write_scene, write_areas, tmp_path):
    area = write_areas({"a": shapely.box(500_000, 5_699_980, 500_020, 5_700_000)})
    scene, out = write_scene(), tmp_path / "out" / "o.geojson"
    predict_files(make_detector(aoi=area), scene, out)
    assert len(list(out.parent.glob("o.*"))) == 3
    predict_files(make_detector(), scene, out, preview=False)
    assert list(out.parent.glob("o.*")) == [out]


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_a_killed_writers_temporary_files_go(make_detector, write_scene, tmp_path, monkeypatch):
    def die():
        Table.set_style = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        predict_files(detector, scene, out)

    detector, scene, out = make_detector(), write_scene(), tmp_path / "out" / "o.gpkg"
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    process = multiprocessing.get_context("fork").Process(target=die)
    process.start(), process.join(60)
    assert len(list(tmp_path.rglob(".mmrs-partial-*"))) == 2
    predict_files(detector, scene, out)
    assert not list(tmp_path.rglob(".mmrs-partial-*"))


def test_a_plot_replaces_only_a_plot(make_detector, pixels, tmp_path):
    for name in ("in.png", "mine.png"):
        Image.fromarray(pixels).save(tmp_path / name)
    found = make_detector()(tmp_path / "in.png")
    for name, overwrite in (("in.png", True), ("mine.png", False)):
        with pytest.raises(UserError, match=name):
            found.plot(tmp_path / name, overwrite=overwrite)
        assert np.array_equal(Image.open(tmp_path / name), pixels)
    found.plot(tmp_path / "plot.png"), found.plot(tmp_path / "plot.png", size=200)
    assert Image.open(tmp_path / "plot.png").width == 200


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("data export {data} {out}", "val.json"),
        ("data check {data} --quick --sheet {out}/a.jpg", "a.jpg"),
        ("eval {data} {out}/../none.json --plots {out}", "confusion.png"),
        ("export {model} {out}/a.onnx", "a.onnx"),
    ],
)
@pytest.mark.slow
def test_no_command_replaces_a_users_file(scenes, fixtures, tmp_path, capsys, command, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")
    (tmp_path / "none.json").write_text("[]")
    model = fixtures / "format1" / "last.pth"
    words = [word.format(data=scenes, out=out, model=model) for word in command.split()]
    assert main(words) == 1 and "--overwrite" in capsys.readouterr().err
    assert (out / name).read_text() == "mine"
    assert main([*words, "--overwrite"]) == 0 and main(words) == 0
