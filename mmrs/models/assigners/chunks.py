"""Splitting or padding ragged work into dense pieces of bounded size."""

from collections.abc import Iterator, Sequence

import torch

# Padding makes an assigner's work quadratic in the objects. Past this, a sync costs less.
MOST_PADDED_PAIRS = 2**24


def pair_budget(device: torch.device) -> int:
    """Object-candidate pairs held at once: to stay in a CPU's cache, or to keep a GPU busy."""
    return 2**18 if device.type == "cpu" else 2**22


def padded_chunks(lengths: Sequence[int], budget: int) -> Iterator[tuple[slice, int]]:
    """Cut rows of falling `lengths` into runs that, padded to their longest, fit the budget.

    Yields each run and its width. A row longer than the budget is a run of its own, and empty
    rows are left out.
    """
    start = 0
    while start < len(lengths) and lengths[start]:
        stop = start + max(1, budget // lengths[start])
        yield slice(start, stop), lengths[start]
        start = stop


def room_for(objects: int) -> int:
    """Rows for each image of a padded batch whose fullest image has so many objects.

    Each size needs a CUDA graph of its own, so there are few: 64, 128, 256 and so on.
    """
    return max(64, 1 << (objects - 1).bit_length())
