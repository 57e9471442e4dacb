import pytest

from mmrs.evaluation import format_scores, score
from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise


@pytest.mark.parametrize("seed", range(12))
def test_the_causes_add_up_to_the_lost_ap(scene, seed):
    """AP50 is held to pycocotools elsewhere, and is matched by other code than the causes."""
    scores = score(*scene(seed, 4, 150 if seed % 4 == 0 else 25), "coco")
    for row in (scores, *scores["per_class"].values()):
        if row["AP50"] is not None:
            assert sum(row["lost_AP50"].values()) == pytest.approx(1 - row["AP50"], abs=1e-9)
            assert min(row["lost_AP50"].values()) >= 0
    assert scores["per_class"]["absent"]["lost_AP50"] is None


@pytest.mark.parametrize(
    ("cause", "last", "counted"),
    [
        ("misses", [], 3),
        ("poor_boxes", [(1, 65)], 4),
        ("poor_boxes", [(1, 60), (1, 1), (1, 2)], 6),  # the first car, three times
        ("wrong_class", [(2, 60)], 3),
        ("background", [(1, 60), (1, 300)], 5),
    ],
)
def test_one_mistake_has_one_cause(cause, last, counted):
    def box(x):
        return {"image_id": 1, "bbox": [x, 0, 10, 10]}

    labels = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "bus"}],
        "annotations": [{"id": x, "category_id": 1, **box(x)} for x in (0, 20, 40, 60)],
    }
    found = [(1, 0, 0.9), (1, 20, 0.5), (1, 40, 0.5), *((*each, 0.7) for each in last)]
    scores = score(labels, [{"category_id": c, **box(x), "score": s} for c, x, s in found])
    lost = {key: value for key, value in scores["lost_AP50"].items() if value}
    assert lost == {cause: pytest.approx(1 - scores["AP50"])}
    car = scores["per_class"]["car"]
    assert (car["counted"], car["count_error"]) == (counted, None)
    assert f"lost to: {cause.replace('_', ' ')}" in format_scores(scores)


def test_a_count_at_the_models_thresholds_takes_an_object_under_one_class():
    box = {"image_id": 1, "bbox": [5, 5, 20, 20]}
    labels = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "van"}],
        "annotations": [box | {"id": 1, "category_id": 2}],
    }
    found = [box | {"category_id": 1, "score": 0.6}, box | {"category_id": 2, "score": 0.7}]
    rows = summarise(Matcher(labels, found).as_counted())["per_class"]
    assert (rows["car"]["counted"], rows["van"]["counted"]) == (0, 1)
