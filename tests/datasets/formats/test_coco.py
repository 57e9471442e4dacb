import json

import pytest

from mmrs.datasets import read_dataset


@pytest.mark.parametrize(
    "images, labels",
    [
        ("images/{split}", "annotations/{split}.json"),
        ("{split}2017", "annotations/instances_{split}2017.json"),
        ("{split}", "{split}/_annotations.coco.json"),
        ("images", "{split}.json"),
        ("train", "{split}.json"),
    ],
)
def test_layouts(sample, tmp_path, images, labels):
    data = read_dataset(sample.coco(tmp_path, None, images, labels))
    sample.check(data)
    assert (data.format, data.notes) == ("coco", [])


def change_ids(change):
    def edit(content, split):
        for section in content.values():
            for entry in section:
                entry.update({key: change(entry[key]) for key in entry if key.endswith("id")})

    return edit


def reverse_lists(content, split):
    content["categories"].reverse()
    content["images"].reverse()


def other_ids_in_val(content, split):
    if split == "val":
        change_ids(lambda value: 50 - value)(content, split)


def text_ids_in_annotations(content, split):
    change_ids(str)({"annotations": content["annotations"]}, split)


def roboflow_project(name):
    def edit(content, split):
        for category in content["categories"]:
            category["supercategory"] = name
        content["categories"].insert(0, {"id": 0, "name": name, "supercategory": "none"})

    return edit


def file_names(pattern):
    def edit(content, split):
        for image in content["images"]:
            image["file_name"] = pattern.format(split=split, name=image["file_name"])

    return edit


def outlines_only(content, split):
    for entry in content["annotations"]:
        x, y, w, h = entry.pop("bbox")
        entry["segmentation"] = [[x, y, x + w, y + 1, x + 1, y + h]]


@pytest.mark.parametrize(
    "edit",
    [
        change_ids(lambda value: value - 1),
        change_ids(lambda value: value * 5),
        change_ids(str),
        change_ids(float),
        change_ids(lambda value: f"id-{value}"),
        reverse_lists,
        other_ids_in_val,
        text_ids_in_annotations,
        roboflow_project("things"),
        roboflow_project("car"),
        file_names("C:\\work\\{split}\\{name}"),
        file_names("../../label-studio/media/upload/1/{name}"),
        outlines_only,
    ],
)
def test_classes_go_by_name_and_ids_mean_nothing(sample, tmp_path, edit):
    data = read_dataset(sample.coco(tmp_path, edit))
    sample.check(data)
    assert data.classes == ("boat", "car", "plane")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_with_a_byte_order_mark(sample, tmp_path, encoding):
    for file in sample.coco(tmp_path).glob("annotations/*"):
        file.write_text(file.read_text(), encoding=encoding)
    sample.check(read_dataset(tmp_path))


def test_other_json_files_are_passed_over(sample, tmp_path):
    sample.coco(tmp_path)
    everything = json.dumps(sample.coco_content("abcdef"))
    sample.write(tmp_path / "annotations/all.json", everything)
    sample.write(tmp_path / "annotations/captions_train.json", everything)
    sample.write(tmp_path / "results.json", '[{"category_id": 1, "score": 1}]')
    sample.write(tmp_path / "notes.json", '{"categories": [], "info": {}}')
    data = read_dataset(tmp_path)
    sample.check(data)
    assert data.notes == ["annotations/all.json was not read: each split has its own file."]


def test_one_file_may_be_chosen_among_rivals(sample, tmp_path, refusal):
    sample.splits = {"all": list("abcdef")}
    sample.coco(tmp_path, labels="annotations/v1.json")
    sample.coco(tmp_path, labels="annotations/v2.json")
    assert "annotations/v1.json and annotations/v2.json" in refusal(tmp_path)
    sample.check(read_dataset(tmp_path / "annotations/v2.json"), splits=False)


def test_a_missing_image_is_not_borrowed_from_another_split(sample, tmp_path, refusal):
    sample.coco(tmp_path)
    (tmp_path / "images/val/e.jpg").rename(tmp_path / "images/train/e.jpg")
    assert "val.json, image 2: 'e.jpg'" in refusal(tmp_path)


def test_crowds_are_carried_apart(sample, tmp_path):
    data = read_dataset(sample.coco(tmp_path, lambda c, _: c["annotations"][1].update(iscrowd=1)))
    record = data.splits["test"][0]
    assert (record.labels.tolist(), record.objects.labels[record.objects.ignored].tolist()) == (
        [0, 2],
        [1],
    )
    assert record.objects.boxes.values[record.objects.ignored].tolist() == [
        sample.objects["f"][1][1]
    ]
    assert data.notes[0].startswith(
        "Crowds and ignored regions, which are neither trained on nor scored: 3"
    )


@pytest.mark.parametrize(
    "section, change, cause",
    [
        ("annotations", {"category_id": 9}, "category_id is not among the categories"),
        ("annotations", {"image_id": 9}, "image_id is not among the images"),
        ("annotations", {"bbox": [1, 2, 3]}, "val.json, annotation 2"),
        ("annotations", {"bbox": ["1,500", 2, 3, 4]}, "decimals or thousands"),
        ("images", {"id": 1}, "Two images have the same id"),
        ("images", {"file_name": "d.jpg"}, "Two entries lead to one image"),
        ("images", {"width": 160, "height": 128}, "it is 80 x 64, and annotations/val.json says"),
        ("categories", {"name": "Car"}, "not among those of the training file"),
        ("categories", {"id": 1}, "Two categories have the same id"),
    ],
)
def test_faults_are_named(sample, tmp_path, refusal, section, change, cause):
    sample.coco(tmp_path, lambda c, split: split == "val" and c[section][1].update(change))
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(
    "rewrite, cause",
    [
        (lambda x, y, w, h: [x / 80, y / 64, w / 80, h / 64], "Fractions where pixels belong"),
        (lambda *box: [4 * value for value in box], "mostly outside their images"),
    ],
)
def test_boxes_in_another_convention(sample, tmp_path, refusal, rewrite, cause):
    def edit(content, split):
        for entry in content["annotations"]:
            entry["bbox"] = rewrite(*entry["bbox"])

    assert cause in refusal(sample.coco(tmp_path, edit))


@pytest.mark.parametrize("length", [300, 12, 0])
def test_a_truncated_file_is_reported(sample, tmp_path, refusal, length):
    file = sample.coco(tmp_path) / "annotations/val.json"
    file.write_bytes(file.read_bytes()[:length])
    assert "annotations/val.json, line 1" in refusal(tmp_path)


def test_a_real_export_with_missing_images(shared_data, refusal):
    assert "(430)" in refusal(shared_data / "tiny_ships")
    data = read_dataset(shared_data / "tiny_ships", skip_missing=True)
    assert sum(map(len, data.splits.values())) == 19
    assert "missing: 430" in data.notes[0]
