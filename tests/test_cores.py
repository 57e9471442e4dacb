import os

import pytest

from mmrs import cores
from mmrs.inference.backends import openvino_runtime
from mmrs.loading.cache import FREE_MEMORY_SHARE, ram_budget

V1 = "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/docker/a\n"


@pytest.fixture
def contain(tmp_path, monkeypatch):
    """Put this process in a container on a machine of 64 cores."""

    def write(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n".replace("\n\n", "\n"))

    monkeypatch.setattr(cores, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(openvino_runtime.psutil, "cpu_count", lambda _: 32)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return write


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "125000 50000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9000000 100000"}, 64),
        ("0::/pod/a", {"pod/a/cpu.max": "max 100000", "pod/cpu.max": "400000 100000"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        (V1, {}, 64),
    ],
)
def test_threads_keep_within_a_cpu_quota(contain, membership, files, expected):
    contain(membership, files)
    assert cores.usable_cores() == expected
    assert openvino_runtime.usable_threads() == min(expected, 16)


def test_a_machine_with_no_control_groups_has_all_its_cores(contain):
    assert cores.usable_cores() == 64


@pytest.mark.parametrize(
    ("membership", "file"), [("0::/job", "job/memory.max"), (V1, "memory/memory.limit_in_bytes")]
)
def test_the_cache_keeps_within_a_memory_limit(contain, membership, file):
    contain(membership, {file: 1000})
    assert ram_budget("auto") == FREE_MEMORY_SHARE * 1000
