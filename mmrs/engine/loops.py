"""The training, validation and test loops."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.dist import broadcast
from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop, TestLoop, ValLoop
from mmengine.structures import InstanceData
from torch import Tensor

from mmrs.datasets import Record
from mmrs.devices import exact_convolutions, naming_memory_settings
from mmrs.engine.averaging import WeightAverage
from mmrs.engine.logs import diverged
from mmrs.engine.metric import DetectionMetric, headline
from mmrs.inference import detect_tiled
from mmrs.inference.symmetries import detect_in_symmetries
from mmrs.loading.training import Batch, stack_images

VALIDATIONS_PER_RUN = 30

Found = tuple[np.ndarray, np.ndarray, np.ndarray]


@LOOPS.register_module()
class DetectionTrainLoop(EpochBasedTrainLoop):
    """After each epoch, scores the averaged weights and calls the hooks' `after_epoch_scored`."""

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_epochs: int,
        val_interval: int | str = "auto",
        ema: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if val_interval == "auto":
            val_interval = max(max_epochs // VALIDATIONS_PER_RUN, 1)
        super().__init__(runner, dataloader, max_epochs, val_interval=val_interval, **kwargs)
        self.ema = ema
        self.average: WeightAverage | None = None

    def start_at(self, epoch: int) -> None:
        """Call once the model has its starting weights."""
        self._epoch, self._iter = epoch, epoch * len(self.dataloader)
        self.average = WeightAverage(self.runner.detector, **self.ema) if self.ema else None

    def run(self) -> torch.nn.Module:
        runner = self.runner
        runner.call_hook("before_train")
        while self._epoch < self._max_epochs and not self.stop_training:
            self.dataloader.epoch = self._epoch
            runner.detector.set_epoch(self._epoch, self._max_epochs)
            # For dropout and the like in users' modules: a resumed epoch draws the same numbers.
            torch.manual_seed(
                int(np.random.default_rng([runner.seed, self._epoch, runner.rank]).integers(2**63))
            )
            started = time.perf_counter()
            self.run_epoch()
            row = {
                "epoch": self._epoch,
                **runner.epoch_losses,
                "seconds": time.perf_counter() - started,
            }
            weights = self._weights()
            with self._scoring_weights():
                averaged = self._weights()
                scores = self._validate() if self._validation_is_due() else {}
            runner.history.append(row | headline(scores))
            runner.call_hook(
                "after_epoch_scored", weights=weights, averaged=averaged, scores=scores
            )
        runner.call_hook("after_train")
        return runner.model

    def run_iter(self, idx: int, data_batch: Batch) -> None:
        wrapper = self.runner.optim_wrapper
        wrapper.start_batch(idx, len(self.dataloader))
        super().run_iter(idx, data_batch)
        if self.average and wrapper.step_is_due:
            self.average.update()

    def _weights(self) -> dict[str, Tensor]:
        weights = {n: t.to("cpu", copy=True) for n, t in self.runner.detector.state_dict().items()}
        if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
            raise diverged(self.runner, f"{broken[0]} is no longer finite")
        return weights

    @contextmanager
    def _scoring_weights(self) -> Iterator[None]:
        with self.average.applied() if self.average else nullcontext():
            # Each rank has its own BatchNorm statistics, and the checkpoint holds the first's.
            for buffer in self.runner.detector.buffers():
                broadcast(buffer)
            yield

    def _validation_is_due(self) -> bool:
        self._decide_current_val_interval()
        is_due = self._epoch >= self.val_begin and self._epoch % self.val_interval == 0
        return self.runner.val_loop is not None and (is_due or self._epoch == self._max_epochs)

    def _validate(self) -> dict[str, Any]:
        with naming_memory_settings("val_dataloader.batch_size"):
            self.runner.val_loop.run()
        return self.runner.val_loop.metric.scores


class _Scoring:
    """What validation and testing share: fp32 detections, in each image's original pixels."""

    stage: str
    runner: Any
    dataloader: Any
    evaluator: Any

    @property
    def metric(self) -> DetectionMetric:
        return next(m for m in self.evaluator.metrics if isinstance(m, DetectionMetric))

    def run_iter(self, idx: int, data_batch: Batch) -> None:
        self.runner.call_hook(f"before_{self.stage}_iter", batch_idx=idx, data_batch=data_batch)
        records = data_batch["records"]
        if "inputs" in data_batch:
            placed = zip(self._detect(data_batch["inputs"]), data_batch["placements"], strict=True)
            found = [(placement.restore(boxes), *rest) for (boxes, *rest), placement in placed]
        else:
            found = [self._detect_in_tiles(record) for record in records]
        samples = [
            _sample(record, *columns) for record, columns in zip(records, found, strict=True)
        ]
        self.evaluator.process(data_samples=samples, data_batch=data_batch)
        self.runner.call_hook(
            f"after_{self.stage}_iter", batch_idx=idx, data_batch=data_batch, outputs=samples
        )

    def _detect(self, pixels: Tensor) -> list[Found]:
        model = self.runner.detector
        with exact_convolutions():
            results = model.detect(model.data_preprocessor({"inputs": pixels})["inputs"])
        return [(r.bboxes, r.scores, r.labels) for r in (result.numpy() for result in results)]

    def _detect_in_tiles(self, record: Record) -> Found:
        found = detect_tiled(
            record.path,
            lambda tiles: self._detect(stack_images(list(tiles))),
            self.dataloader.img_scale,
            batch_size=self.dataloader.batch_size,
        )
        return found.boxes, found.scores, found.labels


def _sample(record: Record, *columns: np.ndarray) -> DetDataSample:
    boxes, scores, labels = map(torch.from_numpy, columns)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)  # a box in the padding has none
    shape = (record.height, record.width)
    sample = DetDataSample(
        metainfo=dict(img_id=record.image_id, img_path=str(record.path), ori_shape=shape)
    )
    sample.pred_instances = InstanceData(bboxes=boxes, scores=scores, labels=labels)[has_area]
    return sample


@LOOPS.register_module()
class DetectionValLoop(_Scoring, ValLoop):
    stage = "val"


@LOOPS.register_module()
class DetectionTestLoop(_Scoring, TestLoop):
    """With `tta`, each image or tile is seen in all eight flips and quarter turns."""

    stage = "test"

    def __init__(self, *args: Any, tta: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.tta = tta

    def _detect(self, pixels: Tensor) -> list[Found]:
        detect = super()._detect
        if not self.tta:
            return detect(pixels)
        fused = detect_in_symmetries(
            lambda images: detect(stack_images(list(images))), pixels.permute(0, 2, 3, 1).numpy()
        )
        cap = self.runner.detector.test_cfg["max_per_img"]
        return [(found.boxes[:cap], found.scores[:cap], found.labels[:cap]) for found in fused]
