"""Lightweight object detection in satellite and aerial images.

Importing the package is cheap. It arranges for the OpenMMLab libraries to be patched, and for our
modules to be registered with them, when they are imported.
"""

from typing import Any

from mmrs import compat

__version__ = "0.1.0"


def _derive_on_reading(cfg: Any) -> None:
    """So that the model of a config that `Config.fromfile` read builds as it is."""
    from mmrs.settings import model_settings

    if "model" in cfg and "detections" in cfg:
        cfg.model = model_settings(cfg)


compat.install("mmrs.models.registered", _derive_on_reading)


def __getattr__(name: str) -> Any:
    if name == "Detector":
        from mmrs.inference import Detector

        return Detector
    if name == "train":
        from mmrs.engine.from_python import train

        return train
    raise AttributeError(f"module 'mmrs' has no attribute {name!r}")
