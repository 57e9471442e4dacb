import shutil

import pytest

from mmrs.datasets import read_dataset
from mmrs.errors import UserError


def test_labels_follow_a_models_classes_by_name(sample, tmp_path):
    data = read_dataset(sample.coco(tmp_path)).with_classes(["plane", "tank", "boat", "car"])
    sample.check(data)
    assert data.records("test")[0].labels.tolist() == [2, 3, 0]
    assert data.category_ids == (3, 4, 1, 2)


def test_an_unknown_name_is_an_error_unless_nothing_has_it(sample, tmp_path):
    sample.classes.append("unused")
    data = read_dataset(sample.coco(tmp_path))
    sample.check(data.with_classes(["plane", "car", "boat"]))
    with pytest.raises(UserError, match="labels 'car', but"):
        data.with_classes(["plane", "Car", "boat"])


def test_the_fingerprint_follows_the_content_and_not_the_place(sample, tmp_path):
    first = sample.yolo(tmp_path / "first")
    copy = shutil.copytree(first, tmp_path / "copy")
    seen = {read_dataset(first).fingerprint(), read_dataset(copy).fingerprint()}
    assert len(seen) == 1
    for change in (
        lambda: sample.write(copy / "labels/val/d.txt", sample.yolo_text("e")),
        lambda: sample.write(copy / "classes.txt", "ship\ncar\nplane"),
        lambda: shutil.copy(copy / "images/val/d.jpg", copy / "images/val/e.jpg"),
    ):
        change()
        seen.add(read_dataset(copy).fingerprint())
    assert len(seen) == 4
