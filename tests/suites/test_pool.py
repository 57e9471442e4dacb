import importlib
from functools import partial

from mmrs.settings import load_config
from mmrs.suites import results
from mmrs.suites.pool import Task, run_tasks

WORK = """
import os, signal
from mmrs.errors import UserError

def work(ending, device):
    print("ran on", device)
    if ending == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "refused":
        raise UserError("no weights")
    if ending == "crashed":
        1 / 0
"""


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
