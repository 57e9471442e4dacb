import json
import tracemalloc

import numpy as np
import pytest

from mmrs.evaluation import matching, score, verdicts
from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.packed import PackedResults, pack
from mmrs.geometry import Objects


def packed(labels, results):
    category_ids = sorted(category["id"] for category in labels["categories"])
    images = {}
    for image in labels["images"]:
        own = [result for result in results if result["image_id"] == image["id"]]
        corners = np.array([result["bbox"] for result in own]).reshape(-1, 2, 2).cumsum(axis=1)
        scores = np.array([result["score"] for result in own], np.float32)
        classes = np.array([category_ids.index(result["category_id"]) for result in own])
        images[image["id"]] = pack(Objects.of(corners.reshape(-1, 4), classes, scores))
    return PackedResults(images, category_ids)


@pytest.mark.parametrize("seed", range(3))
def test_packed_results_score_as_the_file_that_they_write(scene, tmp_path, seed):
    labels, results = scene(seed, images=12, most=6)
    compact = packed(labels, results)
    compact.write(tmp_path / "results.json")
    written = json.loads((tmp_path / "results.json").read_text())
    assert written == list(compact)
    assert [r["category_id"] for r in written] == [r["category_id"] for r in results]
    assert np.allclose([r["bbox"] for r in written], [r["bbox"] for r in results], atol=5e-4)
    assert summarise(Matcher(labels, compact)) == score(labels, written)


def test_no_detections_are_an_empty_list(scene, tmp_path):
    packed(scene(0)[0], []).write(tmp_path / "results.json")
    assert json.loads((tmp_path / "results.json").read_text()) == []


@pytest.mark.parametrize("seed", range(3))
def test_scores_do_not_depend_on_how_the_work_is_cut(scene, monkeypatch, seed):
    inputs = scene(seed, images=8, most=40)
    whole = score(*inputs), Matcher(*inputs).confusion(0.3).tolist()
    monkeypatch.setattr(matching, "DETECTIONS_AT_ONCE", 1)
    monkeypatch.setattr(verdicts, "_PAIRS_AT_ONCE", 20)
    assert (score(*inputs), Matcher(*inputs).confusion(0.3).tolist()) == whole


def test_memory_is_a_few_bytes_a_detection(scene, monkeypatch):
    labels, _ = scene(0, images=50)
    random = np.random.default_rng(0)
    monkeypatch.setattr(matching, "DETECTIONS_AT_ONCE", 2000)
    tracemalloc.start()
    images = {}
    for image in labels["images"]:
        corner = random.uniform(0, 500, (3000, 2))
        scores = random.random(3000, np.float32)
        images[image["id"]] = pack(
            Objects.of(np.hstack([corner, corner + 9]), np.arange(3000) % 3, scores)
        )
    ids = [category["id"] for category in labels["categories"]]
    scores = summarise(Matcher(labels, PackedResults(images, ids), "aitod"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / scores["detections"] < 60
