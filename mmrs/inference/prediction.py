"""What was found in one image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmrs.errors import UserError
from mmrs.geometry import Georeference, Objects
from mmrs.imagery import Scene


@dataclass(frozen=True, eq=False)
class Prediction:
    """Detections, best first, with what is needed to name them and put them on a map."""

    objects: Objects  # in the image's own pixels
    classes: tuple[str, ...]
    source: str
    georeference: Georeference
    notes: tuple[str, ...] = ()  # how the image was read: its stretch, scale and tiles
    areas: list[str] | None = None  # with an area of interest, the polygon that each lies in
    extras: Mapping[str, Any] = field(default_factory=dict)  # further columns, each of one value
    reopen: Callable[[], Scene] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.objects)

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) x1, y1, x2, y2."""
        return self.objects.boxes.envelopes

    @property
    def scores(self) -> np.ndarray:
        return self.objects.scores

    @property
    def labels(self) -> np.ndarray:
        return self.objects.labels

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    @cached_property
    def sizes_in_metres(self) -> np.ndarray:
        """(N, 2) widths and heights on the ground; NaN with no CRS."""
        return self.georeference.sides_in_metres(self.objects.boxes)

    def columns(self) -> dict[str, np.ndarray]:
        """The attributes that every output has."""
        sizes = self.sizes_in_metres.round(3)
        return {
            "class": np.array(self.classes, object)[self.labels],
            "score": self.scores.astype(np.float64).round(6),
            "source": np.array([self.source] * len(self), object),
            "width_m": sizes[:, 0],
            "height_m": sizes[:, 1],
            **dict(zip(("x1", "y1", "x2", "y2"), self.boxes.round(3).T, strict=True)),
        }

    def survey_columns(self) -> dict[str, np.ndarray]:
        """Those that only some jobs have."""
        columns = {} if self.areas is None else {"area": np.array(self.areas, object)}
        for name, value in self.extras.items():
            columns[name] = np.full(len(self), value, object if isinstance(value, str) else None)
        return columns

    def to_geodataframe(self) -> Any:
        """The rows of a GeoPackage's layer, in the image's CRS."""
        if not find_spec("geopandas"):
            raise UserError("A GeoDataFrame needs GeoPandas: pip install geopandas")
        import geopandas
        import shapely

        place = self.georeference
        polygons = shapely.polygons(place.to_layer(self.objects.boxes.corners))
        return geopandas.GeoDataFrame(
            self.columns() | self.survey_columns(),
            geometry=shapely.orient_polygons(polygons),
            crs=place.crs.to_wkt(version="WKT2_2019") if place.crs else None,
        )

    def plot(self, path: str | Path | None = None, size: int = 1024) -> Image.Image:
        """The image, `size` px on its long side, with the boxes. It is saved if `path` is given."""
        from mmrs.inference.preview import read_overview
        from mmrs.plots.detections import save_sheet

        if self.reopen is None:
            raise UserError("This result does not know its image, so it cannot be drawn.")
        with self.reopen() as scene:
            picture = read_overview(scene, size).draw(self.objects, self.classes)
        if path:
            save_sheet([picture], path)
        return Image.fromarray(picture)
