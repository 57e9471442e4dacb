"""How many of a suite's runs may train on one GPU at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmrs.cores import usable_cores
from mmrs.loading.cache import GB, ram_budget
from mmrs.suites.plan import Entry
from mmrs.suites.suite import Variant
from mmrs.suites.trial import try_run

# Processes take turns on a GPU, and beyond a few the switching costs more than it gains.
_MOST_RUNS = 4
_CORES_PER_RUN, _CACHE_GB_PER_RUN = 4, 4
# A trial sees neither validation nor the fullest batch, and torch does not count CUDA's own memory.
_MEMORY_MARGIN, _CONTEXT_GB = 1.5, 1.0


def runs_per_gpu(
    entries: Mapping[Variant, Entry], devices: Sequence[str], say: Callable[[str], None]
) -> dict[Variant, int]:
    """For each variant that is still to train, how many such runs fit a card and would fill it.

    A variant that is not listed has a card to itself.
    """
    training = {
        variant: runs
        for variant, entry in entries.items()
        if (runs := [run for run in entry.runs if run.action in ("train", "resume")])
    }
    # A device that is named twice is the user's own choice of how to share.
    is_open = "cpu" not in devices and len(set(devices)) == len(devices)
    by_host = min(
        usable_cores() // _CORES_PER_RUN, int(ram_budget("auto") / GB / _CACHE_GB_PER_RUN)
    )
    most = min(by_host // len(devices), _MOST_RUNS)
    if not is_open or most < 2 or sum(map(len, training.values())) <= len(devices):
        return {}
    counts = {}
    for variant, runs in training.items():
        trial = try_run(entries[variant].path, runs[0], devices[0], "load")
        counts[variant] = min(runs_that_fit(trial), most)
        if trial.get("busy"):
            say(
                f"{variant.name} keeps a GPU busy {trial['busy']:.0%} of the time, in "
                f"{trial['memory_gb']:.1f} GiB: {counts[variant]} at a time on each"
            )
    return counts


def runs_that_fit(trial: Mapping[str, Any]) -> int:
    """By a trial's memory and kernel time. One that failed, or saw no kernel, allows no company."""
    if not trial.get("busy"):
        return 1
    by_memory = trial["free_gb"] / (_MEMORY_MARGIN * trial["memory_gb"] + _CONTEXT_GB)
    # Rounded: two runs that each need 0.6 of the time still finish sooner together.
    return max(min(int(by_memory), round(1 / trial["busy"])), 1)
