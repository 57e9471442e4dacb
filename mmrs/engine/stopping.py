"""Turning the ways a run ends early into a message that says what to do next."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mmrs.errors import UserError, for_caller

_LIBRARIES = ("mmrs.", "mmcv.", "mmdet.", "mmyolo.", "torch.")


@contextmanager
def stopping_cleanly(work_dir: str) -> Iterator[None]:
    """SIGTERM acts as Ctrl-C does. Files are replaced whole, so any moment is safe to stop at."""
    can_handle = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if can_handle else None
    try:
        yield
    except KeyboardInterrupt:
        advice = for_caller("run the same command with --resume")
        raise KeyboardInterrupt(
            f"stopped. To continue from the last finished epoch in {work_dir}, {advice}."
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
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        functions = [frame.f_code.co_name for frame in frames]
        function, module = functions[-1], frames[-1].f_globals.get("__name__", "")
        if "build_from_cfg" in functions:
            building = frames[functions.index("build_from_cfg") :]
            modules = (frame.f_globals.get("__name__", "") for frame in building)
            is_in_libraries = all(name.startswith((*_LIBRARIES, "mmengine.")) for name in modules)
            # A registry knows no such type, or what it builds does not take a setting.
            if function == "build_from_cfg" or (type(error) is TypeError and is_in_libraries):
                raise UserError(f"the config has a setting that does not fit: {error}") from error
        if function == "_verify_batch_size":
            raise UserError(
                "a batch is too small for BatchNorm: at the network's coarsest level it is a "
                "single pixel. Raise --imgsz or --batch."
            ) from error
        if type(error) is RuntimeError and "forward" in function and module.startswith(_LIBRARIES):
            raise UserError(f"the model's parts may not fit one another: {error}") from error
        raise
