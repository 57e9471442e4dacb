"""mmrs-lite: its wheel, run with only the packages that it requires."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
pytestmark = pytest.mark.slow


def link_with_dependencies(name, site, linked):
    installed = metadata.distribution(name)
    if installed.name in linked:
        return
    linked.add(installed.name)
    for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(installed.locate_file(top))
    for each in map(Requirement, installed.requires or ()):
        if not each.marker or each.marker.evaluate({"extra": ""}):
            link_with_dependencies(each.name, site, linked)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lite")
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "data", "tests")
    source = shutil.copytree(ROOT, folder / "source", ignore=junk)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder]
    subprocess.run([*build, source / "lite"], check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("mmrs_lite-0.4.0-*.whl"))) as wheel:
        wheel.extractall(site := folder / "site")
    about, linked = message_from_bytes(next(site.glob("*.dist-info/METADATA")).read_bytes()), set()
    for each in map(Requirement, about.get_all("Requires-Dist")):
        if not each.marker:
            link_with_dependencies(each.name, site, linked)
    assert "opencv-python-headless" in linked and not list(site.rglob("mmrs/**/*.pth"))
    assert not {"torch", "mmengine", "opencv-python", "matplotlib"} & linked
    return site


@pytest.fixture
def python(site, tmp_path):
    def python(*words, status=0, **environment):
        done = subprocess.run(
            [sys.executable, "-S", *map(str, words)],  # -S hides this environment's own packages
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(site), **environment},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return python


def test_it_learns_predicts_reviews_and_counts(python, orchard, tmp_path):
    labels = orchard(0, 400, kinds=1).write(tmp_path / "site" / "a.tif")
    labels.to_file(tmp_path / "site" / "labels.gpkg")
    python("-m", "mmrs", "train", "--quick", "--data", "site")
    python("-m", "mmrs", "predict", "work_dirs/site/quick.onnx", "site/a.tif", "--out", "a.gpkg")
    check_every_plot = (
        "from mmrs.review.server import application; from mmrs.review.session import Session\n"
        "session = Session('a.gpkg'); session.begin_learning()\n"
        "assert application(session, 't').test_client().get('/t/').status_code == 200\n"
        "while plot := session.step()['plot']:\n"
        "    kept = [mark for mark in plot['marks'] if mark['state'] == 'kept']\n"
        "    session.save(plot['cell'], plot['version'], kept, True)\n"
        "session.assistant.learning.wait(); assert session.assistant.learning.taught\n"
        "session.close()"
    )
    python("-c", check_every_plot)
    counts = json.loads(python("-m", "mmrs", "count", "a.gpkg", "--json", "--report", "a.html"))
    assert counts["classes"]["circle"]["estimate"] == pytest.approx(len(labels), abs=1)


def test_a_gpus_driver_does_not_make_it_look_for_torch(python, orchard, tmp_path):
    (stub := tmp_path / "nvidia-smi").write_text("#!/bin/sh\n")
    stub.chmod(0o755)
    orchard(0).write(tmp_path / "a.tif")
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    python("-m", "mmrs", "predict", "overhead", "a.tif", "--out", "a.gpkg", PATH=path)
    assert (tmp_path / "a.gpkg").is_file()


@pytest.mark.parametrize(
    "words",
    [
        "train --data .",
        "train mhldet_simd",
        "test overhead --data .",
        "export overhead a.onnx",
        "info mhldet_simd",
        "benchmark mhldet-table6",
        "demo",
        "tool mmdet/analyze_logs",
        "predict overhead . --out a.gpkg --device cuda",
    ],
)
def test_anything_else_gets_one_line_that_names_the_full_package(python, words):
    (line,) = python("-m", "mmrs", *words.split(), status=1).splitlines()
    assert "pip install ." in line and "mmrs-lite" in line


def test_python_callers_are_told_the_same(python, fixtures):
    for code in ("mmrs.train", f"mmrs.Detector({str(fixtures / 'format1' / 'last.pth')!r})"):
        assert "UserError" in (said := python("-c", f"import mmrs; {code}", status=1))
        assert "mmrs-lite" in said.splitlines()[-1]
