"""The names in a layer, and the record of its search as types."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmrs.geometry import Objects

FORMAT_VERSION = 4
OBJECTS_ACROSS_A_PLOT = 10
SAME_SCORE = 1e-5  # more than a score is rounded by in `detections`

# Layers of features, which a GIS lists. With scenes in several CRSs, each name gets a suffix.
DETECTIONS = "detections"
PLOTS = "plots"  # random plots, and any polygon that a person adds
SCREENED_PLOTS = "plots_screened"  # random plots in which the model saw nothing, screen by screen
OUTLINES = "reviewed"  # of whole sites or images, so that one tick can check each
OUTLINES_SUFFIX = ".reviewed.geojson"  # their second file, beside a format that holds one layer

CHECKED, CLASSES, NUMBER, SOURCE, VISIT = "checked", "classes", "number", "source", "visit"
CHECK_COLUMNS = {
    CHECKED: "BOOLEAN NOT NULL DEFAULT 0",
    CLASSES: "TEXT",
    SOURCE: "TEXT",
    VISIT: "INTEGER",
}
PLOT_COLUMNS = {NUMBER: "INTEGER", **CHECK_COLUMNS}
SCREEN, OPENED = "screen", "opened"
SCREENED_COLUMNS = {SCREEN: "INTEGER", **PLOT_COLUMNS, OPENED: "BOOLEAN"}
OUTLINE_COLUMNS = {"area": "TEXT", **CHECK_COLUMNS}
# Any other column of `detections` is the user's own.
DETECTION_COLUMNS = (
    "class", "score", SOURCE, "width_m", "height_m", "length_m", "orientation",
    "x1", "y1", "x2", "y2", "x_px", "y_px", "area", "date", VISIT,
)  # fmt: skip
ORIGIN = "mmrs_origin"  # in the file's metadata, as JSON

# The record of the search. QGIS lists every table but those whose names begin with "gpkg_", as
# GDAL's own `gpkg_ogr_contents` does. Format 3 has these names without that.
UNLISTED = "gpkg_"
JOB_TABLE, SCENES_TABLE = "gpkg_mmrs_job", "gpkg_mmrs_scenes"
GROUNDS_TABLE, AREAS_TABLE = "gpkg_mmrs_grounds", "gpkg_mmrs_areas"
FOUND_TABLE, ORDER_TABLE = "gpkg_mmrs_found", "gpkg_mmrs_design"
REJECTED_TABLE = "gpkg_mmrs_rejected"
SEARCH_TABLES = {
    JOB_TABLE: "about TEXT",
    SCENES_TABLE: "scene INTEGER PRIMARY KEY, about TEXT",
    GROUNDS_TABLE: "scene INTEGER, area TEXT, ground BLOB",  # WKB, in the scene's pixels
    AREAS_TABLE: "area TEXT, crs TEXT, outline BLOB",  # WKB, whole, whatever the images show of it
    FOUND_TABLE: "scene INTEGER, objects BLOB, is_low_confidence INTEGER",
}


@dataclass(frozen=True)
class Job:
    """What was searched for, and how. The defaults are those of format 3, which lacks the keys."""

    classes: list[str]
    geometry: str  # 'upright', 'rotated' or 'points'
    model: str  # its file's name and digest; empty in a first labelling
    terms: str
    precision: str
    thresholds: dict[str, float]
    areas: list[str]  # the names of the areas of interest, or one empty name
    bands: Any
    stretch: Any
    format_version: int = 3
    left_out: list[str] = field(default_factory=list)  # files that were not searched, or not whole
    revision: int = 0  # how often a new prediction has kept this layer's checks

    @property
    def has_model(self) -> bool:
        """One that was made in memory has no file to name, but has thresholds."""
        return bool(self.model or self.thresholds)


@dataclass(frozen=True)
class SceneInfo:
    """One searched image. Sizes are in its own pixels."""

    source: str  # its name, as the detections have it
    size: list[int]
    transform: list[float] | None
    crs: str | None
    date: str
    object: list[float]  # a typical object's width and height, which set the size of plots
    trained: list[list[int]]  # x, y, width and height of each part that the model learned from
    visit: int = 1
    neighbours: list[int] = field(default_factory=list)
    overlaps: bool = False  # a photo whose visit shows some ground twice, and so has no total
    suffix: str = ""  # of the names of its layers
    paths: list[str] = field(default_factory=list)  # from the layer's folder, and then absolute
    digest: str = ""  # of its content; empty for a URL, and in format 3
    across: float = OBJECTS_ACROSS_A_PLOT  # typical objects that fit across a plot


def pack_objects(found: Objects) -> bytes:
    """Float64 rows of a label, a score and the box's numbers, after the length of a row."""
    rows = np.column_stack([found.labels, found.scores, found.boxes.values])
    return np.append(rows.shape[1], rows).tobytes()


def unpack_objects(content: bytes) -> Objects:
    numbers = np.frombuffer(content)
    rows = numbers[1:].reshape(-1, int(numbers[0]))
    return Objects.of(rows[:, 2:], rows[:, 0], rows[:, 1])


def classes_text(names: Iterable[str]) -> str:
    """The field `classes`: a line of CSV, so that a name may hold a comma."""
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    return text.getvalue()


def classes_in(text: object) -> frozenset[str]:
    rows = csv.reader(io.StringIO(str(text or "")), skipinitialspace=True)
    return frozenset(name.strip() for row in rows for name in row) - {""}


def is_ticked(value: object) -> bool:
    """A field that a user made may hold text, and a missing number is NaN."""
    return str(value).strip().lower() in ("1", "1.0", "true", "t", "yes", "y")
