"""`speed.compile`: torch.compile for the backbone and neck, or for small regions of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from mmrs.engine.graphs.eligibility import has_hooks
from mmrs.models.detector import OneStageDetector
from mmrs.models.layers.mhldet import SimAM
from mmrs.models.preprocessor import MultiScalePreprocessor

REGIONS = "regions"
# A region is compiled once for each shape. Past dynamo's usual limit of 8, it would run unfused.
_MOST_SHAPES = 128


@contextmanager
def compiled(
    detector: OneStageDetector, mode: bool | str, device: torch.device, log: Callable[[str], None]
) -> Iterator[None]:
    """Compile for training only. Scoring has other shapes, each of which would be compiled too."""
    if not mode or not _can_compile(detector, device, log):
        yield
        return
    calls = _fused_regions(detector) if mode == REGIONS else _whole_parts(detector, mode)
    # This is where `Module.compile` puts its function. Copies of a module leave it behind.
    for module, call in calls.items():
        module._compiled_call_impl = partial(_while_training, module, call)
    try:
        with torch._dynamo.config.patch(cache_size_limit=_MOST_SHAPES):
            yield
    finally:
        for module in calls:
            module._compiled_call_impl = None


def _can_compile(
    detector: OneStageDetector, device: torch.device, log: Callable[[str], None]
) -> bool:
    if isinstance(detector.data_preprocessor, MultiScalePreprocessor):
        log("This model trains at many sizes, so torch.compile is off")
        return False
    try:
        torch.compile(lambda x: x.relu() + 1)(torch.ones(8, device=device))
    except Exception as error:  # A missing compiler or Triton surfaces as many types.
        log(f"torch.compile does not work here, so it is off: {str(error).splitlines()[0]}")
        return False
    return True


def _while_training(module: nn.Module, call: Callable, *args: object, **kwargs: object) -> object:
    return (call if module.training and not kwargs else module._call_impl)(*args, **kwargs)


def _whole_parts(detector: OneStageDetector, mode: bool | str) -> dict[nn.Module, Callable]:
    mode = "default" if mode is True else str(mode)
    parts = [part for part in (detector.backbone, detector.neck) if isinstance(part, nn.Module)]
    return {part: torch.compile(part._call_impl, mode=mode, dynamic=False) for part in parts}


def _fused_regions(detector: OneStageDetector) -> dict[nn.Module, Callable]:
    """Fuse each BatchNorm with its activation, and each SimAM's operators with one another.

    These move half of MHLDet's memory traffic. All layers of one shape share a compiled function.
    """
    normalise, attend = (
        torch.compile(function, dynamic=False) for function in (_norm_and_activation, SimAM.forward)
    )

    def block(module: ConvModule, x: Tensor) -> Tensor:
        if any(map(has_hooks, (module, module.norm, module.activate))):
            return module._call_impl(x)
        return normalise(module.norm, module.activate, module.conv(x))

    def attention(module: SimAM, x: Tensor) -> Tensor:
        return module._call_impl(x) if has_hooks(module) else attend(module, x)

    calls: dict[nn.Module, Callable] = {}
    for module in detector.modules():
        if type(module) is SimAM:
            calls[module] = partial(attention, module)
        elif _is_plain_block(module):
            calls[module] = partial(block, module)
    return calls


def _norm_and_activation(norm: nn.Module, activation: nn.Module, x: Tensor) -> Tensor:
    return activation(norm(x))


def _is_plain_block(module: Any) -> bool:
    """Whether it is a convolution, a BatchNorm and an activation, and nothing else."""
    return (
        type(module).forward is ConvModule.forward
        and tuple(module.order) == ("conv", "norm", "act")
        and type(module.norm) is nn.BatchNorm2d
        and module.with_activation
        and not module.with_explicit_padding
    )
