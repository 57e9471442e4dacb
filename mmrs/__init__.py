"""Lightweight object detection in satellite and aerial images.

Importing the package is cheap. It arranges for the OpenMMLab libraries to be patched, and for our
modules to be registered with them, when they are imported.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmrs import compat
from mmrs.errors import UserError, naming_the_full_package
from mmrs.version import __version__

if TYPE_CHECKING:
    from mmrs.datasets import read_dataset
    from mmrs.engine.api import test, train
    from mmrs.engine.exporting import export
    from mmrs.inference import Detector, Prediction, predict_files
    from mmrs.quick.api import train_quick
    from mmrs.review.api import count

__all__ = [
    "Detector", "Prediction", "UserError", "count", "export", "predict_files", "read_dataset",
    "test", "train", "train_quick",
]  # fmt: skip
_HOMES = {
    "read_dataset": "datasets",
    "export": "engine.exporting",
    "count": "review.api",
    "train_quick": "quick.api",
    **dict.fromkeys(("test", "train"), "engine.api"),
    **dict.fromkeys(("Detector", "Prediction", "predict_files"), "inference"),
}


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
    if name not in _HOMES:
        raise AttributeError(f"module 'mmrs' has no attribute {name!r}")
    with naming_the_full_package():
        return getattr(import_module(f"mmrs.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
