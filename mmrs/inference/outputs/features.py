"""What the writers of map layers share, whether or not they need GDAL."""

from typing import Any, NamedTuple

from mmrs.geometry import Georeference

DEGREE_DECIMALS = 10  # 0.01 mm. GDAL's default for GeoJSON, 7, is a pixel of drone imagery.


class Reviewed(NamedTuple):
    """The part of an area of interest that one scene showed."""

    shape: Any  # in the scene's pixels
    place: Georeference
    area: str
    source: str
    visit: int
