"""The scores of `mmrs.evaluation` as an mmengine metric."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmdet.registry import METRICS as MMDET_METRICS
from mmengine.dist import all_gather_object, broadcast_object_list, is_main_process
from mmengine.evaluator import BaseMetric, Evaluator
from mmengine.registry import METRICS

from mmrs.evaluation.matching import Matcher
from mmrs.evaluation.metric import summarise
from mmrs.evaluation.packed import PackedResults, pack
from mmrs.evaluation.protocols import choose_protocol
from mmrs.geometry import Objects

IMAGES_GATHERED_AT_ONCE = 256
MMDET_NAMES = {"AP": "bbox_mAP", "AP50": "bbox_mAP_50", "AP75": "bbox_mAP_75"}


@METRICS.register_module()
class DetectionMetric(BaseMetric):
    """Returns the headline figures, and keeps all `scores`.

    The first rank also keeps the `predictions` and their `matcher`, until the next round begins.
    In a test, `counted` matches the detections that `mmrs predict` would report.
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
        self.counted: Matcher | None = None

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        self.predictions, self.matcher = PackedResults({}, ()), None
        for sample in data_samples:
            found = sample["pred_instances"]
            columns = (found[name].numpy() for name in ("bboxes", "labels", "scores"))
            counted = pack(sample["counted"]) if "counted" in sample else None
            self.results.append((sample["img_id"], (pack(Objects.of(*columns)), counted)))

    def evaluate(self, size: int) -> dict[str, float]:
        self.scores = _over_all_ranks(self.results, self.compute_metrics)
        return {key: value for key, value in headline(self.scores).items() if value is not None}

    def compute_metrics(self, results: list[Any]) -> dict[str, Any]:
        labels, by_image = self.dataset_meta["labels"], dict(results)
        protocol = self.protocol or self.dataset_meta["protocol"]
        self.predictions, counted = (
            PackedResults(
                {image["id"]: by_image[image["id"]][part] for image in labels["images"]},
                self.dataset_meta["category_ids"],
            )
            for part in range(2)
        )
        self.matcher = Matcher(labels, self.predictions, protocol)
        if all(each is not None for each in counted.images.values()):
            self.counted = Matcher(labels, counted, protocol)
        scores = summarise(self.matcher)
        return scores | {"notes": [*scores["notes"], *self.notes]}


class DetectionEvaluator(Evaluator):
    """Our metric, which a run's files need, and any others of a config's, such as `CocoMetric`."""

    def __init__(self, metrics: Sequence[Any], notes: list[str]) -> None:
        super().__init__(list(map(_in_scope, metrics)))
        if not any(isinstance(metric, DetectionMetric) for metric in self.metrics):
            self.metrics.append(DetectionMetric())
        self.own = next(m for m in self.metrics if isinstance(m, DetectionMetric))
        self.own.notes = notes
        self.others = [metric for metric in self.metrics if metric is not self.own]

    def evaluate(self, size: int) -> dict[str, float]:
        figures = self.own.evaluate(size)
        for metric in self.others:
            values = _over_all_ranks(metric.results, metric.compute_metrics)
            prefix = metric.prefix or type(metric).__name__
            named = {f"{prefix}/{k}": float(v) for k, v in values.items() if math.isfinite(v)}
            self.own.scores |= named
            figures |= named
        return with_mmdet_names(figures, self.dataset_meta["protocol"])


def _in_scope(metric: Any) -> Any:
    """mmdet's configs name its metrics without a scope."""
    kind = metric.get("type") if isinstance(metric, Mapping) else None
    if isinstance(kind, str) and METRICS.get(kind) is None and kind in MMDET_METRICS:
        return {**metric, "type": f"mmdet.{kind}"}
    return metric


def _over_all_ranks(own: list[Any], compute: Callable[[list[Any]], Any]) -> Any:
    # Ranks have unequal shares, which upstream's gathering would cut to the shortest. Slices keep
    # what passes through the other ranks, and through the GPUs, small.
    results = []
    for start in range(0, max(all_gather_object(len(own))), IMAGES_GATHERED_AT_ONCE):
        shares = all_gather_object(own[start : start + IMAGES_GATHERED_AT_ONCE])
        if is_main_process():
            results += [result for share in shares for result in share]
    own.clear()
    scores = [compute(results) if is_main_process() else {}]
    broadcast_object_list(scores)
    return scores[0]


def headline(scores: dict[str, Any]) -> dict[str, float | None]:
    """Return our main figures, and other metrics', whose names have a prefix."""
    names = [k for k in scores if k.startswith("AP") or k in ("precision", "recall") or "/" in k]
    return {name: scores[name] for name in names}


def with_mmdet_names(figures: Mapping[str, Any], protocol: str) -> dict[str, Any]:
    """Put mmdet's names first, which is how its analyze_logs tells a line of scores."""
    prefix = "coco" if protocol == "auto" else protocol
    aliases = {f"{prefix}/{name}": figures[k] for k, name in MMDET_NAMES.items() if k in figures}
    return {**aliases, **figures}
