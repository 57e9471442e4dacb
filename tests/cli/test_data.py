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
