"""One process per task, so that a crash costs only its own task."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from fractions import Fraction
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from mmrs.errors import UserError, in_shell

_MESSAGE_LIMIT = 1000  # Characters. A child could not exit with more than a pipe holds.
_PROGRESS_SECONDS = 10


class Task(NamedTuple):
    """`work` is picklable and takes a device, of which it needs a `share`. It prints to `log`."""

    name: str
    work: Callable[[str], None]
    log: Path
    progress: Callable[[], str] = str
    share: Fraction = Fraction(1)


class _Child(NamedTuple):
    task: Task
    slot: int  # its place in the list of devices
    process: Any
    errors: Connection


def run_tasks(
    tasks: Sequence[Task],
    devices: Sequence[str],
    say: Callable[[str], None],
    preload: Sequence[str] = (),
) -> dict[str, str]:
    """Run every task, and return the cause of each failure by the task's name.

    A task that fails on a device that it shared is tried again with the device to itself, since
    the cause may be its neighbours' memory.
    """
    # Children of one server share its imports, but CUDA does not survive a fork.
    forks = set(devices) == {"cpu"} and "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    context.set_forkserver_preload(list(preload))
    waiting, free = deque(tasks), [Fraction(1)] * len(devices)
    had_company: set[str] = set()
    running: dict[int, _Child] = {}
    failures: dict[str, str] = {}
    said: dict[str, str] = {}
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while waiting or running:
            while waiting and waiting[0].share <= max(free):
                task, slot = waiting.popleft(), free.index(max(free))
                if others := [child.task.name for child in running.values() if child.slot == slot]:
                    had_company.update([task.name, *others])
                child = _start(context, task, devices[slot], slot)
                running[child.process.sentinel] = child
                free[slot] -= task.share
                count = f"[{len(tasks) - len(waiting)}/{len(tasks)}]"
                say(f"{count} {task.name}: on {devices[slot]}, log in {task.log}")
            ended = wait(list(running), _PROGRESS_SECONDS)
            for child in [running.pop(key) for key in list(running) if key in ended]:
                task, cause = child.task, _failure(child)
                free[child.slot] += task.share
                if cause and task.name in had_company:
                    had_company.remove(task.name)
                    waiting.append(task._replace(share=Fraction(1)))
                    say(f"{task.name}: failed beside other runs, and will be tried alone")
                    continue
                if cause:
                    failures[task.name] = cause
                say(f"{task.name}: {'failed' if cause else 'done'}")
            for task in (child.task for child in running.values()):
                if (progress := task.progress()) != said.get(task.name, ""):
                    say(f"{task.name}: {progress}")
                    said[task.name] = progress
    except KeyboardInterrupt:
        raise KeyboardInterrupt("stopped; the same command continues from here") from None
    finally:
        for child in running.values():
            child.process.terminate()
        for child in running.values():
            child.process.join()
        signal.signal(signal.SIGTERM, previous_handler)
    return failures


def _start(context: Any, task: Task, device: str, slot: int) -> _Child:
    receiver, sender = context.Pipe(duplex=False)
    task.log.parent.mkdir(parents=True, exist_ok=True)
    process = context.Process(target=_work, args=(task.work, device, task.log, sender))
    process.start()
    sender.close()
    return _Child(task, slot, process, receiver)


def _failure(child: _Child) -> str:
    child.process.join()
    code = child.process.exitcode
    with child.errors:
        try:
            message = child.errors.recv() if child.errors.poll() else ""
        except (EOFError, BrokenPipeError):  # the second is how Windows says it
            message = ""
    if code < 0:
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return f"killed by {signal.Signals(-code).name}{hint}"
    return (message or f"exit status {code}") if code else ""


@in_shell()
def _work(work: Callable[[str], None], device: str, log: Path, errors: Connection) -> None:
    # Data loaders start their workers as they do under `mmrs train`, not as this process was.
    multiprocessing.set_start_method(None, force=True)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        work(device)
    except (Exception, KeyboardInterrupt) as error:
        traceback.print_exc()
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        errors.send(f"{kind}{error}"[:_MESSAGE_LIMIT])
        sys.exit(1)
