"""The detector that every shipped config builds."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models.detectors import SingleStageDetector
from mmdet.structures import DetDataSample
from mmengine import ConfigDict, DefaultScope, MessageHub
from mmengine.structures import InstanceData
from mmyolo.registry import MODELS
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from mmrs.devices import upload
from mmrs.errors import UserError
from mmrs.geometry import Boxes, Objects, scaling, translation
from mmrs.geometry.selection import select
from mmrs.settings.upstream_models import ONE_STAGE_ONLY

from . import assigners, backbones, layers, necks  # noqa: F401  (registers them)
from .heads import DenseHead, upstream
from .partial_labels import spare_unlabelled
from .plugins import naming_bad_plugins
from .precision import full_precision, widen
from .preprocessor import target_rows
from .stems import widen_stem


@MODELS.register_module()
class OneStageDetector(SingleStageDetector):
    """One interface over this package's heads, mmyolo's and mmdet's.

    The network may run under autocast. Assignment, loss and decoding always run in fp32.

    Args:
        size_divisor: What the input's height and width must be multiples of.
        input_channels: The bands that it reads. The first layer is rebuilt for any number but 3.
    """

    keeps_statistics = False  # those of BatchNorm, in training too

    def __init__(self, size_divisor: int = 32, input_channels: int = 3, **parts: Any) -> None:
        if parts["backbone"].get("type") == "TimmBackbone":
            parts = MODELS.build(parts["backbone"]).filled(parts)
        # Upstream's constructors write into the settings that they are given.
        with naming_bad_plugins():
            super().__init__(**ConfigDict(copy.deepcopy(parts)))
        self.size_divisor, self.input_channels = size_divisor, input_channels
        if input_channels != 3:
            widen_stem(self.backbone, input_channels)
            self.data_preprocessor.widen(input_channels)

    def train(self, mode: bool = True) -> "OneStageDetector":
        super().train(mode)
        for layer in self.modules() if self.keeps_statistics else ():
            if isinstance(layer, _BatchNorm):
                layer.eval()
        return self

    @property
    def num_classes(self) -> int:
        return self.bbox_head.num_classes

    @property
    def can_decode(self) -> bool:
        """Whether `decode` works, as it does for every head but mmdet's."""
        return isinstance(self.bbox_head, DenseHead) or upstream.is_yolo_head(self.bbox_head)

    def loss(self, batch_inputs: Tensor, batch_data_samples: Mapping | list) -> dict:
        """Losses of a batch whose labels are `{'bboxes_labels': (N, 6)}` or mmdet's samples.

        A row of `bboxes_labels` is image, class, and then x1, y1, x2, y2 or a rotated box's four
        corners. Rows are sorted by image. Beside it, `unlabelled` may be a (B, classes) mask of
        the classes that are not background in each image. In a CUDA graph the labels are
        `{'padded_labels': ...}` instead, which is the head's `pad_labels` on the device.
        """
        self._check_size(batch_inputs)
        return self.head_loss(self._forward(batch_inputs), batch_inputs, batch_data_samples)

    def head_loss(self, outputs: Any, batch_inputs: Tensor, samples: Mapping | list) -> dict:
        with full_precision(batch_inputs.device):
            if isinstance(samples, Mapping) and "padded_labels" in samples:
                return self.bbox_head.padded_loss(widen(outputs), samples["padded_labels"])
            outputs, targets = widen(outputs), widen(target_rows(samples))
            if isinstance(samples, Mapping) and "unlabelled" in samples:
                masks = samples["unlabelled"], batch_inputs.shape[2:]
                outputs = spare_unlabelled(self.bbox_head, outputs, targets.cpu(), *masks)
            if isinstance(self.bbox_head, DenseHead):
                return self.bbox_head.loss(outputs, targets)
            targets = upload(targets, batch_inputs.device)
            return upstream.loss(self.bbox_head, outputs, targets, batch_inputs.shape)

    def decode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Every prediction before NMS: xyxy boxes (B, N, 4) in pixels, scores (B, N, classes)."""
        if not self.can_decode:
            raise UserError(
                f"{type(self.bbox_head).__name__} cannot be exported: only the YOLO and PicoDet "
                "heads can. Predict with its .pth checkpoint."
            )
        outputs = self._forward(inputs)
        with full_precision(inputs.device):
            if isinstance(self.bbox_head, DenseHead):
                return self.bbox_head.decode(widen(outputs))
            return upstream.decode(self.bbox_head, widen(outputs))

    def detect(self, inputs: Tensor) -> list[InstanceData]:
        """Each image's `bboxes`, `scores` and `labels` under `test_cfg`, in input pixels."""
        return [sample.pred_instances for sample in self.predict(inputs)]

    def detect_as_mmdet(self, inputs: Tensor, test_cfg: Mapping) -> list[Objects]:
        """Detect with one of mmdet's heads, which threshold and suppress by rules of their own."""
        outputs = widen(self._forward(inputs))
        with full_precision(inputs.device):
            return upstream.detect(self.bbox_head, outputs, inputs.shape, test_cfg)

    @torch.no_grad()
    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list | None = None, rescale: bool = True
    ) -> list[DetDataSample]:
        """mmdet's form of `detect`, which undoes the resizing that a sample records."""
        self._check_size(batch_inputs)
        if self.can_decode:
            candidates = passing(*self.decode(batch_inputs), self.test_cfg["score_thr"])
            results = [select(boxes, scores, self.test_cfg) for boxes, scores in candidates]
        else:
            results = self.detect_as_mmdet(batch_inputs, self.test_cfg)
        samples = batch_data_samples or [DetDataSample() for _ in batch_inputs]
        for sample, found in zip(samples, results, strict=True):
            shape = batch_inputs.shape[2:]
            if rescale and "scale_factor" in sample:
                top, _, left, _ = sample.get("pad_param", (0, 0, 0, 0))
                placed = translation(left, top) @ scaling(*sample.scale_factor)
                found, shape = found.mapped(np.linalg.inv(placed)), sample.ori_shape
            sample.pred_instances = as_instances(found, shape, batch_inputs.device)
        return samples

    def set_epoch(self, epoch: int, max_epochs: int) -> None:
        """Say which epoch is starting, counted from 0.

        Behaviour is a function of the two numbers, so a resumed run equals an unbroken one.
        """
        # This is where YOLOv6's and TOOD's heads look for it.
        MessageHub.get_current_instance().update_info("epoch", epoch)
        for part in (self.data_preprocessor, self.bbox_head):
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch, max_epochs)

    def count_unmatched(self, sizes: ArrayLike | Tensor) -> int:
        """How many boxes of these (N, 2) widths and heights, in input pixels, get no positive.

        With an anchor-free head that depends on where a box falls, so the count is an estimate.
        """
        sizes = torch.as_tensor(sizes, dtype=torch.float32).reshape(-1, 2)
        if isinstance(self.bbox_head, DenseHead):
            return self.bbox_head.count_unmatched(sizes)
        return upstream.count_unmatched(self.bbox_head, sizes)

    def _check_size(self, inputs: Tensor) -> None:
        height, width = inputs.shape[2:]
        if height % self.size_divisor or width % self.size_divisor:
            raise UserError(
                f"This model's input size must be a multiple of {self.size_divisor}, "
                f"and {width} x {height} is not."
            )


def passing(boxes: Tensor, scores: Tensor, score_thr: float) -> Iterator[tuple[Boxes, np.ndarray]]:
    """Each image's decoded rows that have a score above the threshold, or one that is NaN.

    Few rows pass, and only those leave the device.
    """
    for own_boxes, own_scores in zip(boxes, scores, strict=True):
        passed = ~(own_scores.amax(1) <= score_thr)
        yield Boxes.of(own_boxes[passed].cpu().numpy()), own_scores[passed].cpu().numpy()


def as_instances(found: Objects, shape: Sequence[float], device: torch.device) -> InstanceData:
    """Return detections in mmdet's form, in an image of so many rows and columns."""
    bboxes = found.boxes.envelopes.clip(0, [shape[1], shape[0]] * 2).astype(np.float32)
    columns = {"bboxes": bboxes, "scores": found.scores, "labels": found.labels}
    if found.boxes.is_rotated:
        columns["corners"] = found.boxes.corners.astype(np.float32)
    return InstanceData(**{name: torch.as_tensor(v, device=device) for name, v in columns.items()})


def build_detector(model_cfg: Mapping) -> OneStageDetector:
    """Build a config's `model`. Nothing is read or downloaded until its `init_weights()`."""
    require_one_stage(model_cfg)
    with DefaultScope.overwrite_default_scope("mmyolo"):
        return MODELS.build(dict(model_cfg))


def require_one_stage(model_cfg: Mapping) -> None:
    if (kind := class_of(model_cfg)) and not issubclass(kind, OneStageDetector):
        raise UserError(f"{kind.__name__} is not supported. {ONE_STAGE_ONLY}")


def class_of(part: Mapping) -> Any:
    """What a part's type names in mmyolo or else in mmdet, or None."""
    if not isinstance(kind := part.get("type"), str):
        return kind
    with DefaultScope.overwrite_default_scope("mmyolo"):
        return MODELS.get(kind) or MODELS.get(f"mmdet.{kind}")
