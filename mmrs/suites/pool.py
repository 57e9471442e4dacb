"""One process per task and one task per device, so that a crash costs only its own task."""

import multiprocessing
import os
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from mmrs.errors import UserError, in_shell

_MESSAGE_LIMIT = 1000  # Characters. A child could not exit with more than a pipe holds.
_PROGRESS_SECONDS = 10


class Task(NamedTuple):
    """`work` is picklable and takes a device. Its output goes to `log`."""

    name: str
    work: Callable[[str], None]
    log: Path
    progress: Callable[[], str] = str


class _Child(NamedTuple):
    task: Task
    device: str
    process: Any
    errors: Connection


def run_tasks(
    tasks: Sequence[Task],
    devices: Sequence[str],
    say: Callable[[str], None],
    preload: Sequence[str] = (),
) -> dict[str, str]:
    """Run every task, and return the cause of each failure by the task's name."""
    # Children of one server share its imports, but CUDA does not survive a fork.
    forks = set(devices) == {"cpu"} and "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
    context.set_forkserver_preload(list(preload))
    waiting, free = deque(tasks), deque(devices)
    running: dict[int, _Child] = {}
    failures: dict[str, str] = {}
    said: dict[str, str] = {}
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        while waiting or running:
            while waiting and free:
                child = _start(context, waiting.popleft(), free.popleft())
                running[child.process.sentinel] = child
                count = f"[{len(tasks) - len(waiting)}/{len(tasks)}]"
                say(f"{count} {child.task.name}: on {child.device}, log in {child.task.log}")
            ended = wait(list(running), _PROGRESS_SECONDS)
            for child in [running.pop(key) for key in list(running) if key in ended]:
                free.append(child.device)
                if cause := _failure(child):
                    failures[child.task.name] = cause
                say(f"{child.task.name}: {'failed' if cause else 'done'}")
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


def _start(context: Any, task: Task, device: str) -> _Child:
    receiver, sender = context.Pipe(duplex=False)
    task.log.parent.mkdir(parents=True, exist_ok=True)
    process = context.Process(target=_work, args=(task.work, device, task.log, sender))
    process.start()
    sender.close()
    return _Child(task, device, process, receiver)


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
