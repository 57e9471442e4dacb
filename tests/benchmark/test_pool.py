import importlib
from functools import partial

from mmrs.benchmark.pool import Task, run_tasks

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
