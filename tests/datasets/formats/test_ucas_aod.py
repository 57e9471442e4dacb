import shutil
from collections import Counter

import numpy as np
import pytest

from mmrs.datasets import read_dataset
from mmrs.errors import UserError

LINE = "".join(f"{v:e}\t" for v in (1, 9, 9, 1, 15, 7, 7, 15, 45, 3, 4, 10, 8)) + "\r\n"


def write_ucas(sample, root, cars, planes):
    picture = sample.image(root / "Neg/P0001.png", (16, 16)).read_bytes()
    for kind, count in (("CAR", cars), ("PLANE", planes)):
        for number in range(1, count + 1):
            sample.write(root / kind / f"P{number:04}.png", picture)
            sample.write(root / kind / f"P{number:04}.txt", LINE)
    return root


def split_of(data):
    return {record.name: split for split, records in data.splits.items() for record in records}


def test_the_split_has_the_papers_sizes_and_depends_on_names_alone(sample, tmp_path):
    whole = read_dataset(write_ucas(sample, tmp_path / "whole", 510, 1000))
    assert Counter(split_of(whole).values()) == {"train": 1057, "val": 302, "test": 151}
    assert (whole.name, whole.roles) == ("UCAS-AOD", (("train",), ("val",), ("test",)))
    assert "negatives" in whole.notes[0]

    part = read_dataset(write_ucas(sample, tmp_path / "part", 20, 20))
    assert part.name == "UCAS-AOD-40"
    assert split_of(part).items() <= split_of(whole).items()
    for record in part.records("train"):
        assert part.classes[record.labels[0]] == ("car" if "CAR" in record.name else "airplane")
        assert record.boxes.tolist() == [[3, 4, 13, 12]]


def test_the_common_lists_number_planes_after_cars(sample, tmp_path):
    write_ucas(sample, tmp_path, 2, 2)
    with pytest.raises(UserError, match="ImageSets"):
        read_dataset(tmp_path, split="common")
    for split, names in {"train": "P0001\nP0512", "val": "P0002", "test": "P0511"}.items():
        sample.write(tmp_path / "ImageSets" / f"{split}.txt", names)
    shutil.copytree(tmp_path / "CAR", tmp_path / "AllImages")
    assert split_of(read_dataset(tmp_path, split="common")) == {
        "CAR/P0001.png": "train",
        "PLANE/P0002.png": "train",
        "CAR/P0002.png": "val",
        "PLANE/P0001.png": "test",
    }


def test_the_real_sample(shared_data):
    data = read_dataset(shared_data / "ucas_aod_sample")
    records = [record for records in data.splits.values() for record in records]
    assert np.bincount(np.concatenate([record.labels for record in records])).tolist() == [28, 41]
    for record in records:
        columns = np.loadtxt(record.path.with_suffix(".txt"))
        np.testing.assert_allclose(
            np.hstack([record.boxes[:, :2], record.counted.boxes.sides]), columns[:, 9:]
        )
