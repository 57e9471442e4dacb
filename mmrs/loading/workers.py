"""Preparing batches in processes, since threads would keep the GIL from a GPU's host."""

import math
import os
import signal
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from mmrs.errors import UserError
from mmrs.loading.shared_block import SharedBlock

Fill = Callable[[Any, np.ndarray], Any]
_AHEAD = 2  # batches for each worker


def leave_quietly(_: int) -> None:
    """Slurm sends SIGTERM to a whole job, and torch would report each worker's death as a fault."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


class Workers:
    """Forked once, they call `fill(job, pixels)` on shared memory, and pipe back its result."""

    def __init__(self, fill: Fill, shape: Sequence[int], count: int) -> None:
        slots = _AHEAD * count + 1
        block: Any = SharedBlock(slots * math.prod(shape)).bytes
        self._slots, self._jobs = block.reshape(slots, *shape), list[tuple[int, Any]]()
        self._loader = DataLoader(
            _Filling(fill, self._slots),
            batch_size=None,
            sampler=self._jobs,
            num_workers=count,
            collate_fn=tuple,
            prefetch_factor=_AHEAD,
            persistent_workers=True,
            multiprocessing_context="fork",
            worker_init_fn=leave_quietly,
            generator=torch.Generator(),
        )
        # So that it outlives a cycle around this. Collected with its queues, it could not tell its
        # workers to end, and would wait five seconds for each.
        weakref.finalize(self, id, self._loader)

    def run(self, jobs: Sequence[Any]) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield each job's pixels, which last until the next is asked for, and its result."""
        self._jobs[:] = [(index % len(self._slots), job) for index, job in enumerate(jobs)]
        for slot, result in self._loader:
            if isinstance(result, UserError):
                raise result
            yield self._slots[slot], result


class _Filling(Dataset):
    def __init__(self, fill: Fill, slots: np.ndarray) -> None:
        self.fill, self.slots = fill, slots

    def __getitem__(self, numbered: tuple[int, Any]) -> tuple[int, Any]:
        slot, job = numbered
        try:
            return slot, self.fill(job, self.slots[slot])
        except UserError as error:  # which torch would bury in a traceback
            return slot, error
