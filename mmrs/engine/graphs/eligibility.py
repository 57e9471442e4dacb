"""Which runs may be replayed. A graph repeats kernels, and none of the Python that chose them."""

from collections.abc import Sequence
from typing import Any

from mmengine import Config
from mmengine.model import BaseModel
from torch import nn
from torch.nn.modules import module as torch_modules

from mmrs.models.detector import OneStageDetector
from mmrs.models.heads import AnchorFreeHead, BatchedYOLOv5Head
from mmrs.models.preprocessor import MultiScalePreprocessor
from mmrs.settings.user_code import is_library

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PLAIN_TYPES = frozenset({bool, int, float, str, tuple})
_ASK = "If it does the same work on every batch, set speed.graph=True"


def why_not_graphed(
    detector: OneStageDetector, cfg: Config, ranks: int, is_partly_labelled: bool
) -> str | None:
    """The reason why a run on a GPU must be eager, if there is one."""
    if not isinstance(detector.bbox_head, BatchedYOLOv5Head | AnchorFreeHead):
        return f"the loss of {type(detector.bbox_head).__name__} has no fixed shape"
    if ranks > 1:
        return "there are several ranks"
    if isinstance(detector.data_preprocessor, MultiScalePreprocessor):
        return "this model trains at many sizes"
    if is_partly_labelled:
        return "the datasets label different classes"
    if cfg.speed.compile in ("reduce-overhead", "max-autotune"):
        return "torch.compile records graphs of its own in this mode"
    if type(detector).train_step is not BaseModel.train_step:
        return f"{type(detector).__name__} has a train_step of its own"
    if cfg.speed.get("graph") is True:
        return None
    for part in (*parts_of(detector), detector.data_preprocessor):
        if not is_library(type(part).__module__) or "forward" in vars(part):
            return f"{type(part).__name__} runs code of your own. {_ASK}"
        if has_hooks(part):
            return f"{type(part).__name__} has a hook. {_ASK}"
    return None


def parts_of(detector: OneStageDetector) -> list[Any]:
    """All objects whose code a graph would stand in for. The preprocessor runs before it."""
    head, outside = detector.bbox_head, set(detector.data_preprocessor.modules())
    helpers = [getattr(head, name) for name in ("assigner", "coder") if hasattr(head, name)]
    return [module for module in detector.modules() if module not in outside] + helpers


def has_hooks(part: Any) -> bool:
    if not isinstance(part, nn.Module):
        return False
    on_all_modules = (getattr(torch_modules, f"_global{name}") for name in _HOOKS)
    on_this_one = (getattr(part, name) for name in _HOOKS)
    on_weights = (weight._backward_hooks for weight in part.parameters(recurse=False))
    return any(on_all_modules) or any(on_this_one) or any(on_weights)


def recorded_state(parts: Sequence[Any]) -> list[Any]:
    """What a graph takes for granted, to compare with later.

    A runner's hook may freeze a layer, change a loss's weight or replace a tensor. A replay would
    notice none of that. This is read at every batch, so it avoids `Module`'s slow iterators.
    """
    state: list[Any] = []
    for part in parts:
        fields = vars(part)
        state += [value for value in fields.values() if type(value) in _PLAIN_TYPES]
        if isinstance(part, nn.Module):
            state += [len(fields[name]) for name in _HOOKS]
            state += fields["_modules"].values()
            for tensor in (*fields["_parameters"].values(), *fields["_buffers"].values()):
                if tensor is not None:
                    state += tensor.data_ptr(), tensor.requires_grad
    return state
