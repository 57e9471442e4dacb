"""Networks, heads and assigners, and the card and checkpoints that store them.

A card is read without torch, so the detector is imported at its first use. That registers
every part.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name in ("OneStageDetector", "build_detector"):
        return getattr(import_module("mmrs.models.detector"), name)
    raise AttributeError(f"module 'mmrs.models' has no attribute {name!r}")
