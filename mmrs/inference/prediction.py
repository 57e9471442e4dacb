"""What was found in one image."""

import base64
import html
import io
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmrs.errors import UserError
from mmrs.geometry import Georeference, Objects
from mmrs.imagery import Scene
from mmrs.overwrite import check_not_an_input, replacing_ours


class Origin(NamedTuple):
    """What an output records of how an image was searched."""

    model: str  # its file's name and digest
    terms: str
    thresholds: dict[str, dict[str, float]]  # for each class, of the model's classes that it holds
    gsd: float | None  # metres an input pixel
    precision: str  # of the network's arithmetic
    point_size: float | None = None

    def cells(self, name: str) -> dict[str, Any]:
        """Return it as the columns of a table's row about one class."""
        thresholds = "; ".join(dict.fromkeys(map(str, self.thresholds[name].values())))
        cells = {"model": self.model, "threshold": thresholds, "gsd_m": self.gsd}
        return cells | {"precision": self.precision}


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Detections, best first, with what is needed to name them and put them on a map."""

    objects: Objects  # in the image's own pixels
    classes: tuple[str, ...]
    source: str
    georeference: Georeference
    is_rotated: bool = False
    are_points: bool = False  # of a model that learned from points, whose boxes mean nothing
    origin: Origin | None = None
    notes: tuple[str, ...] = ()  # how the image was read: its stretch, scale and tiles
    areas: np.ndarray | None = None  # with an area of interest, the polygon that each lies in
    extras: Mapping[str, Any] = field(default_factory=dict)  # further columns, each of one value
    reopen: Callable[[], Scene] | None = None

    def __len__(self) -> int:
        return len(self.objects)

    def __getitem__(self, selection: Any) -> "Prediction":
        """Return the detections that a mask, a slice or some indices select."""
        rows = np.atleast_1d(np.arange(len(self))[selection])
        areas = None if self.areas is None else self.areas[rows]
        return replace(self, objects=self.objects[rows], areas=areas)

    def within(self, area: Any) -> "Prediction":
        """Return those that are centred in a `PixelArea`, if one is given."""
        if not area:
            return replace(self, areas=None)
        found, names = area.select(self.objects)
        return replace(self, objects=found, areas=np.array(names, object))

    def __repr__(self) -> str:
        return f"Prediction(source={self.source!r}, counts={self.counts})"

    def _repr_html_(self) -> str:
        """A notebook shows the counts, with the picture if the image can still be read."""
        rows = [*self.counts.items(), ("in all", len(self))]
        cells = "".join(f"<tr><td>{html.escape(name)}<td>{count:,}" for name, count in rows)
        page = f"<table><caption>{html.escape(self.source)}</caption>{cells}</table>"
        with suppress(UserError, OSError):
            self.plot().save(picture := io.BytesIO(), "JPEG", quality=90)
            encoded = base64.b64encode(picture.getvalue()).decode()
            page += f'<img src="data:image/jpeg;base64,{encoded}">'
        return page

    @property
    def counts(self) -> dict[str, int]:
        """The number of each class that was found, the commonest first."""
        return dict(Counter(self.names).most_common())

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) x1, y1, x2, y2. Of a rotated box, the part of its envelope in the image."""
        ends, place = self.objects.boxes.envelopes, self.georeference
        return ends.clip(0, [place.width, place.height] * 2) if self.is_rotated else ends

    @property
    def corners(self) -> np.ndarray:
        """(N, 4, 2), in order round each box. A rotated box's may lie outside the image."""
        return self.objects.boxes.corners

    @property
    def centres(self) -> np.ndarray:
        return self.objects.boxes.centres

    def shapes(self, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return shapely's points or polygons, given a map from pixels to their coordinates."""
        import shapely

        if self.are_points:
            return shapely.points(move(self.centres[:, None])[:, 0])
        return shapely.orient_polygons(shapely.polygons(move(self.corners)))

    @property
    def scores(self) -> np.ndarray:
        return self.objects.scores

    @property
    def labels(self) -> np.ndarray:
        return self.objects.labels

    @property
    def names(self) -> np.ndarray:
        """(N,) of Python's own strings, so that `names == "boat"` is a mask."""
        return np.array(self.classes, object)[self.labels]

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        """On the ground, or NaN with no CRS."""
        place, boxes = self.georeference, self.objects.boxes
        if self.is_rotated:
            names = "length_m", "width_m", "orientation"
            return dict(zip(names, place.measure(boxes).T, strict=True))
        return dict(zip(("width_m", "height_m"), place.sides_in_metres(boxes).T, strict=True))

    @property
    def sizes_in_metres(self) -> np.ndarray:
        """(N, 2) widths and heights, or rotated boxes' lengths and widths."""
        return np.column_stack(list(self.measures.values())[:2])

    def columns(self) -> dict[str, np.ndarray]:
        """The attributes that every output has."""
        columns = {
            "class": self.names,
            "score": self.scores.astype(np.float64).round(6),
            "source": np.array([self.source] * len(self), object),
        }
        if self.are_points:
            return columns | dict(zip(("x_px", "y_px"), self.centres.round(3).T, strict=True))
        return columns | {
            **{name: values.round(3) for name, values in self.measures.items()},
            **dict(zip(("x1", "y1", "x2", "y2"), self.boxes.round(3).T, strict=True)),
        }

    def survey_columns(self) -> dict[str, np.ndarray]:
        """Return the attributes that only some jobs have, such as the area and the visit."""
        columns = {} if self.areas is None else {"area": self.areas}
        for name, value in self.extras.items():
            columns[name] = np.full(len(self), value, object if isinstance(value, str) else None)
        return columns

    def to_geodataframe(self) -> Any:
        """The rows of a GeoPackage's layer, in the image's CRS."""
        if not find_spec("geopandas"):
            raise UserError("A GeoDataFrame needs GeoPandas: pip install geopandas")
        import geopandas

        place = self.georeference
        return geopandas.GeoDataFrame(
            self.columns() | self.survey_columns(),
            geometry=self.shapes(place.to_layer),
            crs=place.wkt,
        )

    def plot(
        self, path: str | Path | None = None, size: int = 1024, overwrite: bool = False
    ) -> Image.Image:
        """The image, `size` px on its long side, with the boxes. It is saved if `path` is given."""
        from mmrs.inference.outputs.preview import read_overview
        from mmrs.plots.detections import save_sheet

        if self.reopen is None:
            raise UserError("This result does not know its image, so it cannot be drawn.")
        with self.reopen() as scene:
            picture = read_overview(scene, size).draw(self.objects, self.classes)
        if path:
            check_not_an_input(Path(path), [scene.name])
            with replacing_ours(Path(path), overwrite) as staged:
                save_sheet([picture], staged)
        return Image.fromarray(picture)
