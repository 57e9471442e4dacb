import numpy as np
import pytest

from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.thresholds import counting_thresholds


def scored(counts, scales, seed):
    """Each object is found, and so are as many false alarms, which tend to score lower."""
    rng, annotations, results = np.random.default_rng(seed), [], []
    for category, (count, scale) in enumerate(zip(counts, scales, strict=True)):
        for index in range(count):
            x, y = 20 * index, 100 * category
            label = {"image_id": 1, "category_id": category, "bbox": [x, y, 9, 9]}
            annotations.append(label)
            results.append({**label, "score": scale * rng.uniform(0.3, 1)})
            results.append(
                {**label, "bbox": [x, y + 50, 9, 9], "score": scale * rng.uniform(0, 0.6)}
            )
    categories = [{"id": index, "name": str(index)} for index in range(len(counts))]
    return {"images": [{"id": 1}], "categories": categories, "annotations": annotations}, results


@pytest.mark.parametrize("seed", range(5))
def test_each_class_with_labels_enough_is_counted_right_whatever_its_scores(seed):
    labels, results = scored([40, 30, 3, 0], [1, 0.01, 1, 1], seed)
    chosen = counting_thresholds(Matcher(labels, results))
    for category, count in enumerate([40, 30]):
        scores = [each["score"] for each in results if each["category_id"] == category]
        assert sum(score > chosen[str(category)] for score in scores) == count
    assert chosen["2"] == chosen["3"]
    assert sum(each["score"] > chosen["2"] for each in results) == 73


def test_a_model_that_hits_nothing_has_no_threshold():
    labels, results = scored([30], [1], 0)
    assert counting_thresholds(Matcher(labels, results[1::2])) is None


@pytest.mark.parametrize("seed", range(5))
def test_classes_that_are_taken_for_each_other_are_still_counted_right(seed):
    labels, results = scored([0, 0], [1, 1], seed)
    rng, scores = np.random.default_rng(seed), []
    for index in range(200):  # 60 objects, and then look-alikes, each found under both classes
        box = {"image_id": 1, "bbox": [20 * index, 0, 9, 9]}
        if index < 60:
            labels["annotations"].append({**box, "category_id": index % 2})
        scores.append(rng.uniform(0.2, 0.5, 2) + 0.1 * (index < 60) * np.eye(2)[index % 2])
        results += [{**box, "category_id": c, "score": scores[-1][c]} for c in (0, 1)]
    matcher, scores = Matcher(labels, results, "aitod"), np.array(scores)
    chosen = np.array(list(counting_thresholds(matcher).values()))
    likeliest = scores.argmax(1)
    assert np.bincount(likeliest[scores.max(1) > chosen[likeliest]]).tolist() == [30, 30]
    kept = zip(matcher.as_counted().matches(0).values(), chosen, strict=True)
    assert [(own.score > least).sum() for own, least in kept] == [30, 30]
