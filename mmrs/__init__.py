"""Lightweight object detection in satellite and aerial images.

Importing the package is cheap. It arranges for the OpenMMLab libraries to be patched, and for our
modules to be registered with them, when they are imported.
"""

from typing import Any

from mmrs import compat

__version__ = "0.1.0"


def _derive_on_reading(cfg: Any) -> None:
    """So that the model of a config that `Config.fromfile` read builds as it is."""
    from mmrs.settings.deriving import adopt_repeated_facts, derive_in_place
    from mmrs.settings.lineage import own_settings
    from mmrs.settings.upstream_models import adopt_model

    if "model" in cfg and "detections" in cfg:
        adopt_model(cfg)
        adopt_repeated_facts(cfg, own_settings(cfg))
        derive_in_place(cfg)


def _open_for_mmdet(cfg: Any, checkpoint: Any, device: str) -> Any:
    from mmrs.inference.for_mmdet import open_model

    return open_model(cfg, checkpoint, device)


compat.install("mmrs.models.registered", _derive_on_reading, _open_for_mmdet)


def __getattr__(name: str) -> Any:
    if name == "Detector":
        from mmrs.inference import Detector

        return Detector
    if name == "train":
        from mmrs.engine.from_python import train

        return train
    raise AttributeError(f"module 'mmrs' has no attribute {name!r}")
