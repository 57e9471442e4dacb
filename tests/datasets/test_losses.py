"""Labels that would be lost, doubled or shifted onto another class."""

from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from mmrs.datasets import read_dataset
from mmrs.datasets.checks.doubles import doubled
from mmrs.datasets.checks.samples import sample_views
from mmrs.errors import UserError
from mmrs.geometry import Boxes


def count(data):
    return sum(len(record.boxes) for records in data.splits.values() for record in records)


@pytest.mark.parametrize("escaped", ["images", "labels"])
def test_names_that_a_web_tool_escaped(sample, tmp_path, escaped):
    for file in list(sample.yolo(tmp_path).glob("*/*/*")):
        name = f"côte {file.name}"
        file.rename(file.with_name(quote(name) if file.parts[-3] == escaped else name))
    assert count(read_dataset(tmp_path)) == 18


def test_many_unpaired_labels_stop_a_run(sample, tmp_path, refusal):
    for file in list(sample.yolo(tmp_path).glob("labels/train/[ab].txt")):
        file.rename(file.with_name(f"0c9f-{file.name}"))
    message = refusal(tmp_path)
    assert "`skip_missing=True`" in message and "0c9f-a.txt: 2 of 6 label files" in message
    assert count(read_dataset(tmp_path, skip_missing=True)) == 12


@pytest.mark.parametrize("described", [False, True])
def test_stale_lists_stop_a_run(sample, tmp_path, refusal, described):
    sample.yolo(tmp_path, "images", "labels")
    for split, stem in (("train", "a"), ("val", "b")):
        sample.write(tmp_path / f"{split}.txt", f"images/{stem}.jpg")
    if described:
        sample.write(tmp_path / "data.yaml", "train: train.txt\nval: val.txt")
    assert "c.jpg: the first of 4, out of 6" in refusal(tmp_path)
    assert [count(read_dataset(tmp_path, lists=way)) for way in ("only", "ignore")] == [6, 18]


def test_a_coco_file_of_other_images_is_not_taken_for_the_splits_union(sample, tmp_path, refusal):
    sample.splits = {"train": ["a"], "val": ["b"], "batch2": list("cdef")}
    assert "annotations/batch2.json: 4 images" in refusal(sample.coco(tmp_path))
    assert count(read_dataset(sorted(tmp_path.glob("annotations/*")))) == 18


def test_an_image_labelled_in_another_format_is_not_background(sample, tmp_path, refusal):
    (sample.yolo(tmp_path) / "labels/train/a.txt").unlink()
    sample.write(tmp_path / "labels/train/a.xml", sample.voc_text("a"))
    assert "labelled as voc only" in refusal(tmp_path)


def test_a_validation_split_with_no_boxes(sample, tmp_path, refusal):
    sample.objects |= {"d": [], "e": []}
    assert "validation split has no boxes" in refusal(sample.yolo(tmp_path))


@pytest.mark.parametrize("size", [30, 400])
@pytest.mark.parametrize("seed", range(4))
def test_doubles_are_those_that_a_plain_search_finds(seed, size):
    random = np.random.default_rng(seed)
    boxes = Boxes.from_xywh(random.uniform([0, 0, 10, 10], [900, 900, 80, 80], (size, 4))).values
    boxes = boxes[random.integers(0, size // 2, size)] + random.normal(0, 0.8, (size, 4)).round()
    labels = random.integers(0, 2, size)
    same = (Boxes(boxes).overlap(Boxes(boxes)) >= 0.85) & (labels[:, None] == labels)
    expected = np.zeros(size, bool)
    for row in range(size):
        expected[row] = (same[row, :row] & ~expected[:row]).any()
    assert expected.any()
    assert doubled(boxes, labels, None).tolist() == expected.tolist()


def test_doubles_are_dropped_but_the_papers_data_stays_as_published(sample, tmp_path):
    for stem in ("0001", "4001"):
        sample.image(tmp_path / f"{stem}.jpg")
        sample.write(tmp_path / f"{stem}.txt", "0 .5 .5 .4 .4\n0 .5 .51 .4 .4\n1 .5 .5 .4 .4")
    own = read_dataset(tmp_path)
    assert (count(own), count(read_dataset(tmp_path, "simd"))) == (4, 6)
    assert "doubling another of their class: 2 (first: 0001.txt, line 2)" in own.notes[-1]
    assert count(read_dataset(tmp_path, rename={"1": "0"})) == 2


@pytest.mark.parametrize(
    "text, line",
    [
        ("# ours\nboat\n# on land\ncar\nplane\n\n", None),
        ("boat\r\r\ncar\r\r\nplane\r\r\n", None),
        ("boat\n\ncar\nplane", 2),
        ("#names\nboat\ncar\nplane", 1),
        ("class_name\nboat\ncar\nplane", 1),
        ("Harbour survey of March 2024\nboat\ncar\nplane", 1),
    ],
)
def test_no_line_shifts_the_class_names(sample, tmp_path, refusal, text, line):
    sample.write(sample.yolo(tmp_path) / "classes.txt", text)
    if line:
        assert f"classes.txt, line {line}" in refusal(tmp_path)
    else:
        sample.check(read_dataset(tmp_path))


def test_a_description_is_parsed_and_not_searched(sample, tmp_path, refusal):
    sample.yolo(tmp_path, names=None)
    sample.write(tmp_path / "notes.yaml", "text: |\n  names: none yet")
    sample.write(tmp_path / "set.yaml", "{nc: 3, names: {0: boat, 1: car, 2: plane}}")
    sample.check(read_dataset(tmp_path))
    sample.write(tmp_path / "set.yaml", "names:\n  0: boat\n  1: car\n  2: plane\n  1: bus")
    assert "given twice (1):\n  set.yaml, line 5: '1'" in refusal(tmp_path)


@pytest.mark.parametrize("extra", [2, 4, 6, 10, 34])
def test_numbers_after_a_box_are_not_a_polygon(sample, tmp_path, refusal, extra):
    random = np.random.default_rng(extra)
    for file in sample.yolo(tmp_path).glob("labels/*/*.txt"):
        lines = file.read_text().splitlines()
        file.write_text(
            "\n".join(" ".join([line, *map(str, random.random(extra))]) for line in lines)
        )
    assert "Numbers follow 'class cx cy w h'" in refusal(tmp_path)
    assert count(read_dataset(tmp_path, "yolo-polygons")) > 0


@pytest.mark.parametrize("points", [4, 6, 30])
def test_polygons_whose_first_points_pass_for_a_box(sample, tmp_path, points):
    angles = np.linspace(0.3, 0.3 + 2 * np.pi, points, endpoint=False)
    ring = 0.3 + np.column_stack([0.2 * np.cos(angles), 0.1 * np.sin(angles)])
    for file in sample.yolo(tmp_path).glob("labels/*/*.txt"):
        file.write_text(" ".join(map(str, [0, *ring.ravel()])))
    expected = np.concatenate([ring.min(0), ring.max(0)]) * [80, 64, 80, 64]
    np.testing.assert_allclose(read_dataset(tmp_path).records("val")[0].boxes, [expected])


def test_a_turned_photo_is_counted_and_shown_first(sample, tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    sample.image(sample.yolo(tmp_path) / "images/train/c.jpg", exif=exif)
    data = read_dataset(tmp_path)
    assert "EXIF rotation" in data.notes[0] and "1 (images/train/c.jpg)" in data.notes[0]
    assert next(sample_views(data.records("train")))[2] == "images/train/c.jpg"


def test_classes_are_renamed_merged_and_dropped(sample, tmp_path):
    sample.coco(tmp_path)
    data = read_dataset(tmp_path, rename={"boat": "", "plane": "car", "car": "vehicle"})
    assert (data.classes, data.category_ids) == (("vehicle", "car"), (2, 3))
    assert data.records("test")[0].boxes.tolist() == [box for _, box in sample.objects["f"][1:]]
    assert read_dataset(tmp_path, rename={"*": "other", "car": "car"}).classes == ("other", "car")
    with pytest.raises(UserError, match="no class 'baot'"):
        read_dataset(tmp_path, rename={"baot": "ship"})


def test_datasets_in_different_formats_are_matched_by_class_name(sample, tmp_path):
    roots = (sample.yolo(tmp_path / "north"), tmp_path / "south")
    sample.classes = ["plane", "ship", "boat"]
    sample.objects = {f"{stem}2": objects for stem, objects in sample.objects.items()}
    sample.splits = {split: [f"{s}2" for s in stems] for split, stems in sample.splits.items()}
    sample.voc(roots[1])
    data = read_dataset(roots)
    assert (data.roots, data.root, data.format) == (roots, tmp_path, "yolo+voc")
    assert {r.name: [data.classes[label] for label in r.labels] for r in data.records("test")} == {
        "north/images/test/f.jpg": ["boat", "car", "plane"],
        "south/JPEGImages/f2.jpg": ["plane", "ship", "boat"],
    }
    assert len({record.image_id for record in data.records("train")}) == 6
    with pytest.raises(UserError, match="in two of the datasets"):
        read_dataset([roots[0], sample.write(roots[0] / "data.yaml", "names: [a, b, c]")])
