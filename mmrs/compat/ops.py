"""The compiled operators that mmcv-lite lacks, from torchvision."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from mmrs.compat.mmcv_builds import EXTENSION, has_own_extension

if TYPE_CHECKING:
    from torch import Tensor

_FAR_OUTSIDE = 2.0**15


class _Extension(ModuleType):
    """Stands in for mmcv's compiled module, which `mmcv.ops` needs in order to be imported."""

    @staticmethod
    def nms(boxes: "Tensor", scores: "Tensor", iou_threshold: float, offset: int) -> "Tensor":
        from torchvision.ops import nms

        boxes = boxes.float()
        if offset:
            boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
        return nms(boxes, scores.float(), iou_threshold)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args: Any, **kwargs: Any) -> NoReturn:
            raise NotImplementedError(
                f"The operator {name!r} needs a compiled mmcv. With mmcv-lite, mmrs supplies only "
                "nms, deform_conv2d and sigmoid_focal_loss."
            )

        return missing


def deform_conv2d(
    input: "Tensor",
    offset: "Tensor",
    weight: "Tensor",
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> "Tensor":
    """mmcv's signature. torchvision reads both group counts from the shapes."""
    from torchvision.ops import deform_conv2d as convolve

    input = input.type_as(offset)
    # torchvision reads out of bounds at an offset that is not a number, as in a diverged run.
    offset = offset.nan_to_num(_FAR_OUTSIDE).clamp(-_FAR_OUTSIDE, _FAR_OUTSIDE)
    return convolve(input, offset, weight.type_as(input), None, stride, padding, dilation)


def sigmoid_focal_loss(
    input: "Tensor",
    target: "Tensor",
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: "Tensor | None" = None,
    reduction: str = "mean",
) -> "Tensor":
    """mmcv's signature: (N, C) logits, and (N,) class indices in which C is the background."""
    from torch.nn.functional import one_hot
    from torchvision.ops import sigmoid_focal_loss as focal_loss

    count, classes = input.shape
    positives = one_hot(target, classes + 1)[:, :classes].to(input.dtype)
    loss = focal_loss(input, positives, alpha, gamma)
    if weight is not None:
        loss = loss * weight[target, None]
    if reduction == "none":
        return loss
    return loss.sum() / (count if reduction == "mean" else 1)


def supply_extension(_: ModuleType) -> None:
    if not has_own_extension():
        extension = _Extension(EXTENSION)
        extension.__spec__ = ModuleSpec(EXTENSION, loader=None)
        sys.modules[EXTENSION] = extension


def replace_differentiable_ops(ops: Any) -> None:
    if isinstance(sys.modules.get(EXTENSION), _Extension):
        ops.deform_conv2d = ops.deform_conv.deform_conv2d = deform_conv2d
        ops.sigmoid_focal_loss = ops.focal_loss.sigmoid_focal_loss = sigmoid_focal_loss
