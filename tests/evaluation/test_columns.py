import pytest

from mmrs.errors import UserError
from mmrs.evaluation import score


def as_whole_file(labels, results):
    """The results as a COCO file with ids of its own, and paths as Windows writes them."""
    categories = {entry["id"]: index for index, entry in enumerate(reversed(labels["categories"]))}
    images = {entry["id"]: index for index, entry in enumerate(labels["images"])}
    return {
        "images": [
            {
                "id": images[entry["id"]],
                "file_name": "D:\\data\\" + entry["file_name"].replace("/", "\\"),
            }
            for entry in labels["images"]
        ],
        "categories": [
            {"id": categories[entry["id"]], "name": entry["name"]} for entry in labels["categories"]
        ],
        "annotations": [
            {
                **result,
                "image_id": images[result["image_id"]],
                "category_id": categories[result["category_id"]],
            }
            for result in results
        ],
    }


@pytest.mark.parametrize("spell", [str, float])
def test_ids_may_be_spelled_differently(scene, spell):
    labels, results = scene(0)
    respelled = [
        {**r, "image_id": spell(r["image_id"]), "category_id": spell(r["category_id"])}
        for r in results
    ]
    assert score(labels, respelled) == score(labels, results)


def test_annotation_ids_and_category_order_mean_nothing(scene):
    labels, results = scene(1)
    shuffled = {
        **labels,
        "categories": labels["categories"][::-1],
        "annotations": [{**entry, "id": 0} for entry in labels["annotations"]],
    }
    assert score(shuffled, results)["per_class"] == score(labels, results)["per_class"]


def test_names_decide_over_ids(scene):
    labels, results = scene(2)
    assert score(labels, as_whole_file(labels, results)) == score(labels, results)


def test_an_unknown_class_name_is_an_error(scene):
    labels, results = scene(2)
    whole = as_whole_file(labels, results)
    whole["categories"][0]["name"] = "lorry"
    with pytest.raises(UserError, match="category_name 'lorry'"):
        score(labels, whole)


def test_categories_with_one_name_are_one_class(scene):
    labels, results = scene(3)
    with_parent = {**labels, "categories": [{"id": 99, "name": "car"}, *labels["categories"]]}
    assert score(with_parent, results) == score(labels, results)


def test_images_that_share_a_name_are_told_apart_by_their_folders():
    labels = {
        "images": [{"id": 1, "file_name": "CAR/P1.png"}, {"id": 2, "file_name": "PLANE/P1.png"}],
        "categories": [{"id": 1, "name": "plane"}],
        "annotations": [{"image_id": 2, "category_id": 1, "bbox": [0, 0, 9, 9]}],
    }
    result = {"category_id": 1, "bbox": [0, 0, 9, 9], "score": 1}
    assert score(labels, [{**result, "file_name": "/data/PLANE/P1.png"}])["AP"] == pytest.approx(1)
    assert score(labels, [{**result, "file_name": "CAR/P1.png"}])["AP"] == 0
    with pytest.raises(UserError, match="fits both"):
        score(labels, [{**result, "file_name": "P1.png"}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 777}, "image_id 777"),
        ({"category_id": 777}, "category_id 777"),
        ({"bbox": [1, 2, 3]}, "four finite numbers"),
        ({"bbox": [1, 2, 3, float("nan")]}, "four finite numbers"),
        ({"score": "0,5"}, "'0,5'; expected a finite number"),
        ({"score": None}, 'no "score"'),
    ],
)
def test_a_bad_prediction_is_named(scene, change, message):
    labels, results = scene(0)
    results[2].update(change)
    with pytest.raises(UserError, match=f"Prediction 3 .*{message}"):
        score(labels, results)


def test_a_repeated_image_id_is_refused(scene):
    labels, results = scene(0)
    with pytest.raises(UserError, match="Two images have the same id"):
        score({**labels, "images": labels["images"] * 2}, results)
