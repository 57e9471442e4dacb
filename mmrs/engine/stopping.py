"""Turning the ways a run ends early into a message that says what to do next."""

import dis
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmrs.errors import UserError, for_caller

_UNPACKING = "CALL_FUNCTION_EX"  # the bytecode of f(**settings)
_LIBRARIES = ("mmrs.", "mmcv.", "mmdet.", "mmyolo.", "torch.")


@contextmanager
def stopping_cleanly(runner: Any) -> Iterator[None]:
    """SIGTERM acts as Ctrl-C does. Files are replaced whole, so any moment is safe to stop at."""
    can_handle = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if can_handle else None
    try:
        yield
    except KeyboardInterrupt:
        advice = for_caller("run the same command with --resume")
        raise KeyboardInterrupt(
            f"stopped. To continue from the last finished epoch in {runner.work_dir}, {advice}."
        ) from None
    finally:
        if can_handle:
            signal.signal(signal.SIGTERM, previous)


@contextmanager
def naming_bad_settings() -> Iterator[None]:
    """Tell a config's mistakes by where they arise. A user's own code keeps its traceback."""
    try:
        yield
    except (TypeError, KeyError, ValueError, RuntimeError) as error:
        last: Any = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        code, module = last.tb_frame.f_code, last.tb_frame.f_globals.get("__name__", "")
        function, operation = code.co_name, dis.opname[code.co_code[last.tb_lasti]]
        # A registry knows no such type, or a call does not take the settings unpacked into it.
        if function == "build_from_cfg" or (type(error), operation) == (TypeError, _UNPACKING):
            raise UserError(f"the config has a setting that does not fit: {error}") from error
        if function == "_verify_batch_size":
            raise UserError(
                "a batch is too small for BatchNorm: at the network's coarsest level it is a "
                "single pixel. Raise --imgsz or --batch."
            ) from error
        if type(error) is RuntimeError and "forward" in function and module.startswith(_LIBRARIES):
            raise UserError(f"the model's parts may not fit one another: {error}") from error
        raise
