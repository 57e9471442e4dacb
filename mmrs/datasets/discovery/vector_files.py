"""Which of a folder's files hold vector layers. No GIS library is needed to tell."""

from collections.abc import Sequence
from pathlib import Path

from mmrs.datasets import limits
from mmrs.datasets.parsing.archives import entries_of
from mmrs.datasets.parsing.text import opening
from mmrs.imagery import IMAGE_SUFFIXES
from mmrs.imagery.deliveries.finding import geopackage_contents

_ALWAYS = (".geojson", ".shp", ".fgb", ".geoparquet")
# Their reader stops the run, since passing over one would make its objects background.
UNREAD_VECTORS = (".gml", ".gpx", ".mif", ".dxf", ".geojsonl", ".geojsons", ".sqlite", ".topojson")
VECTOR_SUFFIXES = (
    ".gpkg",
    *_ALWAYS,
    ".kml",
    ".kmz",
    ".parquet",
    ".zip",
    ".gdbtable",
    *UNREAD_VECTORS,
)
_PARQUET_FOOTER = 2**20


def vector_files(files: Sequence[Path]) -> list[Path]:
    """Return those that may hold features, and the folder of each File Geodatabase."""
    found = (f.parent if f.suffix.lower() == ".gdbtable" else f for f in files if _has_features(f))
    return list(dict.fromkeys(found))


def _has_features(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix == ".gpkg":
        return "features" in (kinds := geopackage_contents(file)) or "tiles" not in kinds
    if suffix == ".kml":  # and not only an image's overlay
        text = opening(file, limits.SETTINGS_BYTES)
        return "GroundOverlay" not in text or "Placemark" in text
    if suffix == ".zip":  # and not the archive that the dataset came in
        names = entries_of(file)
        has_layers = any(name.endswith((*_ALWAYS, ".gpkg", ".gdbtable", ".kml")) for name in names)
        return has_layers and not any(name.endswith(IMAGE_SUFFIXES) for name in names)
    if suffix == ".parquet":
        with file.open("rb") as content:
            content.seek(max(0, file.stat().st_size - _PARQUET_FOOTER))
            return b"primary_column" in (footer := content.read()) or not footer.endswith(b"PAR1")
    return suffix in VECTOR_SUFFIXES
