"""How many cores this process may use, which a scheduler can set below the machine's."""

import os


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
