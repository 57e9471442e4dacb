"""The scores of `mmrs.evaluation` as an mmengine metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object, broadcast_object_list, is_main_process
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.packed import PackedResults, pack
from mmrs.evaluation.protocols import choose_protocol
from mmrs.geometry import Objects

IMAGES_GATHERED_AT_ONCE = 256


@METRICS.register_module()
class DetectionMetric(BaseMetric):
    """Returns the headline figures, and keeps all `scores`.

    The first rank also keeps the `predictions` and their `matcher`, until the next round begins.
    """

    default_prefix = ""

    def __init__(self, protocol: str | None = None) -> None:
        """`protocol` replaces the dataset's own."""
        super().__init__()
        self.protocol = protocol and choose_protocol(protocol, 0).name
        self.scores: dict[str, Any] = {}
        self.notes: list[str] = []  # on the model, for whoever reads its scores
        self.predictions = PackedResults({}, ())
        self.matcher: Matcher | None = None

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.predictions, self.matcher = PackedResults({}, ()), None
        for sample in data_samples:
            found = sample["pred_instances"]
            columns = (found[name].numpy() for name in ("bboxes", "labels", "scores"))
            self.results.append((sample["img_id"], pack(Objects.of(*columns))))

    def evaluate(self, size: int) -> dict[str, float]:
        # Ranks have unequal shares, which upstream's gathering would cut to the shortest. Slices
        # keep what passes through the other ranks, and through the GPUs, small.
        results = []
        for start in range(0, max(all_gather_object(len(self.results))), IMAGES_GATHERED_AT_ONCE):
            shares = all_gather_object(self.results[start : start + IMAGES_GATHERED_AT_ONCE])
            if is_main_process():
                results += [result for share in shares for result in share]
        self.results.clear()
        scores = [self.compute_metrics(results) if is_main_process() else {}]
        broadcast_object_list(scores)
        self.scores = scores[0]
        return {key: value for key, value in headline(self.scores).items() if value is not None}

    def compute_metrics(self, results: list[Any]) -> dict[str, Any]:
        labels, by_image = self.dataset_meta["labels"], dict(results)
        in_order = {image["id"]: by_image[image["id"]] for image in labels["images"]}
        self.predictions = PackedResults(in_order, self.dataset_meta["category_ids"])
        self.matcher = Matcher(
            labels, self.predictions, self.protocol or self.dataset_meta["protocol"]
        )
        return self.summary(self.matcher)

    def summary(self, matcher: Matcher, counting: np.ndarray | None = None) -> dict[str, Any]:
        scores = summarise(matcher, counting)
        return scores | {"notes": [*scores["notes"], *self.notes]}


def headline(scores: dict[str, Any]) -> dict[str, float | None]:
    return {k: v for k, v in scores.items() if k.startswith("AP") or k in ("precision", "recall")}
