import copy

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrs.errors import UserError
from mmrs.evaluation import detection_cap, format_scores, score
from mmrs.evaluation.matching import Matcher

PUBLISHED_PROTOCOLS = {
    "coco": (100, {"APs": (0, 32), "APm": (32, 96), "APl": (96, 1e5)}),
    "aitod": (1500, {"APvt": (0, 8), "APt": (8, 16), "APs": (16, 32), "APm": (32, 1e5)}),
}


def oracle(labels, results, protocol):
    cap, sizes = PUBLISHED_PROTOCOLS[protocol]
    truth = COCO()
    truth.dataset = {"info": {}, **copy.deepcopy(labels)}
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), "bbox")
    evaluator.params.maxDets = [cap]
    evaluator.params.areaRng = [[low**2, high**2] for low, high in [(0, 1e5), *sizes.values()]]
    evaluator.params.areaRngLbl = ["all", *sizes]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator


def near(precision):
    known = precision[precision >= 0]
    return pytest.approx(known.mean(), abs=1e-6) if known.size else None


def grid(count, size=10):
    boxes = [[index % 50 * 20, index // 50 * 20, size, size] for index in range(count)]
    labels = {
        "images": [{"id": 0}],
        "categories": [{"id": 0, "name": "car"}],
        "annotations": [
            {"id": i, "image_id": 0, "category_id": 0, "bbox": box} for i, box in enumerate(boxes)
        ],
    }
    return labels, [{"image_id": 0, "category_id": 0, "bbox": box, "score": 0.9} for box in boxes]


@pytest.mark.parametrize("protocol", PUBLISHED_PROTOCOLS)
@pytest.mark.parametrize(
    ("seed", "images", "most"), [*((seed, 6, 25) for seed in range(8)), (1, 2, 400)]
)
@pytest.mark.slow
def test_equals_pycocotools(scene, protocol, seed, images, most):
    labels, results = scene(seed, images, most)
    scores = score(labels, results, protocol)
    expected = oracle(labels, results, protocol)
    precision = expected.eval["precision"][..., 0]
    assert scores["AP"] == near(precision[..., 0])
    assert scores["AP50"] == near(precision[0, ..., 0])
    assert scores["AP75"] == near(precision[5, ..., 0])
    for size, key in enumerate(PUBLISHED_PROTOCOLS[protocol][1], 1):
        assert scores[key] == near(precision[..., size])
    for category in labels["categories"]:
        of_class = precision[:, :, expected.params.catIds.index(category["id"]), 0]
        assert scores["per_class"][category["name"]]["AP"] == near(of_class)
        assert scores["per_class"][category["name"]]["AP50"] == near(of_class[0])


@pytest.mark.parametrize("seed", range(4))
def test_precision_and_recall_are_those_of_the_best_threshold(scene, seed):
    labels, results = scene(seed)
    verdicts = [v for v in oracle(labels, results, "coco").evalImgs if v and v["aRng"] == [0, 1e10]]

    def at(threshold):
        points = []
        for category in labels["categories"][:3]:
            own = [v for v in verdicts if v["category_id"] == category["id"]]
            kept = np.concatenate(
                [
                    v["dtMatches"][0][(np.array(v["dtScores"]) >= threshold) & ~v["dtIgnore"][0]]
                    for v in own
                ]
            )
            hits, objects = (kept > 0).sum(), sum((v["gtIgnore"] == 0).sum() for v in own)
            points.append(
                [2 * hits / (len(kept) + objects), hits / max(len(kept), 1), hits / objects]
            )
        return np.mean(points, axis=0)

    scores = score(labels, results)
    assert scores["f1"] == pytest.approx(max(at(result["score"])[0] for result in results))
    assert [scores["f1"], scores["precision"], scores["recall"]] == pytest.approx(
        at(scores["score_thr"])
    )


def test_the_cap_is_named_used_and_reported_when_labels_exceed_it():
    labels, perfect = grid(400)
    capped = score(labels, perfect, "coco")
    assert (capped["max_dets"], capped["recall"], capped["images_over_cap"]) == (100, 0.25, 1)
    assert capped["AP"] == capped["APs"] == pytest.approx(26 / 101)
    assert "exceed the cap of 100" in format_scores(capped)
    for protocol, cap in (("aitod", 1500), ("auto", 800)):
        scores = score(labels, perfect, protocol)
        assert (scores["max_dets"], scores["notes"]) == (cap, [])
        assert scores["AP"] == pytest.approx(1)


def test_the_fitted_cap_is_cocos_until_the_labels_outgrow_it():
    assert detection_cap(0) == detection_cap(100) == 100
    assert all(detection_cap(most) >= 2 * most for most in range(101, 5000, 37))


def test_no_detections_score_zero_and_no_labels_score_none(scene):
    scores = score(grid(3)[0], [])
    assert [scores[key] for key in ("AP", "AP50", "APs", "precision", "recall")] == [0] * 5
    assert scores["APm"] is scores["APl"] is scores["score_thr"] is None
    assert "1 of 1 images have labels but no detection" in format_scores(scores)
    assert score(*scene(0))["per_class"]["absent"]["AP"] is None
    unlabelled = score(grid(0)[0], grid(3)[1])
    assert unlabelled["AP"] is unlabelled["recall"] is None


def test_an_inside_out_box_is_a_false_alarm():
    labels, perfect = grid(1)
    inside_out = {**perfect[0], "bbox": [50, 50, -5, 5], "score": 1.0}
    assert score(labels, [inside_out, *perfect])["AP"] == pytest.approx(0.5)


def test_inputs_are_left_alone(scene):
    inputs = scene(0)
    before = copy.deepcopy(inputs)
    score(*inputs)
    assert inputs == before


def test_an_unknown_protocol_is_refused():
    with pytest.raises(UserError, match="auto, coco, aitod"):
        score(*grid(1), "voc")


def test_confusions_count_hits_swaps_misses_and_false_alarms():
    labels, found = grid(150)
    labels["categories"].append({"id": 1, "name": "van"})
    found[0]["category_id"], found[1]["score"], found[2]["bbox"] = 1, 0.1, [900, 900, 5, 5]
    assert Matcher(labels, found).confusion(0.5).tolist() == [[147, 1, 2], [0, 0, 0], [1, 0, 0]]
