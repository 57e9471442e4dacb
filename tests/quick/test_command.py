"""`mmrs train --quick`, and its file as an ordinary model."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import rasterio

import mmrs
from mmrs.cli import main
from mmrs.quick.scoring import Hits

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(orchard, tmp_path_factory):
    """Objects of 56 px, which the learner must shrink."""
    folder = tmp_path_factory.mktemp("quick") / "orchards"
    for split, seeds in (("train", range(3)), ("test", [8])):
        labels = [
            orchard(seed, 600, 28).write(
                folder / split / f"{'abcdefghi'[seed]}.tif", east=1000 * seed
            )
            for seed in seeds
        ]
        pd.concat(labels).to_file(folder / split / "labels.gpkg")
    return folder


@pytest.fixture(scope="module")
def run(data):
    """In a process that cannot import torch."""
    code = "import sys; sys.modules['torch'] = None; from mmrs.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "train", "--quick", "--data", data.name]
    done = subprocess.run(command, cwd=data.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return data.parent / "work_dirs" / "orchards" / "quick.onnx", done.stdout


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("gsd, radius", [(0.25, 28), (0.5, 14)])
def test_it_finds_both_classes_with_their_sizes_on_new_ground_at_any_resolution(
    run, orchard, tmp_path, gsd, radius, exact
):
    scene = orchard(20, 50 * radius, radius)
    scene.write(tmp_path / "new.tif", gsd)
    found = mmrs.Detector(run[0], exact=exact)(tmp_path / "new.tif").objects
    assert Hits.of(found, scene.objects).f1() > 0.9
    assert np.median(scene.objects.boxes.overlap(found.boxes).max(1)) > 0.75


def test_it_prints_the_files_own_thresholds_and_carries_the_starters_terms(run, data, capsys):
    model, printed = run
    assert all(f"{each:.3g}" in printed for each in mmrs.Detector(model).card.thresholds)
    assert "research use" in printed and len(printed.splitlines()) < 10
    assert main(["info", str(model)]) == 0
    card = " ".join(capsys.readouterr().out.split())
    assert "research use" in card and "quick learner, on orchards" in card
    assert mmrs.test(model, data=data)["AP50"] > 0.85


def test_points_from_the_open_starter(orchard, tmp_path, capsys):
    labels = orchard(0, 480, kinds=1).write(tmp_path / "site" / "a.tif")
    labels.set_geometry(labels.centroid).to_file(tmp_path / "site" / "points.gpkg")
    words = ["--data", tmp_path / "site", "--point-size", 7, "--work-dir", tmp_path, "--json"]
    assert main(["train", "--quick", "--weights", "overhead-open", *map(str, words)]) == 0
    assert json.loads(capsys.readouterr().out)["classes"]["circle"]["objects"] == len(labels)
    detector, new = mmrs.Detector(tmp_path / "quick.onnx"), orchard(1, 480, kinds=1)
    found = detector(new.pixels)
    assert found.are_points and Hits.of(found.objects, new.objects).f1() > 0.85
    assert "any purpose" in detector.card.terms


@pytest.mark.parametrize(
    "words, cause",
    [
        (["--epochs", "3"], "drop --epochs"),
        (["--boxes", "rotated"], "drop --boxes"),
        (["mhldet_simd"], "drop a config"),
        (["--weights", "none"], "starts from overhead"),
    ],
)
def test_what_it_cannot_honour_is_refused(data, words, cause, capsys):
    assert main(["train", "--quick", "--data", str(data), *words]) == 1
    assert cause in capsys.readouterr().err


def test_bands_that_a_starter_cannot_read_are_refused_with_the_way_on(orchard, tmp_path):
    orchard(0).write(path := tmp_path / "a.tif").to_file(tmp_path / "labels.gpkg")
    with rasterio.open(path) as file:
        profile, values = file.profile | {"count": 6, "photometric": "minisblack"}, file.read()
    with rasterio.open(path, "w", **profile) as file:
        file.write(np.vstack([values, values]))
    with pytest.raises(mmrs.UserError, match="mmrs train"):
        mmrs.train_quick(tmp_path, work_dir=tmp_path / "run")
