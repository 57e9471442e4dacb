import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrs.datasets import coco_labels, read_dataset


def reference_scores(labels, results):
    truth = COCO()
    truth.dataset = {"info": {}, **labels}
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes([dict(result) for result in results]), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def results_for(data, noise):
    random = np.random.default_rng(0)
    return [
        {
            "image_id": record.image_id,
            "category_id": data.category_ids[label],
            "bbox": ([*box[:2], *(box[2:] - box[:2])] + noise * random.random(4)).tolist(),
            "score": random.random(),
        }
        for record in data.records("test")
        for box, label in zip(record.objects.boxes.values, record.objects.labels, strict=True)
    ]


def test_results_score_alike_against_the_source_and_the_export(sample, tmp_path):
    def edit(content, split):
        for entry in content["images"]:
            entry["id"] = 900 - entry["id"]
        for entry in content["categories"]:
            entry["id"] = 40 - 7 * entry["id"]
        for entry in content["annotations"]:
            entry.update(
                image_id=900 - entry["image_id"], category_id=40 - 7 * entry["category_id"]
            )
        content["annotations"][0]["iscrowd"] = 1
        content["annotations"][1]["area"] = 5000

    sample.splits = {"train": ["a"], "val": ["b"], "test": list("cdef")}
    data = read_dataset(sample.coco(tmp_path, edit))
    results = results_for(data, noise=2)
    source = json.loads((tmp_path / "annotations/test.json").read_text())
    exported = coco_labels(data.records("test"), data.classes, data.category_ids)
    expected = reference_scores(source, results)
    assert 0 < expected[0] < 1
    np.testing.assert_allclose(reference_scores(exported, results), expected, atol=1e-12)


def test_an_annotation_with_id_zero_is_not_a_miss(sample, tmp_path):
    data = read_dataset(sample.coco(tmp_path, lambda c, _: c["annotations"][0].update(id=0)))
    labels = coco_labels(data.records("test"), data.classes, data.category_ids)
    assert reference_scores(labels, results_for(data, noise=0))[0] == pytest.approx(1)


def test_splits_that_both_count_from_one_can_be_scored_together(sample, tmp_path):
    data = read_dataset(sample.coco(tmp_path), roles={"test": ["val", "test"]})
    labels = coco_labels(data.records("test"), data.classes)
    assert len({image["id"] for image in labels["images"]}) == 3
