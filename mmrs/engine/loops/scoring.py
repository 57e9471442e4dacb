"""The validation and test loops, which score what a `Detector` finds."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from mmdet.structures import DetDataSample
from mmengine.registry import LOOPS
from mmengine.runner import TestLoop, ValLoop
from mmengine.structures import InstanceData

from mmrs.datasets import LabelledData, Record, coco_labels
from mmrs.engine.loops.metric import DetectionMetric
from mmrs.engine.plan.data import ABOUT_PIXELS
from mmrs.errors import UserError
from mmrs.geometry import Objects
from mmrs.imagery import open_scene
from mmrs.inference import Detector
from mmrs.inference.backends import open_backend
from mmrs.inference.backends.pytorch import TorchBackend
from mmrs.inference.detector import PreparedImage
from mmrs.loading.cache import ImageCache
from mmrs.loading.prefetch import prefetched
from mmrs.loading.sources import resized_view
from mmrs.loading.training import Batch

if TYPE_CHECKING:
    from mmrs.engine.runner import Runner


class ScoredImages:
    """The images of one role, with what a metric needs to know of them."""

    def __init__(self, data: LabelledData, role: str) -> None:
        self.records = data.records(role)
        self.metainfo: dict[str, Any] = {
            "classes": data.classes,
            "category_ids": data.category_ids,
            "protocol": data.protocol,
            "labels": coco_labels(self.records, data.classes, data.category_ids),
        }

    def __len__(self) -> int:
        return len(self.records)


@dataclass
class ScoringLoader:
    """Yields this rank's `records`, with the `images` that the loop's detector has prepared."""

    dataset: ScoredImages
    cache: ImageCache | None
    img_scale: int
    batch_size: int
    num_workers: int = 0
    rank: int = 0
    world_size: int = 1
    detector: Any = None

    @property
    def _share(self) -> Sequence[Record]:
        return self.dataset.records[self.rank :: self.world_size]

    def __len__(self) -> int:
        return math.ceil(len(self._share) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        share = self._share
        batches = [share[i : i + self.batch_size] for i in range(0, len(share), self.batch_size)]
        prepared = prefetched(self._prepare, batches, self.num_workers)
        for records, images in zip(batches, prepared, strict=True):
            with ExitStack() as scenes:
                for image in images:
                    scenes.enter_context(image.scene)
                yield {"records": records, "images": images}

    def _prepare(self, record: Record) -> PreparedImage:
        cached = None
        if self.cache and self.cache.imagery == self.detector.card.imagery:
            cached = partial(self.cache.decoded, resized_view(record, self.img_scale))
        return self.detector.prepare(record.path, cached)


class _Scoring:
    """With `tta`, each image or tile is seen in all eight flips and quarter turns.

    `classes` and `rename` are those of `Detector`.
    """

    stage: str
    runner: "Runner"
    dataloader: Any
    evaluator: Any

    def __init__(
        self, *args: Any, tta: bool = False, classes: Any = None, rename: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.tta, self.naming = tta, {"classes": classes, "rename": rename}
        for metric in self.evaluator.others:
            _check_own_labels(metric, self.dataloader.dataset.metainfo["labels"])

    @property
    def metric(self) -> DetectionMetric:
        return self.evaluator.own

    def run(self) -> dict[str, float]:
        runner, card = self.runner, self.runner.card
        # In training these settings made the card. A test takes them as `predict` does.
        asked = {name: runner.cfg.data.get(name) for name in ABOUT_PIXELS}
        if self.stage == "val":
            asked = {"mode": asked["mode"], "image_gsd": card.imagery.gsd and asked["image_gsd"]}
        self.said: set[str] = set()
        stored, device = runner.plan.stored, str(runner.device)
        if stored.tested and not stored.tested.state_dict:
            backend = open_backend(stored.path, device=device)
            backend.card = card
            self.metric.notes.append(f"The exported model ran in {backend.precision}.")
        else:
            backend = TorchBackend(runner.detector, card, device)
        self.counter: Any = Detector(backend, tta=self.tta, **self.naming)
        self.dataloader.detector = Detector(
            backend,
            classes=card.classes,  # under the model's own labels, which the counter takes
            for_scoring=True,
            score_thr=card.test_cfg["score_thr"],
            batch_size=self.dataloader.batch_size,
            tta=self.tta,
            **{name: value for name, value in asked.items() if value != "auto"},
        )
        detector = self.dataloader.detector
        self.open_scene = partial(open_scene, bands=detector.bands, stretch=detector.stretch)
        try:
            return super().run()  # type: ignore[misc]
        finally:
            self.dataloader.detector = self.counter = None  # they hold a copy of the network

    def run_iter(self, idx: int, data_batch: Batch) -> None:
        self.runner.call_hook(f"before_{self.stage}_iter", batch_idx=idx, data_batch=data_batch)
        found = self.dataloader.detector.run(data_batch["images"])
        if self.stage == "test":
            for prediction in found:
                for note in (note for note in prediction.notes if note not in self.said):
                    self.runner.logger.info(f"{prediction.source}: {note}")
                self.said.update(prediction.notes)
        samples = []
        for record, each in zip(data_batch["records"], found, strict=True):
            scored = self.counter.class_map(each.objects)
            samples.append(_sample(record, scored, bool(self.evaluator.others)))
            if self.stage == "test":
                samples[-1].set_metainfo({"counted": self.counter.reported(each.objects)})
        self.evaluator.process(data_samples=samples, data_batch=data_batch)
        self.runner.call_hook(
            f"after_{self.stage}_iter", batch_idx=idx, data_batch=data_batch, outputs=samples
        )


def _check_own_labels(metric: Any, labels: dict[str, Any]) -> None:
    """A `CocoMetric` with an `ann_file` of other images would give figures that mean nothing."""
    if coco := getattr(metric, "_coco_api", None):
        theirs, ours = (
            {image["id"]: Path(image["file_name"]).name for image in each["images"]}
            for each in (coco.dataset, labels)
        )
        if theirs != ours:
            raise UserError(
                f"{type(metric).__name__}'s ann_file does not list the scored images under their "
                "ids. Leave it out, and the metric gets the labels of `data`."
            )


def _sample(record: Record, found: Objects, with_labels: bool) -> DetDataSample:
    """The form that mmdet's metrics and users' hooks take."""
    shape = (record.height, record.width)
    sample = DetDataSample(
        metainfo=dict(img_id=record.image_id, img_path=str(record.path), ori_shape=shape)
    )
    if with_labels:
        truth = record.objects
        columns = truth.boxes.envelopes.tolist(), truth.labels.tolist(), truth.ignored.tolist()
        rows = zip(*columns, strict=True)
        instances = [dict(bbox=box, bbox_label=n, ignore_flag=int(flag)) for box, n, flag in rows]
        sample.set_metainfo({"instances": instances})
    boxes, scores, labels = map(torch.from_numpy, (found.boxes.values, found.scores, found.labels))
    sample.pred_instances = InstanceData(bboxes=boxes, scores=scores, labels=labels)
    return sample


@LOOPS.register_module()
class DetectionValLoop(_Scoring, ValLoop):
    stage = "val"


@LOOPS.register_module()
class DetectionTestLoop(_Scoring, TestLoop):
    stage = "test"
