import shutil
from itertools import product

import pytest

from mmrs.datasets import read_dataset
from mmrs.errors import UserError


def write(sample, root, names, label=lambda name: 0):
    for name in names:
        sample.image(root / f"{name}.png", (32, 32))
        sample.write(root / f"{name}.txt", f"{label(name)} .5 .5 .2 .2")
    return root


def names_in(data, role):
    return {record.name.removesuffix(".png") for record in data.records(role)}


@pytest.mark.parametrize(
    "pattern",
    [
        "{scene}_{i}_0",
        "{scene}_x{i}00_y0",
        "{scene}__1.0__0___{i}00",
        "{scene}_tile_{i}",
        "{scene}_jpg.rf.0a{i}f",
        "{scene}_rot{i}0",
        "{scene}/frame_{i}",
        "test_site_{scene}/{i}",
    ],
)
def test_a_made_split_keeps_scenes_whole(sample, tmp_path, pattern):
    scene_of = {
        pattern.format(scene=f"P{scene:04}x", i=i): scene for scene in range(10) for i in range(3)
    }
    data = read_dataset(write(sample, tmp_path, scene_of))
    train, val = ({scene_of[name] for name in names_in(data, role)} for role in ("train", "val"))
    assert (len(train), len(val), train & val) == (8, 2, set())
    assert any("a fixed one was made by scene" in note for note in data.notes)
    assert data.roles.test == ("val",)


def test_a_made_split_is_the_same_everywhere(sample, tmp_path):
    data = read_dataset(write(sample, tmp_path, [f"IMG_{i:04}" for i in range(10)]))
    assert names_in(data, "val") == {"IMG_0007", "IMG_0000"}


def test_copies_stay_together_and_every_class_is_trained(sample, tmp_path):
    names = [f"photo{i}" for i in range(12)]
    for rare in names[:4]:
        root = write(sample, tmp_path / rare, names, lambda name, rare=rare: int(name == rare))
        for name, suffix in product(names, (".png", ".txt")):
            shutil.copy(root / f"{name}{suffix}", root / f"twin of {name}{suffix}")
        val = names_in(read_dataset(root), "val")
        assert rare not in val
        assert len(val) == 2 * len({name.removeprefix("twin of ") for name in val})


def test_validation_never_falls_on_a_users_test_split(sample, tmp_path):
    sample.splits = {"train": list("abcde"), "test": ["f"]}
    data = read_dataset(sample.yolo(tmp_path))
    assert data.roles == (("train",), ("val",), ("test",))
    assert [len(records) for records in data.splits.values()] == [4, 1, 1]


def test_an_image_in_two_splits_is_not_trained_on(sample, tmp_path):
    write(sample, tmp_path, "abcde")
    sample.write(tmp_path / "train.txt", "a\nb\nc\nd")
    sample.write(tmp_path / "val.txt", "d\ne")
    data = read_dataset(tmp_path)
    assert names_in(data, "train") == set("abc")
    assert "Images in both train and val, kept only in val: 1 (d.png)." in data.notes

    sample.write(tmp_path / "val.txt", "a\nb\nc\nd")
    data = read_dataset(tmp_path)
    assert (len(data.records("train")), len(data.records("val"))) == (3, 1)


def test_roles_may_be_chosen(sample, tmp_path):
    sample.yolo(tmp_path)
    data = read_dataset(tmp_path, roles={"train": ["train", "val"], "val": "test"})
    assert data.roles == (("train", "val"), ("test",), ("test",))
    with pytest.raises(UserError, match="splits are train, val, test"):
        read_dataset(tmp_path, roles={"val": "valid"})


def test_one_small_image_has_nothing_to_validate_on(sample, tmp_path):
    with pytest.raises(UserError, match="no images to validate on"):
        read_dataset(write(sample, tmp_path, "a")).records("val")
