"""Scores of rotated boxes, against pycocotools and DOTA's rules with shapely's overlaps."""

import copy
import json

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import affinity

from mmrs.evaluation import format_scores, score
from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.packed import PackedResults, pack
from mmrs.geometry import Objects


def polygon(entry):
    return shapely.Polygon(np.reshape(entry["segmentation"], (4, 2)))


def with_shape(entry, shape):
    x1, y1, x2, y2 = shape.bounds
    ring = shapely.get_coordinates(shape)[:4].ravel().tolist()
    return entry | {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [ring], "area": shape.area}


def turned(scene, seed):
    """Everything is turned by 30 degrees and a little more, and labels are not quite rectangles."""
    rng, (labels, results) = np.random.default_rng(seed), scene(seed, 5, 40)

    def turn(entry, unevenness):
        x, y, width, height = entry["bbox"]
        shape = affinity.rotate(shapely.box(x, y, x + width, y + height), rng.normal(30, 5))
        corners = shapely.get_coordinates(shape)[:4] + rng.normal(0, unevenness * height, (4, 2))
        return with_shape(entry, shapely.Polygon(corners))

    labels["annotations"] = [
        turn(each, 0.02) | {"difficult": int(rng.random() < 0.15)} for each in labels["annotations"]
    ]
    return labels, [turn(each, 0) for each in results]


def overlap(found, label):
    a, b = polygon(found), polygon(label)
    return (a & b).area / (a.area if label.get("iscrowd") else (a | b).area)


class PolygonEval(COCOeval):
    def computeIoU(self, image, category):
        found = sorted(self._dts[image, category], key=lambda each: -each["score"])
        table = [[overlap(a, b) for b in self._gts[image, category]] for a in found]
        return np.array(table) if table and table[0] else []


@pytest.mark.parametrize("seed", range(4))
def test_coco_scores_equal_pycocotools_with_true_overlaps(scene, seed):
    labels, results = turned(scene, seed)
    truth = COCO()
    truth.dataset = {"info": {}, **copy.deepcopy(labels)}
    truth.createIndex()
    found = truth.loadRes(copy.deepcopy(results))
    for entry in found.anns.values():
        entry["area"] = polygon(entry).area
    evaluator = PolygonEval(truth, found, "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    scores = score(labels, results, "coco")
    ours = [scores[key] for key in ("AP", "AP50", "AP75", "APs", "APm", "APl")]
    assert ours == pytest.approx(evaluator.stats[:6], abs=1e-6)
    assert "polygon IoU" in format_scores(scores)


def eleven_point_ap(labels, results):
    """Of one class, by the rules that DOTA's devkit states."""
    taken, hits = set(), []
    for found in sorted(results, key=lambda each: -each["score"]):
        rivals = [each for each in labels if each["image_id"] == found["image_id"]]
        best = max(rivals, key=lambda each: overlap(found, each), default=None)
        if best is None or overlap(found, best) <= 0.5:
            hits.append(False)
        elif not best["difficult"]:
            hits.append(best["id"] not in taken)
            taken.add(best["id"])
    recall = np.cumsum(hits) / sum(not each["difficult"] for each in labels)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.mean([precision[recall >= step * 0.1].max(initial=0) for step in range(11)])


@pytest.mark.parametrize("seed", range(6))
def test_the_protocol_dota_gives_the_devkits_figure(scene, seed):
    labels, results = turned(scene, seed)
    labels["annotations"] = [each | {"iscrowd": 0} for each in labels["annotations"]]
    results = [each | {"score": each["score"] + n * 1e-7} for n, each in enumerate(results)]
    scores = score(labels, results, "dota")
    for category in labels["categories"][:3]:
        own = (
            [each for each in entries if each["category_id"] == category["id"]]
            for entries in (labels["annotations"], results)
        )
        assert scores["per_class"][category["name"]]["AP50"] == pytest.approx(eleven_point_ap(*own))
    assert scores["AP50"] + sum(scores["lost_AP50"].values()) == pytest.approx(1)


def one_image(labelled, found):
    common = {"image_id": 1, "category_id": 1}
    labels = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "ship"}],
        "annotations": [with_shape(common | {"id": n}, each) for n, each in enumerate(labelled, 1)],
    }
    return labels, [with_shape(common | {"score": 1 - n / 10}, s) for n, s in enumerate(found)]


def test_dota_allows_no_second_choice_and_needs_more_than_half():
    first, second = shapely.box(0, 0, 10, 10), shapely.box(2, 0, 12, 10)
    contested = one_image([first, second], [first, shapely.box(0.5, 0, 10.5, 10)])
    assert score(*contested, "coco")["AP50"] == 1
    assert score(*contested, "dota")["AP50"] == pytest.approx(6 / 11)
    half = one_image([first], [shapely.box(0, 0, 10, 5)])
    assert (score(*half, "coco")["AP50"], score(*half, "dota")["AP50"]) == (1, 0)


def test_a_square_turned_by_45_degrees_has_an_iou_of_0_71():
    square = affinity.rotate(shapely.box(0, 0, 20, 20), 10)
    assert score(*one_image([square], [affinity.rotate(square, 45)]))["AP"] == pytest.approx(0.5)


def test_envelopes_are_scored_unless_both_sides_are_turned():
    ship = affinity.rotate(shapely.box(0, 0, 60, 8), 45)
    assert score(*one_image([ship], [ship.envelope]))["AP"] == 1
    scores = score(*one_image([ship.envelope], [ship]))
    assert (scores["AP"], scores["boxes"]) == (1, "upright")
    assert "envelopes" in scores["notes"][0]
    assert score(*one_image([ship], [affinity.rotate(ship, 90)]))["AP"] == 0


def test_packed_results_score_as_the_file_that_they_write(scene, tmp_path):
    labels, results = turned(scene, 0)
    ids, images = [each["id"] for each in labels["categories"]], {}
    for image in labels["images"]:
        own = [each for each in results if each["image_id"] == image["id"]]
        corners = [each["segmentation"][0] for each in own]
        classes = [ids.index(each["category_id"]) for each in own]
        images[image["id"]] = pack(Objects.of(corners, classes, [each["score"] for each in own]))
    packed = PackedResults(images | {labels["images"][0]["id"]: pack(Objects.of())}, ids)
    packed.write(tmp_path / "results.json")
    scores = summarise(Matcher(labels, packed))
    assert scores == score(labels, json.loads((tmp_path / "results.json").read_text()))
    assert scores["boxes"] == "rotated"
