import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mmrs.cli import main
from mmrs.datasets import read_dataset


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "set"
    for index, name in enumerate(["train/a", "train/b", "train/c", "val/d"]):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 100), (40 * index,) * 3).save(root / f"{name}.png")
        (root / f"{name}.txt").write_text("0 .25 .5 .05 .1\n1 .7 .5 .2 .5\n0 .1 .1 .02 .04")
    (root / "classes.txt").write_text("[red]car\n=船$x$\nunused", encoding="utf-8")
    return root


def run(capsys, *arguments):
    status = main(["data", *map(str, arguments)])
    return status, *capsys.readouterr()


def test_check_counts_over_all_splits_and_draws_a_sheet(folder, capsys):
    before = sorted(folder.rglob("*"))
    status, out, _ = run(capsys, "check", folder, "--json", "--sheet", "sheet.png")
    found = json.loads(out)
    assert (status, found["images"], found["boxes"], found["problems"]) == (0, 4, 12, [])
    assert found["classes"] == {"[red]car": 8, "=船$x$": 4, "unused": 0}
    assert found["splits"]["val"]["boxes"] == 3
    assert list(found["box_sizes"].values()) == [4, 4, 0, 4, 0]
    assert "Classes with no training box: unused." in found["notes"]
    # The images are grey, so any colour on the sheet is a box.
    assert np.ptp(np.array(Image.open("sheet.png")), axis=2).max() > 100
    assert sorted(folder.rglob("*")) == before

    status, out, _ = run(capsys, "check", folder)
    assert status == 0
    assert "[red]car" in out and out.endswith("No problems found.\n")


def test_check_finds_the_same_pixels_in_two_splits(folder, capsys):
    Image.open(folder / "train/b.png").save(folder / "val/e.bmp")
    shutil.copy(folder / "train/b.txt", folder / "val/e.txt")
    found = json.loads(run(capsys, "check", folder, "--json")[1])
    assert found["identical_across_splits"] == [
        [{"split": "train", "image": "train/b.png"}, {"split": "val", "image": "val/e.bmp"}]
    ]


def test_check_names_labels_that_no_anchor_matches(folder, capsys):
    places = np.random.default_rng(0).uniform(0.25, 0.75, (200, 2))
    lines = (f"0 {x} {y} {side} {side}\n" for side in (0.02, 0.1, 0.5) for x, y in places)
    (folder / "train/a.txt").write_text("".join(lines))
    (folder / "train/b.txt").write_text("0 .5 .5 .9 .01")
    (folder / "train/c.txt").write_text("")
    found = json.loads(run(capsys, "check", folder, "--json", "--levels", 1, "--quick")[1])
    assert (found["unmatched"], found["unmatched_images"]) == (1, ["train/b.png"])


def test_check_shows_what_was_read_and_fails_on_problems(folder, capsys):
    (folder / "train/a.txt").write_text("0 x .5 .1 .1")
    content = (folder / "val/d.png").read_bytes()
    (folder / "val/d.png").write_bytes(content[:50] + bytes(40) + content[90:])
    status, out, err = run(capsys, "check", folder, "--json")
    found = json.loads(out)
    assert (status, found["images"]) == (1, 4)
    assert [(p["file"], p["place"]) for p in found["problems"]] == [
        ("train/a.txt", "line 1"),
        ("val/d.png", ""),
    ]
    assert "not a usable number" in err and "Traceback" not in err


def test_an_export_reads_back_the_same(folder, capsys, tmp_path):
    status, out, _ = run(capsys, "export", folder, "out", "--json")
    assert (status, list(json.loads(out)["splits"])) == (0, ["train", "val"])
    shutil.copytree(folder, "out", ignore=shutil.ignore_patterns("*.txt"), dirs_exist_ok=True)
    first, second = read_dataset(folder), read_dataset(tmp_path / "out")
    assert (second.format, second.classes) == ("coco", first.classes)
    for ours, theirs in zip(first.records("train"), second.records("train"), strict=True):
        assert (ours.name, ours.image_id) == (theirs.name, theirs.image_id)
        np.testing.assert_allclose(ours.boxes, theirs.boxes)


def test_the_dataset_is_never_written_to(folder, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(folder)
    before = sorted(folder.rglob("*"))
    assert "never written to" in run(capsys, "export", ".", "annotations")[2]
    assert "never written to" in run(capsys, "check", ".", "--sheet", "train/a.png")[2]
    assert run(capsys, "check", ".")[0] == 0
    assert sorted(folder.rglob("*")) == before


def test_anchors_follow_the_input_size(folder, capsys):
    small, large = (
        json.loads(run(capsys, "anchors", folder, "--json", "--imgsz", size)[1])
        for size in (200, 400)
    )
    assert (np.shape(small["anchors"]), small["training_boxes"]) == ((3, 3, 2), 9)
    np.testing.assert_allclose(np.multiply(small["anchors"], 2), large["anchors"], rtol=0.2)


def test_check_takes_several_datasets_and_renames_their_classes(folder, capsys, tmp_path):
    (other := tmp_path / "other").mkdir()
    Image.new("RGB", (50, 50), "blue").save(other / "x.png")
    (other / "x.csv").write_text("image,xmin,ymin,xmax,ymax,label\nx.png,5,5,20,20,auto")
    renames = ("--rename", "[red]car=auto", "--rename", "=船$x$=")
    found = json.loads(run(capsys, "check", folder, other, *renames, "--json")[1])
    assert (found["images"], found["classes"]) == (5, {"auto": 9, "unused": 0})
    assert "never written to" in run(capsys, "export", folder, other, other / "out")[2]


def test_the_sheet_names_its_files(folder, capsys):
    def sheet():
        run(capsys, "check", folder / "val", "--sheet", "sheet.png")
        return np.array(Image.open("sheet.png"))

    first = sheet()
    for suffix in (".png", ".txt"):
        (folder / f"val/d{suffix}").rename(folder / f"val/harbour{suffix}")
    rows = np.flatnonzero((sheet() != first).any((1, 2)))
    assert len(rows) and rows.max() < 30


def test_bands_choose_the_picture_and_must_exist(tmp_path, capsys):
    rasterio = pytest.importorskip("rasterio")
    (root := tmp_path / "set").mkdir()
    profile = dict(width=64, height=64, dtype="uint8", transform=rasterio.Affine.scale(2))
    with rasterio.open(root / "a.tif", "w", count=5, **profile) as raster:
        raster.write(np.arange(40, 201, 40, np.uint8)[:, None, None] * np.ones((64, 64), np.uint8))
    (root / "a.txt").write_text("0 .2 .2 .1 .1")
    sheet = tmp_path / "sheet.png"
    assert run(capsys, "check", root, "--bands", "5,1,3", "--sheet", sheet)[0] == 0
    assert Image.open(sheet).getpixel((400, 400)) == (200, 40, 120)
    status, out, _ = run(capsys, "check", root, "--bands", "6", "--json", "--sheet", sheet)
    assert (status, json.loads(out)["problems"][0]["file"]) == (1, "a.tif")


def test_a_run_with_renamed_classes_can_be_tested(scenes, fixtures, tmp_path, capsys):
    config, folder = fixtures / "tiny.py", tmp_path / "run"
    words = ["--data", scenes, "--rename", "aircraft=no. 1", "--rename", "storage tank="]
    words += ["--work-dir", folder, "--epochs", 1, "--device", "cpu"]
    assert main([str(word) for word in ("train", config, *words)]) == 0
    capsys.readouterr()
    assert main(["test", str(folder / "last.pth"), "--device", "cpu", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["per_class"]) == ["car", "no. 1"]
