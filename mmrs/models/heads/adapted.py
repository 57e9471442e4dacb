"""Upstream heads, changed only where they assume their own recipe's batch, length or precision."""

from collections.abc import Mapping
from typing import Any

from mmdet.models.dense_heads import TOODHead
from mmdet.registry import MODELS as MMDET_MODELS
from mmyolo.models import YOLOv6Head, YOLOXHead
from mmyolo.registry import MODELS
from torch import Tensor

from ..precision import full_precision, widen


@MODELS.register_module()
class SummedYOLOv6Head(YOLOv6Head):
    """YOLOv6's head, with a loss that grows with the batch as YOLOv5's, v7's and v8's do.

    mmyolo's is a mean over a GPU's 32 images, summed over GPUs. This equals it at that batch, and
    gives an image the same weight at any other.
    """

    def __init__(self, head_module: Mapping, train_cfg: Any = None, **kwargs: Any) -> None:
        if train_cfg:
            train_cfg = train_cfg.copy()
            train_cfg["initial_assigner"] = {
                **train_cfg["initial_assigner"],
                "num_classes": head_module["num_classes"],
            }
        super().__init__(head_module, train_cfg=train_cfg, **kwargs)

    def loss_by_feat(self, cls_scores: list[Tensor], *args: Any, **kwargs: Any) -> dict:
        losses = super().loss_by_feat(cls_scores, *args, **kwargs)
        return {name: loss * (len(cls_scores[0]) / 32) for name, loss in losses.items()}


@MODELS.register_module()
class ScheduledYOLOXHead(YOLOXHead):
    """YOLOX's head, which adds an L1 box loss for the part of the run that has no mosaic.

    Args:
        mosaic_until: The share of the run after which that is.
    """

    def __init__(self, *args: Any, mosaic_until: float = 0.95, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.mosaic_until = mosaic_until

    def set_epoch(self, epoch: int, max_epochs: int) -> None:
        self.use_bbox_aux = epoch / max_epochs >= self.mosaic_until


# In mmdet's registry, since the parts that it builds are named in mmdet's scope.
@MMDET_MODELS.register_module()
class FullPrecisionTOODHead(TOODHead):
    """TOOD's head, whose network resamples decoded boxes: half precision would move them."""

    def deform_sampling(self, feat: Tensor, offset: Tensor) -> Tensor:
        with full_precision(feat.device):
            return super().deform_sampling(widen(feat), widen(offset))
