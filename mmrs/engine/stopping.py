"""Turning the ways a run ends early into a message that says what to do next."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmrs.errors import UserError, for_caller

_BAD_SETTING = (
    "unexpected keyword argument",
    "required positional argument",
    " registry. ",
    "takes no arguments",
)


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
    """A registry reports a misspelt setting or type as an error in the class that it builds."""
    try:
        yield
    except (TypeError, KeyError) as error:
        if any(sign in str(error) for sign in _BAD_SETTING):
            raise UserError(f"the config has a setting that does not fit: {error}") from error
        raise
    except RuntimeError as error:
        if re.search(r"to have \d+ channels|Sizes of tensors must match", str(error)):
            raise UserError(f"the model's parts do not fit one another: {error}") from error
        raise
    except ValueError as error:
        if "Expected more than 1 value per channel" in str(error):
            raise UserError(
                "a batch is too small for BatchNorm: at the network's coarsest level it is a "
                "single pixel. Raise --imgsz or --batch."
            ) from error
        raise
