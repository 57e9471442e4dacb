"""Opening checkpoints, OpenMMLab's included, without running code from them."""

from collections.abc import Iterable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import is_zipfile


class HoldsObjects(UnpicklingError):
    """A checkpoint names Python objects that are neither tensors nor known to be inert."""


class Inert:
    """Takes the place of a pickled class or function: it only keeps the state that it is given."""

    state: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


# What mmengine pickles beside the weights: its log history, and NumPy values.
_UPSTREAM_GLOBALS = (
    "builtins.getattr",
    "mmengine.logging.history_buffer.HistoryBuffer",
    *(
        f"mmengine.logging.history_buffer.HistoryBuffer.{s}"
        for s in ("min", "max", "mean", "current")
    ),
    "numpy.dtype",
    "numpy.ndarray",
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
)


def load_tensors(path: str | Path, map_location: Any = "cpu") -> Any:
    """`torch.load` for tensors and plain data. Upstream's other objects come back inert.

    So does every object of an official YOLOv5 or YOLOv7 checkpoint, which pickles a whole network.
    """
    import torch

    try:
        return _load(path, map_location, _UPSTREAM_GLOBALS)
    except UnpicklingError as error:
        if not is_zipfile(path):
            raise
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if any(name.startswith("models.yolo.") for name in names):
            return _load(path, map_location, names)
        if set(names) - set(_UPSTREAM_GLOBALS):
            raise HoldsObjects(*error.args) from None
        raise


def _load(path: str | Path, map_location: Any, inert: Iterable[str]) -> Any:
    import torch

    # torch keeps one name per object, so each global needs a class of its own.
    stand_ins: list[Any] = [(type("Inert", (Inert,), {}), name) for name in inert]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location=map_location, weights_only=True)


def patch_checkpoint_loader(module: Any) -> None:
    def load_from_local(filename: str, map_location: Any) -> Any:
        return load_tensors(Path(filename).expanduser(), map_location)

    module.CheckpointLoader.register_scheme(prefixes="", loader=load_from_local, force=True)
