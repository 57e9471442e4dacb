"""How much of the machine this process may use, which a scheduler or a container can limit."""

import math
import os
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its CPU quota would not keep them busy.

    `docker run --cpus` and Kubernetes set a quota, and still show every core of the machine.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = cgroup_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def cgroup_limits(controller: str, v1_files: list[str], v2_files: list[str]) -> list[list[int]]:
    """The numbers in these files, for each control group around this process that sets a limit."""
    limits = []
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)  # version 2 names no controller
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_CGROUPS / controller, v1_files) if controllers else (_CGROUPS, v2_files)
        innermost = Path(group.lstrip("/"))
        for folder in (innermost, *innermost.parents):
            words = " ".join(_read(root / folder / name) for name in names).split()
            if words and all(word.isdecimal() for word in words):  # no limit is 'max' or -1
                limits.append([int(word) for word in words])
    return limits


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # not Linux, or a group that a container does not show
        return ""
