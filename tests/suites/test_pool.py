import importlib
from fractions import Fraction
from functools import partial

import pytest

from mmrs.settings import load_config
from mmrs.suites import results, sharing
from mmrs.suites.pool import Task, run_tasks

WORK = '''
import os, signal, time
from mmrs.errors import UserError

def work(ending, device):
    print("ran on", device)
    if ending == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "refused":
        raise UserError("no weights")
    if ending == "crashed":
        1 / 0

def crowd(folder, name, company, device):
    """Wait until so many others are on the device. The one called greedy needs it alone."""
    (folder / name).touch()
    while len(list(folder.glob("*"))) <= company:
        time.sleep(0.01)
    if name == "greedy" and not (folder / "tried").exists():
        (folder / "tried").touch()
        raise UserError("out of memory")
'''


def test_tasks_are_spread_over_devices_and_fail_alone(tmp_path, monkeypatch):
    (tmp_path / "pool_work.py").write_text(WORK)
    monkeypatch.syspath_prepend(tmp_path)
    work = importlib.import_module("pool_work").work
    names = ("first", "second", "killed", "refused", "crashed", "last")
    tasks = [Task(name, partial(work, name), tmp_path / f"{name}.log") for name in names]
    said = []
    assert run_tasks(tasks, ["cuda:0", "cuda:1"], said.append) == {
        "killed": "killed by SIGKILL, as happens when memory runs out",
        "refused": "no weights",
        "crashed": "ZeroDivisionError: division by zero",
    }
    assert [task.log.read_text() for task in tasks[:2]] == ["ran on cuda:0\n", "ran on cuda:1\n"]
    assert "Traceback" in (tmp_path / "crashed.log").read_text()
    assert "last: done" in said


def test_runs_at_the_same_time_share_out_memory_and_cores(monkeypatch):
    monkeypatch.setattr(results, "ram_budget", lambda _: 40 * 2**30)
    monkeypatch.setattr(results, "usable_cores", lambda: 16)
    for wanted, each in (("auto", 10), (8, 2)):
        cfg = load_config("mhldet_simd", {"speed.cache_gb": wanted})
        results.MachineShare.one_of(4).confine(cfg)
        assert (cfg.speed.cache_gb, cfg.train_dataloader.num_workers) == (each, 3)


def test_tasks_share_a_device_up_to_its_whole_and_one_that_fails_there_is_tried_alone(
    tmp_path, monkeypatch
):
    (tmp_path / "pool_work.py").write_text(WORK)
    monkeypatch.syspath_prepend(tmp_path)
    (met := tmp_path / "met").mkdir()
    crowd = importlib.import_module("pool_work").crowd
    tasks = [
        Task(name, partial(crowd, met, name, 1), tmp_path / f"{name}.log", share=Fraction(1, parts))
        for name, parts in (("greedy", 2), ("modest", 3), ("large", 1))
    ]
    said = []
    assert run_tasks(tasks, ["cuda:0"], said.append) == {}
    on_device, company = set(), []
    for line in said:
        name, event = line.split("] ")[-1].split(": ")[:2]
        if event.startswith("on "):
            company.append((name, sorted(on_device)))
        on_device ^= {name}
    assert company == [("greedy", []), ("modest", ["greedy"]), ("large", []), ("greedy", [])]


@pytest.mark.parametrize(
    ("trial", "runs"),
    [
        ({"busy": 0.25, "memory_gb": 1.7, "free_gb": 78}, 4),
        ({"busy": 0.25, "memory_gb": 1.7, "free_gb": 7.5}, 2),
        ({"busy": 0.25, "memory_gb": 4.0, "free_gb": 7.5}, 1),
        ({"busy": 0.9, "memory_gb": 1.7, "free_gb": 78}, 1),
        ({"busy": 0.0, "memory_gb": 1.7, "free_gb": 78}, 1),  # a profiler that sees no kernel
        ({"action": "fail", "problem": "out of memory"}, 1),
    ],
)
def test_runs_share_a_card_only_if_they_fit_and_would_leave_it_idle(trial, runs):
    assert sharing.runs_that_fit(trial) == runs
