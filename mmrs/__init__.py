"""Lightweight object detection in satellite and aerial images.

Importing the package is cheap. It arranges for the OpenMMLab libraries to be patched, and for our
modules to be registered with them, when they are imported.
"""

from typing import Any

from mmrs import compat

__version__ = "0.1.0"

compat.install()


def __getattr__(name: str) -> Any:
    if name == "Detector":
        from mmrs.inference import Detector

        return Detector
    raise AttributeError(f"module 'mmrs' has no attribute {name!r}")
