"""Trying a pass without keeping its effects, and comparing a replay with eager passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

Pass = Callable[[], dict[str, Tensor]]  # adds to the gradients, and returns the losses

# One measurement of the noise between two passes is rough, so a few times as much is allowed.
_NOISE_FACTOR = 4
# The padded loss sums in another order. In half precision, one gradient that then rounds the other
# way changes the rounding of all that follow from it, by some 2.5 times the type's epsilon in all.
_EPSILONS = 4
_LOSS_SHARE = 1e-4


class Effects(NamedTuple):
    """What one pass gave and what it added to the model's state, each as one vector."""

    losses: Tensor
    gradients: Tensor
    statistics: Tensor  # BatchNorm's, and any other buffer of floats


@contextmanager
def undone(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Afterwards, the gradients, the buffers and the random generators are as they were."""
    gradients = {weight: weight.grad for weight in model.parameters()}
    tensors = [*model.buffers(), *(each for each in gradients.values() if each is not None)]
    saved = [tensor.clone() for tensor in tensors]
    try:
        with torch.random.fork_rng([device], device_type=device.type):
            yield
    finally:
        for tensor, value in zip(tensors, saved, strict=True):
            tensor.copy_(value)
        for weight, gradient in gradients.items():
            weight.grad = gradient


def effects_of(run: Pass, model: nn.Module, device: torch.device) -> Effects:
    """Run a pass, and undo it. Each weight that gets a gradient must already have one."""
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
    with undone(model, device):
        gradients_before, statistics_before = _joined(gradients), _joined(statistics)
        losses = _joined(list(run().values()))
        return Effects(
            losses, _joined(gradients) - gradients_before, _joined(statistics) - statistics_before
        )


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten().float() for tensor in tensors])


def difference(
    replayed: Effects, eager: Effects, again: Effects, dtype: torch.dtype | None
) -> str | None:
    """How a replay differs from an eager pass, if by more than a second eager pass and rounding.

    What is not finite in the eager pass, as when float16 overflows, is not compared.

    Args:
        dtype: Of mixed precision. With None, cuDNN may use TF32, which has float16's digits.
    """
    rounding = _EPSILONS * torch.finfo(dtype or torch.float16).eps
    shares = _LOSS_SHARE, rounding, rounding
    for name, ours, wanted, other, share in zip(
        Effects._fields, replayed, eager, again, shares, strict=True
    ):
        size, noise, gap = (
            float(x.double().norm()) for x in (wanted, other - wanted, ours - wanted)
        )
        if bool(wanted.isfinite().all()) and not gap <= _NOISE_FACTOR * noise + share * size:
            return f"its {name} differ from an eager pass's by {gap / max(size, 1e-30):.2%}"
    return None
