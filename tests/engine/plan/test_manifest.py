"""A run's dataset is resolved once, and later commands check the files against its manifest."""

import json
import shutil
from dataclasses import fields

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

import mmrs
from mmrs.cli import main
from mmrs.datasets import Record, read_dataset
from mmrs.datasets.manifest import Manifest, are_same_data, identity_of
from mmrs.engine.plan import resolving
from mmrs.engine.plan.run import plan_run
from mmrs.geometry import RotatedBoxes
from mmrs.settings import run_options

CENTRES = np.mgrid[40:400:60, 40:300:60].reshape(2, -1).T


def corners(degrees):
    turn = np.radians(degrees)
    along, across = np.array([np.cos(turn), np.sin(turn)]), np.array([-np.sin(turn), np.cos(turn)])
    ring = [20 * a * along + 4 * b * across for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return CENTRES[:, None] + np.array(ring)


def write_ships(folder, degrees):
    """One raster, so that a strip of it is held out."""
    folder.mkdir(exist_ok=True)
    pixels = np.random.default_rng(0).integers(1, 255, (3, 320, 420), dtype=np.uint8)
    place = {"crs": "EPSG:32631", "transform": Affine(0.5, 0, 500_000, 0, -0.5, 5_700_000)}
    with rasterio.open(folder / "a.tif", "w", "GTiff", 420, 320, 3, dtype="uint8", **place) as file:
        file.write(pixels)
    lines = (" ".join(f"{x:.2f}" for x in ring.ravel()) + " ship 0" for ring in corners(degrees))
    (folder / "a.txt").write_text("\n".join(lines))
    return folder


def test_labels_that_differ_only_in_their_angle_have_two_fingerprints(tmp_path):
    one, same, other = (
        identity_of(read_dataset(write_ships(tmp_path / name, degrees)))
        for name, degrees in (("a", 30), ("b", 30), ("c", -30))
    )
    assert are_same_data(one, same) and not are_same_data(one, other)
    earlier = identity_of(read_dataset(tmp_path / "a"), before_format_4=True)
    assert are_same_data(earlier, one) and not are_same_data(earlier, one, other)


@pytest.mark.parametrize(("degrees", "expected"), [(30, 1), (-30, 0)])
def test_results_on_one_raster_are_scored_by_their_angle(tmp_path, capsys, degrees, expected):
    folder = write_ships(tmp_path / "ships", 30)
    results = [
        {"image_id": 1, "file_name": "a.tif", "category_id": 1, "score": 0.9}
        | {"bbox": [*ring.min(0), *np.ptp(ring, axis=0)], "segmentation": [ring.ravel().tolist()]}
        for ring in corners(degrees)
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    main(["eval", str(folder), str(tmp_path / "results.json"), "--json"])
    assert json.loads(capsys.readouterr().out)["AP50"] == pytest.approx(expected, abs=0.01)


def test_a_manifest_gives_back_every_field_of_every_record(tmp_path):
    data = read_dataset(write_ships(tmp_path / "ships", 30))
    Manifest.of(data, {}, tmp_path / "run").write(tmp_path)
    for record in data.all_records:
        record.path.unlink()  # a window, in the cache
    opened = Manifest.read(tmp_path, data.fingerprint()).opened()
    assert opened.fingerprint() == data.fingerprint() and opened.roles == data.roles
    for before, after in zip(data.all_records, opened.all_records, strict=True):
        assert after.path.is_file() and RotatedBoxes.of_corners(after.corners).areas.all()
        for name in {field.name for field in fields(Record)} - {"objects", "cut_from"}:
            np.testing.assert_equal(getattr(after, name), getattr(before, name))
    assert Manifest.read(tmp_path, "another run's") is None


@pytest.fixture
def run(fixtures, scenes, brief_ending, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    mmrs.train(fixtures / "tiny.py", data=data, epochs=1, work_dir=tmp_path / "run")
    return data, tmp_path / "run"


@pytest.mark.slow
def test_later_commands_read_the_manifest_and_check_the_files(run, fixtures, tmp_path, monkeypatch):
    (data, folder), config = run, fixtures / "tiny.py"
    began = json.loads((folder / "manifest.json").read_text())["fingerprint"]

    def fingerprints(**flags):
        resumed = plan_run(config, {"resume": True, "work_dir": str(folder), **flags})
        tested = plan_run(None, flags, tested=folder / "last.pth")
        return {plan.provenance["data"]["fingerprint"] for plan in (resumed, tested)}

    with monkeypatch.context() as patch:
        patch.setattr(resolving, "read_data", None)
        assert fingerprints() == {began}

    assert fingerprints(**run_options(data=shutil.copytree(data, tmp_path / "moved"))) == {began}
    lone = shutil.copy(folder / "last.pth", tmp_path)
    assert plan_run(None, tested=lone).provenance["data"]["fingerprint"] == began

    image = next((data / "images" / "train").iterdir())
    shutil.copy(image, image.with_stem("added"))
    with monkeypatch.context() as patch:
        patch.setattr(resolving, "read_data", None)
        plan = plan_run(config, {"resume": True, "work_dir": str(folder)})
    assert any("added" in note for note in plan.notes) and fingerprints() == {began}

    labels = json.loads((file := data / "annotations" / "train.json").read_text())
    file.write_text(json.dumps(labels | {"annotations": labels["annotations"][1:]}))
    assert began not in fingerprints()
    with pytest.raises(mmrs.UserError, match="images or labels have changed"):
        mmrs.train(config, work_dir=folder, resume=True)
    assert json.loads((folder / "manifest.json").read_text())["fingerprint"] == began


def test_data_check_prints_the_plan_that_train_makes(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_ships(tmp_path / "ships", 30)
    main(["data", "check", str(folder), "--json"])
    found = json.loads(capsys.readouterr().out)
    card = plan_run(None, run_options(data=folder, device="cpu")).card
    assert (found["img_scale"], found["mode"]) == (card.img_scale, card.mode)
    assert found["gsd"] == card.imagery.gsd
