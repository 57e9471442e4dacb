import json
import shutil
from pathlib import Path

import pytest

from mmrs.datasets import read_dataset
from mmrs.datasets.formats import aitod
from mmrs.datasets.parsing.raw_labels import RawLabels

FILES = "annotations/aitod_{split}_v1.0.json"


@pytest.fixture
def tiny(sample):
    sample.classes = sorted(aitod.CLASSES, reverse=True)
    return sample


@pytest.mark.parametrize("images", ["images/{split}", "{split}", "{split}/images"])
@pytest.mark.parametrize("labels", [FILES, "annotations/small_{split}_v1_1.0.json"])
def test_the_official_split_with_classes_mapped_by_name(tiny, tmp_path, images, labels):
    data = read_dataset(tiny.coco(tmp_path, None, images, labels), "aitod")
    tiny.check(data)
    assert (data.classes, data.protocol, data.name) == (aitod.CLASSES, "aitod", "AI-TOD-6")
    assert data.roles == (("train", "val"), ("test",), ("test",))
    assert data.category_ids == tuple(tiny.classes.index(name) + 1 for name in aitod.CLASSES)


@pytest.mark.parametrize("name", ["{split}.json", "aitod_finetune_{split}.json"])
def test_borrowing_its_classes_does_not_change_a_users_protocol(tiny, tmp_path, name):
    data = read_dataset(tiny.coco(tmp_path, labels=name))
    assert (data.format, data.protocol) == ("coco", "auto")
    assert data.roles == (("train",), ("val",), ("test",))


def test_trainval_is_not_read_twice(tiny, tmp_path):
    tiny.coco(tmp_path, labels=FILES)
    for split in ("train", "val"):
        shutil.copytree(
            tmp_path / "images" / split, tmp_path / "images/trainval", dirs_exist_ok=True
        )
    content = json.dumps(tiny.coco_content("abcde"))
    tiny.write(tmp_path / FILES.format(split="trainval"), content)
    tiny.check(read_dataset(tmp_path))

    (tmp_path / FILES.format(split="val")).unlink()
    assert [r.path.stem for r in read_dataset(tmp_path).records("train")] == list("abcde")


def test_v2_is_read_when_asked_for(tiny, tmp_path):
    tiny.coco(tmp_path, labels=FILES)
    flatten = lambda content, _: content["annotations"][0].update(bbox=[3, 3, 0, 5])  # noqa: E731
    tiny.coco(tmp_path, flatten, labels="annotations/aitodv2_{split}.json")
    tiny.check(read_dataset(tmp_path))
    data = read_dataset(tmp_path, split="v2")
    assert data.name == "AI-TOD-v2-6"
    assert "no width or height: 3" in data.notes[-1]


def test_the_papers_sizes_are_an_option_that_says_what_it_is(tiny, tmp_path):
    data = read_dataset(tiny.coco(tmp_path, labels=FILES), split="paper")
    tiny.check(data, splits=False)
    assert data.name == "AI-TOD-resplit-6"
    assert "not comparable" in data.notes[0]

    raw_labels = [RawLabels(Path(f"{number}.png"), Path()) for number in range(28_036)]
    aitod._resplit(raw_labels)
    assert [raw.split for raw in raw_labels].count("train") == 19_462


def test_missing_tiles_are_counted_and_explained(tiny, tmp_path, refusal):
    for image in tiny.coco(tmp_path, labels=FILES).glob("images/*/[af].jpg"):
        image.unlink()
    message = refusal(tmp_path)
    assert "cut from xView" in message
    assert "(2):" in message


def test_an_unknown_class_is_an_error(tiny, tmp_path, refusal):
    tiny.classes[0] = "helicopter"
    assert "'helicopter'" in refusal(tiny.coco(tmp_path, labels=FILES))
