"""The scores of `mmrs.evaluation` as an mmengine metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object, broadcast_object_list, is_main_process
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from mmrs.evaluation import score


@METRICS.register_module()
class DetectionMetric(BaseMetric):
    """Returns the headline figures, and keeps all `scores` and the COCO `predictions`."""

    default_prefix = ""

    def __init__(self) -> None:
        super().__init__()
        self.scores: dict[str, Any] = {}
        self.predictions: list[dict[str, Any]] = []

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = sample["pred_instances"]
            columns = (found[name].numpy() for name in ("bboxes", "scores", "labels"))
            self.results.append((sample["img_id"], *columns))

    def evaluate(self, size: int) -> dict[str, float]:
        # Ranks have unequal shares, which upstream's gathering would cut to the shortest.
        results = [result for share in all_gather_object(self.results) for result in share]
        self.results.clear()
        scores = [self.compute_metrics(results) if is_main_process() else {}]
        broadcast_object_list(scores)
        self.scores = scores[0]
        return {key: value for key, value in headline(self.scores).items() if value is not None}

    def compute_metrics(self, results: list[Any]) -> dict[str, Any]:
        labels, category_ids = self.dataset_meta["labels"], self.dataset_meta["category_ids"]
        by_image = {image_id: columns for image_id, *columns in results}
        self.predictions = []
        for image in labels["images"]:
            boxes, scores, classes = by_image[image["id"]]
            xywh = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1).round(3)
            self.predictions += [
                {"image_id": image["id"], "category_id": category_ids[c], "bbox": box, "score": s}
                for box, s, c in zip(xywh.tolist(), scores.tolist(), classes.tolist(), strict=True)
            ]
        return score(labels, self.predictions, self.dataset_meta["protocol"])


def headline(scores: dict[str, Any]) -> dict[str, float | None]:
    return {k: v for k, v in scores.items() if k.startswith("AP") or k in ("precision", "recall")}
