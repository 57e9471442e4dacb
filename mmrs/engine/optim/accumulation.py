"""After which batches the optimiser steps."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

# A run with fewer optimiser steps is short: its averages have no time to settle.
LONG_RUN_STEPS = 4000


@dataclass(frozen=True)
class Accumulation:
    """Which batches of a run end an optimiser step. It keeps no state, so resuming is exact.

    With a `ramp`, the batches in a step rise from one to `target` during warm-up, and are counted
    across epochs as that code base counts them. As there, an epoch's leftover gradient is dropped.
    With none, each epoch is divided by itself, and its last batch always steps.
    """

    batches: int  # in an epoch
    epochs: int
    target: float = 1  # batches in a step, before rounding
    ramp: str | None = None
    warmup: float = 0  # batches

    @property
    def batches_per_step(self) -> int:
        return max(round(self.target), 1)

    @cached_property
    def is_due(self) -> np.ndarray:
        """(epochs, batches), true where the optimiser steps."""
        shape = self.epochs, self.batches
        if self.ramp is None:
            due = np.arange(1, self.batches + 1) % self.batches_per_step == 0
            due[-1] = True
            return np.broadcast_to(due, shape)
        index = np.arange(self.epochs * self.batches)
        wanted = np.interp(index, [0, self.warmup], [1, self.target]).round().clip(min=1)
        if self.ramp == "yolov7":
            return (index % wanted == 0).reshape(shape)
        due, last = np.zeros(len(index), bool), -1
        for batch, count in enumerate(wanted.tolist()):
            if batch - last >= count:
                due[batch], last = True, batch
        return due.reshape(shape)

    @property
    def steps(self) -> int:
        return int(self.is_due.sum())

    @property
    def is_long(self) -> bool:
        return self.steps >= LONG_RUN_STEPS

    def with_at_least(self, steps: int) -> "Accumulation":
        """This one, or else the one with the most batches in a step that has so many steps."""
        chosen = self
        while chosen.batches_per_step > 1 and chosen.steps < steps:
            chosen = replace(chosen, target=chosen.batches_per_step - 1)
        return chosen
