"""Nothing is lost: a user's edits, a stopped job's work, or the sound part of a damaged file."""

import errno
import json
import multiprocessing
import os
import signal
import sqlite3
import zipfile

import numpy as np
import pyarrow.parquet
import pyogrio
import pytest
import rasterio
from PIL import Image

from mmrs.errors import UserError
from mmrs.imagery import photo
from mmrs.inference import merging, predict_files, write_predictions
from mmrs.inference.job.progress import Listener
from mmrs.inference.outputs import writers


def edit(path):
    if path.suffix == ".gpkg":
        with sqlite3.connect(path) as file:
            file.execute("DELETE FROM detections WHERE fid = 1")
        file.close()
    else:
        path.write_bytes(path.read_bytes().replace(b"car", b"bus") + b" ")


@pytest.mark.parametrize(
    ("out", "edited"),
    [
        *((f"o{s}", f"o{s}") for s in writers.SUFFIXES),
        ("o.csv", "n.csv"),
        ("o.csv", "o.preview.jpg"),
    ],
)
@pytest.mark.slow
def test_only_our_unedited_output_is_replaced(make_detector, write_scene, tmp_path, out, edited):
    scene, detector = write_scene(), make_detector()

    def run(**options):
        predict_files(detector, [scene], tmp_path / out, counts=tmp_path / "n.csv", **options)

    run(), run()
    edit(tmp_path / edited)
    content, detector.backend.images_seen = (tmp_path / edited).read_bytes(), 0
    with pytest.raises(UserError, match=f"{edited} was changed.*overwrite=True"):
        run()
    assert (tmp_path / edited).read_bytes() == content and not detector.backend.images_seen
    run(overwrite=True), run()
    assert (tmp_path / edited).read_bytes() != content


def test_labels_are_not_replaced(make_detector, write_scene, tmp_path):
    (labels := tmp_path / "labels.geojson").write_text(text := json.dumps({"features": []}))
    with pytest.raises(UserError, match="overwrite=True"):
        write_predictions([make_detector()(write_scene())], labels)
    assert labels.read_text() == text


def test_an_edit_made_during_the_job_survives_and_so_does_the_job(
    make_detector, write_scene, tmp_path
):
    class Editor(Listener):
        def start(self, images):
            edit(out)

    scene, out, detector = write_scene(), tmp_path / "o.gpkg", make_detector()
    predict_files(detector, [scene], out)
    with pytest.raises(UserError, match="overwrite=True"):
        predict_files(detector, [scene], out, listener=Editor())
    assert pyogrio.read_info(out, 0)["features"] == 2
    detector.backend.images_seen = 0
    assert predict_files(detector, [scene], out, overwrite=True).detections == 3
    assert not detector.backend.images_seen


def killed_after(images, detector, *arguments):
    def run():
        decode = detector.backend.decode

        def decode_or_die(batch, score_thr):
            if detector.backend.images_seen >= images:
                os.kill(os.getpid(), signal.SIGKILL)
            return decode(batch, score_thr)

        detector.backend.decode = decode_or_die
        predict_files(detector, *arguments)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start(), process.join(60)
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.skipif(os.name != "posix", reason="forks")
@pytest.mark.parametrize("stops", [[4], [12], [2, 6, 8]])
@pytest.mark.slow
def test_a_killed_job_continues_to_the_same_result(make_detector, write_scene, tmp_path, stops):
    scenes = [write_scene(), write_scene("b.tif", "EPSG:32632")]
    predict_files(make_detector(batch_size=2), scenes, tmp_path / "whole.csv")
    detector, out = make_detector(batch_size=2), tmp_path / "o.csv"
    for images in stops:
        killed_after(images, detector, scenes, out)
        assert not out.exists()
    predict_files(detector, scenes, out)
    assert detector.backend.images_seen == 24 - sum(stops)
    for suffix in (".csv", ".preview.jpg"):
        assert (tmp_path / f"o{suffix}").read_bytes() == (tmp_path / f"whole{suffix}").read_bytes()
    assert not (tmp_path / ".mmrs/unfinished").exists()


@pytest.mark.skipif(os.name != "posix", reason="forks")
@pytest.mark.parametrize("change", ["pixels", "threshold"])
def test_work_on_other_terms_is_not_reused(make_detector, write_scene, pixels, tmp_path, change):
    detector, scene = make_detector(batch_size=2), write_scene()
    killed_after(10, detector, [scene], tmp_path / "o.csv")
    if change == "pixels":
        write_scene(values=pixels // 2)
    else:
        detector.thresholds[:] = 0.95
    assert predict_files(detector, [scene], tmp_path / "o.csv").detections == 0


def test_a_full_disk_costs_no_work(make_detector, write_scene, tmp_path, monkeypatch):
    def disk_fills(parts, path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    scene, out, detector = write_scene(), tmp_path / "out.csv", make_detector()
    out.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space.*continues"):
        patch.setattr(writers, "_write_csv", disk_fills)
        predict_files(detector, [scene], out, overwrite=True)
    assert out.read_text() == "old" and set(tmp_path.glob("[!.]*")) == {scene, out}
    assert predict_files(detector, [scene], out, overwrite=True).detections == 3
    assert detector.backend.images_seen == 12


@pytest.mark.parametrize("trained", ["crop", "resize"])
@pytest.mark.parametrize("compress", ["lzw", "deflate", "jpeg"])
def test_a_bad_block_costs_only_itself(make_detector, write_scene, tmp_path, compress, trained):
    scene = write_scene(compress=compress, tiled=True, blockxsize=64, blockysize=64)
    with rasterio.open(scene) as dataset:
        start, size = (
            int(dataset.get_tag_item(f"BLOCK_{item}_1_0", "TIFF", 1)) for item in ("OFFSET", "SIZE")
        )
    with scene.open("rb+") as file:
        file.seek(start + size // 4)
        file.write(b"\xff\xd9" * (size // 4))
    detector, sound = make_detector(trained, 400), write_scene("b.tif", "EPSG:32632")
    report = predict_files(detector, [scene, sound], tmp_path / "o.csv", counts=tmp_path / "n.csv")
    assert report.detections == 6 and list(report.failures) == [str(scene)]
    assert report.failures[str(scene)].endswith("pixels x 64-128, y 0-64.")
    holed, whole = (each.searched_km2 for each in report.tallies)
    assert whole - holed == pytest.approx(32 * 32 / 1e6, rel=0.1)
    with pytest.raises(UserError, match="damaged"):  # a caller in Python is never handed a hole
        detector(scene)


def test_an_image_too_large_for_memory_is_named(make_detector, pixels, tmp_path, monkeypatch):
    def decode(self):
        return np.zeros(2**60 if self.path.stem == "big" else 0, np.uint8).sum() + pixels

    for name in ("big", "small"):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    monkeypatch.setattr(photo.Photo, "_decode", lambda self: decode(self).astype(np.uint8))
    report = predict_files(make_detector(), [tmp_path], tmp_path / "o.csv")
    assert report.detections == 3 and "memory" in report.failures[str(tmp_path / "big.png")]


@pytest.mark.parametrize("suffix", writers.SUFFIXES)
def test_a_file_written_in_parts_is_whole(
    make_detector, write_scene, tmp_path, monkeypatch, suffix
):
    monkeypatch.setattr(merging, "BOXES_AT_ONCE", 1)
    monkeypatch.setattr("mmrs.layer.features._ROWS_AT_ONCE", 1)
    out = predict_files(make_detector(), [write_scene()], tmp_path / f"o{suffix}").out
    if suffix == ".json":
        content = json.loads(out.read_text())
        assert [(a["id"], a["image_id"]) for a in content["annotations"]] == [
            (1, 1),
            (2, 1),
            (3, 1),
        ]
        assert len(content["images"]) == 1
    elif suffix == ".zip":
        lines = zipfile.Path(out, "Task1_car.txt").read_text().splitlines()
        assert sorted(float(line.split()[2]) for line in lines) == [8, 112, 360]
    elif suffix == ".parquet":
        assert sorted(pyarrow.parquet.read_table(out)["x1"].to_pylist()) == [8, 112, 360]
    else:
        meta, *_, columns = pyogrio.raw.read(out, layer=0)
        assert sorted(map(float, columns[list(meta["fields"]).index("x1")])) == [8, 112, 360]
