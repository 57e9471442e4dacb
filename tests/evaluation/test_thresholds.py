import numpy as np
import pytest

from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.thresholds import counting_thresholds


def scored(counts, scales, seed):
    """Each object is found, and so are as many false alarms, which tend to score lower."""
    rng, annotations, results = np.random.default_rng(seed), [], []
    for category, (count, scale) in enumerate(zip(counts, scales, strict=True)):
        for index in range(count):
            label = {"image_id": 1, "category_id": category, "bbox": [20 * index, 0, 9, 9]}
            annotations.append(label)
            results.append({**label, "score": scale * rng.uniform(0.3, 1)})
            results.append(
                {**label, "bbox": [20 * index, 50, 9, 9], "score": scale * rng.uniform(0, 0.6)}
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
