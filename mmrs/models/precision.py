"""Leaving mixed precision for the steps whose results it would change."""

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
    if isinstance(values, Tensor):
        return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values
    return type(values)(widen(value) for value in values)
