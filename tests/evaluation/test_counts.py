"""Count errors, and the doubt about labels, on detections whose verdicts are known."""

import numpy as np
import pytest

from mmrs.evaluation import format_scores
from mmrs.evaluation.counts import with_count_errors
from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise


def matched(sites, least=0.0):
    """A site has the scores of its hits, those of its false alarms, and a number of misses."""
    labels, results = [], []
    for image, (hits, alarms, misses) in enumerate(sites):
        for place, score in enumerate([*hits, *[0] * misses, *alarms]):
            entry = {"image_id": image, "category_id": 1, "bbox": [20 * place, 0, 10, 10]}
            labels += [entry | {"id": len(labels) + 1}] * (place < len(hits) + misses)
            results += [entry | {"score": score}] * (score > least)
    images = [{"id": n, "width": 9000, "height": 20} for n in range(len(sites))]
    content = {"images": images, "annotations": labels, "categories": [{"id": 1, "name": "palm"}]}
    return Matcher(content, results)


# At 0.5, which balances the two together, one is counted 50% high and the other 50% low.
SITES = [([0.9] * 20, [0.8] * 10, 0), ([0.7] * 10 + [0.3] * 10, [], 0)]


def counted(sites, is_new):
    matcher, scenes = matched(sites), np.arange(len(sites))
    scores = with_count_errors(
        summarise(matcher), matcher, matched(sites, 0.5), scenes, np.array(is_new)
    )
    return scores["per_class"]["palm"], format_scores(scores)


def test_scenes_that_set_the_threshold_are_counted_at_each_others():
    row, text = counted(SITES, [False, False])
    # The first site's threshold is 0.85, and the second's 0.15.
    assert (row["counted"], row["count_error"], row["count_spread"]) == (None, None, [-1, 0.5])
    assert "-100% to +50%" in text and "+0%" not in text


def test_only_new_scenes_give_the_error_and_it_comes_with_its_spread():
    row, text = counted([*SITES, ([0.9] * 10, [], 30)], [True, False, True])
    assert (row["counted"], row["counted_labels"]) == (40, 60)
    assert (row["count_error"], row["count_spread"]) == (pytest.approx(-1 / 3), [-0.75, 0.5])
    assert "-33%" in text and "-75% to +50%" in text


@pytest.mark.parametrize("is_new", [False, True])
def test_one_scene_gives_no_error(is_new):
    row, _ = counted(SITES[:1], [is_new])
    assert row["count_error"] is row["count_spread"] is None


def test_a_threshold_that_is_chosen_on_the_scored_images_gives_no_error():
    scores = summarise(matched(SITES))
    assert scores["per_class"]["palm"]["count_error"] is None and "%" not in format_scores(scores)


@pytest.mark.parametrize(
    ("alarms", "top", "is_doubted"), [(60, 0.9, True), (4, 0.9, False), (60, 0.1, False)]
)
def test_sure_detections_without_labels_are_said_first(alarms, top, is_doubted):
    hits, strays = (np.linspace(top / 2, top, count).tolist() for count in (20, alarms))
    scores = summarise(matched([(hits, strays, 0)]))
    assert format_scores(scores).startswith("The labels may be incomplete") == is_doubted
    assert [own["detections"] for own in scores["unlabelled"].values()] == [30] * is_doubted
