"""The exponential moving average of a model's weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class ModelEma:
    """mmyolo's average of parameters and buffers, in one fused operation a step.

    The model's share starts at 1 and falls to `momentum` over about `ramp_steps` optimiser steps.
    With a `window` in their place, the averaged weights are always about that share of the steps
    so far behind, so one setting suits a run of any length.
    """

    def __init__(
        self,
        model: nn.Module,
        momentum: float = 1e-4,
        ramp_steps: float = 2000,
        window: float | None = None,
    ) -> None:
        self.momentum, self.ramp_steps, self.window = momentum, ramp_steps, window
        self.steps = 0
        # Tensors are looked up afresh at each use, since moving or loading a model replaces them.
        self._places = {
            name: (model.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2])
            for name, tensor in model.state_dict().items()
            if tensor.is_floating_point()
        }
        self._averages = [tensor.detach().clone() for tensor in self._current()]

    def _current(self) -> list[Tensor]:
        return [getattr(module, name) for module, name in self._places.values()]

    @torch.no_grad()
    def update(self) -> None:
        torch._foreach_lerp_(self._averages, self._current(), self._share())
        self.steps += 1

    def _share(self) -> float:
        if self.window is not None:
            return 1 / (1 + self.window * self.steps)
        fading = math.exp(-(1 + self.steps) / self.ramp_steps) if self.ramp_steps else 0
        return self.momentum + (1 - self.momentum) * fading if self.steps else 1.0

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights for a while."""
        own = [tensor.detach().clone() for tensor in self._current()]
        self._overwrite(self._current(), self._averages)
        try:
            yield
        finally:
            self._overwrite(self._current(), own)

    def restore(self, weights: dict[str, Any], steps: int) -> None:
        self._overwrite(self._averages, [weights[name] for name in self._places])
        self.steps = steps

    @staticmethod
    @torch.no_grad()
    def _overwrite(targets: list[Tensor], sources: list[Tensor]) -> None:
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)
