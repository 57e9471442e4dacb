"""What the writers of map layers share, whether or not they need GDAL."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mmrs.geometry import Georeference
from mmrs.inference.prediction import Prediction

DEGREE_DECIMALS = 10  # 0.01 mm. GDAL's default for GeoJSON, 7, is a pixel of drone imagery.


class Outline(NamedTuple):
    """The part of an area of interest that one scene showed."""

    shape: Any  # in the scene's pixels
    place: Georeference
    area: str
    source: str
    visit: int


def noting_origin(parts: Iterable[Prediction], record: dict[str, Any]) -> Iterator[Prediction]:
    """Yield the parts, and fill `record` with the model, the thresholds and every resolution."""
    resolutions: set[float | None] = set()
    for part in parts:
        if origin := part.origin:
            record.update(model=origin.model, terms=origin.terms, thresholds=origin.thresholds)
            record.update(precision=origin.precision, point_size=origin.point_size)
            resolutions.add(origin.gsd)
        yield part
    record["gsd_m"] = sorted(filter(None, resolutions))
