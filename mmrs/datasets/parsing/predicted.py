"""What a layer from `mmrs predict` says of itself, so that a user's corrections can be told."""

import json
import os
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from mmrs.files import sqlite_uri

CHECKSUMS = "mmrs_checksums"  # in the file's metadata: one for each source image, as JSON
REVIEWED = "reviewed"  # a field that marks a layer of reviewed areas
REVIEWED_SUFFIX = ".reviewed.geojson"
VISIT = "visit"
ORIGIN = "mmrs_origin"  # in the file's metadata, as JSON
PLOTS, CHECKED = "plots", "checked"  # the layer of plots to check, and its field


def checksum(name: Any, score: Any) -> int:
    """Return one detection's checksum. An image's is their sum, so order does not matter."""
    return 1 + zlib.crc32(ascii((str(name), score)).encode())


def read_metadata(text: Any) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (TypeError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def searched_folders(layer: Path) -> list[Path]:
    """Return the folders that still hold the scenes of a GeoPackage, if it records them."""
    folders, uri = set(), sqlite_uri(layer.absolute()) + "?immutable=1"
    with suppress(sqlite3.Error, TypeError), closing(sqlite3.connect(uri, uri=True)) as file:
        for (about,) in file.execute("SELECT about FROM mmrs_scenes"):
            paths = (layer.parent / each for each in read_metadata(about).get("paths", ()))
            folders.update([path.parent for path in paths if os.path.exists(path)][:1])
    return sorted(Path(os.path.abspath(folder)) for folder in folders)
