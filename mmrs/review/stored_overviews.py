"""The reduced copies that a GeoTIFF holds of itself, or has beside it from a GIS's pyramids."""

import warnings
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from mmrs.imagery import Scene
from mmrs.imagery.gdal import environment
from mmrs.imagery.open_dataset import OpenDataset
from mmrs.imagery.raster import Raster


def stored_overviews(scene: Scene) -> list[Scene]:
    """Each as a scene with the same bands and stretch, the finest first."""
    if not isinstance(scene, Raster) or scene.dataset.driver != "GTiff" or scene.pages:
        return []
    whole, found = scene.dataset, list[Scene]()
    for dataset in (each for end in ("", ".ovr") for each in _images_in(Path(whole.name + end))):
        shrink = whole.width / dataset.width
        has_its_shape = shrink > 1 and abs(dataset.height - whole.height / shrink) < 2
        is_mask = dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS") == "1"
        if has_its_shape and dataset.dtypes == whole.dtypes and not is_mask:
            reduced = OpenDataset(dataset)
            reduced.band_names, reduced.bands = scene.band_names, scene.bands
            reduced.stretch = scene.stretch
            found.append(reduced)
    return sorted(found, key=lambda each: -each.width)


def _images_in(tiff: Path) -> Iterator[DatasetReader]:
    """One by one, since GDAL's own search for overviews would follow a side file to a server."""
    for number in count(1):
        try:
            with environment(), warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                dataset = DatasetReader(f"GTIFF_DIR:{number}:{tiff}", driver=["GTiff"])
        except RasterioError:
            return
        yield dataset
