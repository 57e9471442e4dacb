"""Leaving mixed precision for the steps whose results it would change."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor


def full_precision(device: torch.device) -> AbstractContextManager:
    """Suspend autocast. Where it is already off, nothing is added to a traced graph."""
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def widen(values: Any) -> Any:
    """Convert half-precision tensors to fp32, inside lists and tuples too."""
    halves = torch.float16, torch.bfloat16
    return map_tensors(lambda x: x.float() if x.dtype in halves else x, values)


def map_tensors(change: Callable[[Tensor], Tensor], values: Any) -> Any:
    if isinstance(values, Tensor):
        return change(values)
    return type(values)(map_tensors(change, value) for value in values)
