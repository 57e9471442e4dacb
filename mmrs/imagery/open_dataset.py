"""A rasterio dataset that the caller opened, and will close."""

from pathlib import Path
from typing import Any

from mmrs.errors import UserError
from mmrs.imagery.raster import Raster


class OpenDataset(Raster):
    """It is read itself, since its name may not lead to the same pixels.

    A `WarpedVRT`, an overview and a `MemoryFile` are such datasets.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.pages = dataset, []
        super().__init__(dataset.name)
        self.url = None  # it is for the caller to connect again

    def _open(self) -> None:
        """There is nothing to open."""

    def close(self) -> None:
        """The caller's dataset stays open."""


def open_dataset(dataset: Any) -> Raster:
    """A result may be drawn after its dataset was closed, so the file then stands in for it."""
    if not dataset.closed:
        if dataset.mode == "w":
            raise UserError("This dataset is open only for writing. Open it again to read it.")
        return OpenDataset(dataset)
    if Path(dataset.name).is_file():
        scene = Raster(dataset.name)
        if (scene.dataset.shape, scene.dataset.transform) == (dataset.shape, dataset.transform):
            return scene
        scene.close()
    raise UserError("This dataset is closed. Use it inside its `with` block.")
