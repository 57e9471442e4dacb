import re
import shutil

import pytest

from mmrs.datasets import read_dataset
from mmrs.errors import UserError

NAMES = "names: [boat, car, plane]\n"
SPLITS = "train: images/train\nval: images/val\ntest: images/test\n"


@pytest.mark.parametrize(
    "images, labels",
    [
        ("images/{split}", "labels/{split}"),
        ("{split}/images", "{split}/labels"),
        ("{split}", "{split}"),
        ("obj_{split}_data", "obj_{split}_data"),
        ("images/{split}2017", "labels"),
        ("unzipped/My Photos/{split}", "unzipped/boxes/{split}"),
    ],
)
def test_layouts(sample, tmp_path, images, labels):
    data = read_dataset(sample.yolo(tmp_path, images, labels))
    sample.check(data)
    assert (data.format, data.notes) == ("yolo", [])


@pytest.mark.parametrize(
    "description",
    [
        SPLITS + NAMES,
        "path: /content/drive/set\n" + SPLITS + "names:\n  2: plane\n  0: boat\n  1: car\n",
        "path: ../datasets/set\n" + SPLITS + "nc: 3\n" + NAMES + "download: |\n  raise SystemExit",
        SPLITS.replace(": images/", r": C:\Users\Zoë\set\Images" + "\\") + NAMES,
        SPLITS.replace(": ", ": ../") + NAMES,
        "\ufeff" + (SPLITS + "names:\n\t- boat\n\t- car\n\t- plane\n").replace("\n", "\r\n"),
        SPLITS.replace("images/train", "[images/train]") + NAMES,
        NAMES,
    ],
)
def test_data_yaml(sample, tmp_path, description):
    sample.yolo(tmp_path, names=None)
    file = sample.write(tmp_path / "data.yaml", description)
    sample.check(read_dataset(tmp_path))
    sample.check(read_dataset(file))


def test_a_copy_is_read_and_not_the_original_that_its_yaml_names(sample, tmp_path):
    original = sample.yolo(tmp_path / "original", names=None)
    sample.write(original / "data.yaml", f"path: {original}\n{SPLITS}{NAMES}")
    copy = shutil.copytree(original, tmp_path / "copy")
    assert all(r.path.is_relative_to(copy) for r in read_dataset(copy).records("train"))


def test_a_yaml_may_lie_apart_from_its_data(sample, tmp_path):
    root = sample.yolo(tmp_path / "datasets" / "set", names=None)
    file = sample.write(tmp_path / "cfg" / "set.yaml", f"path: ../datasets/set\n{SPLITS}{NAMES}")
    data = read_dataset(file)
    sample.check(data)
    assert data.root == root


def test_lists_may_name_images_elsewhere(sample, tmp_path):
    root = sample.yolo(tmp_path / "store", "images", "labels", names=None)
    for split, stems in sample.splits.items():
        lines = "\n".join(f"{root}/images/{stem}.jpg" for stem in stems)
        sample.write(tmp_path / "cfg" / f"{split}.txt", lines)
    description = "train: train.txt\nval: val.txt\ntest: test.txt\n" + NAMES
    sample.check(read_dataset(sample.write(tmp_path / "cfg" / "data.yaml", description)))


def test_roboflow_names_a_test_split_that_it_did_not_export(sample, tmp_path):
    del sample.splits["test"]
    sample.yolo(tmp_path, "{split}/images", "{split}/labels", names=None)
    (tmp_path / "val").rename(tmp_path / "valid")
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    sample.write(tmp_path / "data.yaml", splits + NAMES)
    sample.write(tmp_path / "README.roboflow.txt", "6 images")
    data = read_dataset(tmp_path)
    sample.check(data)
    assert data.roles.test == ("val",)

    alone = read_dataset(tmp_path / "valid")
    assert (alone.classes, len(alone.records("test"))) == (data.classes, 2)


def test_names_that_yaml_would_turn_into_other_types(sample, tmp_path):
    sample.yolo(tmp_path, names=None)
    sample.write(tmp_path / "data.yaml", SPLITS + "names: [no, 007, 1.50]")
    assert read_dataset(tmp_path).classes == ("no", "007", "1.50")


def test_darknet_with_windows_lists(sample, tmp_path):
    sample.yolo(tmp_path, "obj", "obj", names="obj.names")
    for split, stems in sample.splits.items():
        lines = "".join(f"D:\\dark net\\data\\obj\\{stem.upper()}.JPG\r\n" for stem in stems)
        sample.write(tmp_path / f"{split}.txt", "\ufeff" + lines + "\r\n")
    sample.check(read_dataset(tmp_path))

    # Darknet's guides call the validation list test.txt.
    settings = "classes= 3 # all\ntrain = data/train.txt\nvalid=data/test.txt\nnames=data/obj.names"
    sample.write(tmp_path / "obj.data", settings)
    data = read_dataset(tmp_path)
    assert [record.path.stem for record in data.splits["val"]] == ["f"]
    assert "Labelled images left out because no split lists them: 2" in data.notes[-1]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: text.replace(" ", "\t").replace("\n", "\t\n"),
        lambda text: text.strip(),
        lambda text: text.replace(".", ","),
        lambda text: text.encode("utf-16"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: re.sub(r"\S+", lambda number: f"{float(number[0]):.12E}", text),
        lambda text: re.sub(r"(?m)^(\d)", r"\1.0", text),
    ],
)
def test_label_files_as_people_save_them(sample, tmp_path, save):
    sample.yolo(tmp_path)
    for file in tmp_path.glob("labels/*/*.txt"):
        sample.write(file, save(file.read_text()))
    sample.check(read_dataset(tmp_path))


def test_polygons_and_rotated_boxes_become_envelopes(sample, tmp_path):
    sample.yolo(tmp_path)
    sample.write(tmp_path / "labels/train/a.txt", "1 .1 .5 .5 .25 .9 .75\n2 .5 0 1 .5 .5 1 0 .5")
    sample.objects["a"] = [(1, [8, 16, 72, 48]), (2, [0, 0, 80, 64])]
    sample.check(read_dataset(tmp_path))


def test_keypoints_are_not_taken_for_a_polygon(sample, tmp_path):
    sample.yolo(tmp_path)
    sample.write(tmp_path / "data.yaml", SPLITS + NAMES + "kpt_shape: [1, 2]")
    for file in tmp_path.glob("labels/*/*.txt"):
        sample.write(file, file.read_text().replace("\n", " 0.9 0.9\n"))
    sample.check(read_dataset(tmp_path))


def test_classes_are_numbered_where_nothing_names_them(sample, tmp_path):
    sample.write(tmp_path / "image_names.txt", "a\nb\nc\nd")
    data = read_dataset(sample.yolo(tmp_path, names=None))
    assert data.classes == ("0", "1", "2")
    assert "numbered" in data.notes[0]


@pytest.mark.parametrize(
    "line, cause",
    [
        ("0, 0.5, 0.5, 0.1, 0.1", "not a usable number"),
        ("0 40 30 12 8", "Pixels where fractions"),
        ("3 .5 .5 .1 .1", "class id is out of range"),
        ("-1 .5 .5 .1 .1", "class id is out of range"),
        ("1.5 .5 .5 .1 .1", "not a whole number"),
        ("0 .5 .5 .1 .1 .93", "6 values"),
        ("0 .5 .5 .1", "4 values"),
        ("0 .5 nan .1 .1", "not a usable number"),
        ("car .5 .5 .1 .1", "not a usable number"),
        ("0 .5 .5 -.1 .1", "negative size"),
    ],
)
def test_an_ambiguous_line_is_named_with_its_cause(sample, tmp_path, refusal, line, cause):
    sample.yolo(tmp_path)
    sample.write(tmp_path / "labels/val/d.txt", f"0 .5 .5 .1 .1\r\n\r\n{line}")
    message = refusal(tmp_path)
    assert cause in message
    assert "labels/val/d.txt, line 3" in message


@pytest.mark.parametrize(
    "description, cause",
    [
        (SPLITS + NAMES + "nc: 4", "not the number of names"),
        (SPLITS + "names: {0: boat, 1: car, 3: plane}", "without gaps"),
        (SPLITS + "names: [car, car, plane]", "same name"),
        (SPLITS.replace("images/val", "images/valid") + NAMES, "folder or list is missing"),
        (SPLITS + "names: [boat, car\nnc: 3", "data.yaml, line 5"),
    ],
)
def test_a_faulty_description(sample, tmp_path, refusal, description, cause):
    sample.write(sample.yolo(tmp_path) / "data.yaml", description)
    assert cause in refusal(tmp_path)


def test_yaml_aliases_are_not_expanded(sample, tmp_path, refusal):
    levels = "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 30))
    sample.write(sample.yolo(tmp_path) / "data.yaml", f"a0: &a0 x\n{levels}names: *a29")
    assert "no usable name" in refusal(tmp_path)


def test_rival_descriptions_and_names(sample, tmp_path, refusal):
    sample.yolo(tmp_path)
    sample.write(tmp_path / "obj.names", "car\nboat\nplane")
    assert "disagree" in refusal(tmp_path)
    for name in ("one.yaml", "two.yaml"):
        sample.write(tmp_path / name, SPLITS + NAMES)
    with pytest.raises(UserError, match=r"one\.yaml, two\.yaml"):
        read_dataset(tmp_path)
