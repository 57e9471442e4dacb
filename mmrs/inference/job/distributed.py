"""Sharing work among the processes that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

_LONGEST_WAIT = timedelta(days=7)  # one rank may hold a far larger scene than the others


def rank_and_size() -> tuple[int, int]:
    if "RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def joined() -> Iterator[None]:
    """Connect the ranks, if there are several and the caller has not."""
    if rank_and_size()[1] == 1:
        yield
        return
    import torch.distributed as dist

    if dist.is_initialized():
        yield
        return
    dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
    try:
        yield
    finally:
        dist.destroy_process_group()


def from_first(value: Any) -> Any:
    """Rank 0's value, on every rank."""
    if rank_and_size()[1] == 1:
        return value
    import torch.distributed as dist

    values = [value]
    dist.broadcast_object_list(values)
    return values[0]


def gather(items: list[Any]) -> list[Any]:
    """Every rank's items on rank 0, and nothing on the others."""
    rank, size = rank_and_size()
    if size == 1:
        return items
    import torch.distributed as dist

    parts: list[Any] = [None] * size
    dist.gather_object(items, parts if rank == 0 else None)
    return [item for part in parts for item in part] if rank == 0 else []
