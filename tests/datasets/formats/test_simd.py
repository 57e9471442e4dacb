import shutil
from dataclasses import replace

import numpy as np
import pytest

from mmrs.datasets import read_dataset
from mmrs.datasets.formats import simd
from mmrs.errors import UserError

LISTS = ("training.txt", "validation.txt", "testing.txt")


@pytest.fixture
def numbered(sample):
    numbers = dict(zip("abcdef", ["0001", "0002", "0003", "0474", "4000", "4001"], strict=True))
    sample.objects = {numbers[stem]: objects for stem, objects in sample.objects.items()}
    sample.splits = {s: [numbers[stem] for stem in stems] for s, stems in sample.splits.items()}
    sample.classes = list(simd.CLASSES)
    return sample


def write_simd(sample, root, lists=True):
    sample.yolo(root, "images", "images", names=None)
    sample.write(root / "images/Readme.txt", "Satellite Imagery Multi-vehicles Dataset")
    for name, stems in zip(LISTS, sample.splits.values(), strict=True):
        if lists:
            sample.write(root / name, "\n".join(f"./images/{s}.jpg" for s in stems))
    return root


def test_the_papers_train_on_two_lists_and_score_the_third(numbered, tmp_path):
    data = read_dataset(write_simd(numbered, tmp_path), "simd")
    numbered.check(data)
    assert data.roles == (("train", "val"), ("test",), ("test",))
    assert (data.name, data.protocol, data.notes) == ("SIMD-6", "coco", [])
    assert data.records("test")[0].image_id == 4001


def test_without_lists_the_numbers_give_the_same_roles(numbered, tmp_path):
    data = read_dataset(write_simd(numbered, tmp_path, lists=False), "simd")
    assert [record.image_id for record in data.records("train")] == [1, 2, 3, 474, 4000]
    assert [record.image_id for record in data.records("test")] == [4001]


def test_archives_unpacked_side_by_side(numbered, tmp_path):
    for split, stem in numbered.each():
        archive = "Validation" if split == "test" else "Training"
        numbered.image(tmp_path / "simd" / archive / f"{stem}.jpg")
        numbered.write(tmp_path / "simd/Annotations/yolo" / f"{stem}.txt", numbered.yolo_text(stem))
    data = read_dataset(tmp_path / "simd", "simd")
    assert [record.image_id for record in data.records("test")] == [4001]
    assert data.roles.test == ("test",)

    for name, stems in zip(LISTS, numbered.splits.values(), strict=True):
        numbered.write(tmp_path / "simd" / name, "\n".join(f"./images/{s}.jpg" for s in stems))
    numbered.check(read_dataset(tmp_path / "simd"))


def test_a_users_numbered_images_are_not_simd(numbered, tmp_path):
    root = write_simd(numbered, tmp_path / "mine")
    data = read_dataset(root)
    assert (data.format, data.classes) == ("yolo", ("0", "1", "2"))

    root = root.rename(tmp_path / "SIMD")
    numbered.write(root / "classes.txt", "car\ntruck\nvan")
    data = read_dataset(root)
    assert (data.format, data.name, len(data.classes)) == ("yolo", "SIMD-6", 3)
    with pytest.raises(UserError, match="holds yolo labels, not SIMD"):
        read_dataset(root, "simd")


def test_borrowing_its_classes_does_not_move_validation_onto_a_users_test_split(numbered, tmp_path):
    data = read_dataset(numbered.yolo(tmp_path / "simd"))
    assert (data.format, data.protocol) == ("yolo", "auto")
    assert data.roles == (("train",), ("val",), ("test",))


def test_the_voc_form_gets_the_same_classes(numbered, tmp_path):
    numbered.classes = ["PropellerAircraft", "Car", "Others"]
    assert read_dataset(numbered.voc(tmp_path)).format == "voc"
    data = read_dataset(tmp_path, "simd")
    numbered.classes = ["propeller", "car", "other"]
    numbered.check(data)
    assert (data.format, data.classes) == ("simd", simd.CLASSES)


def test_only_all_of_it_on_its_own_split_is_called_simd(make_record):
    records = [replace(make_record("", []), image_id=number) for number in range(1, 5001)]
    assert simd._name({"train": records[:4000], "test": records[4000:]}) == "SIMD"
    assert simd._name({"train": records[1000:], "test": records[:1000]}) == "SIMD-resplit"


def test_the_real_sample(shared_data):
    data = read_dataset(shared_data / "simd_sample")
    assert (data.name, data.format) == ("SIMD-552", "simd")
    for role, expected in (("train", (449, 2899)), ("test", (103, 738))):
        records = data.records(role)
        assert (len(records), sum(len(record.boxes) for record in records)) == expected


def test_real_labels_agree_with_an_independent_conversion(shared_data, tmp_path):
    for name in ("0001.jpg", "0001.txt"):
        shutil.copy(shared_data / "simd_sample/images" / name, tmp_path)
    data = read_dataset(tmp_path, "simd")
    rows = [
        line.split(",")
        for file in (shared_data / "simd_labels").glob("*.csv")
        for line in file.read_text().splitlines()
        if "/0001.jpg" in line
    ]
    record = data.records("train")[0]
    assert [data.classes[label] for label in record.labels] == [row[5].lower() for row in rows]
    np.testing.assert_allclose(record.boxes, np.array([row[1:5] for row in rows], float), atol=1.5)
