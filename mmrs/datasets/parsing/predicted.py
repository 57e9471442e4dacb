"""What a layer from `mmrs predict` says of itself, so that a user's corrections can be told."""

import json
import zlib
from typing import Any

CHECKSUMS = "mmrs_checksums"  # in the file's metadata: one for each source image, as JSON
REVIEWED = "reviewed"  # a field that marks a layer of reviewed areas
REVIEWED_SUFFIX = ".reviewed.geojson"
VISIT = "visit"
ORIGIN = "mmrs_origin"  # in the file's metadata, as JSON
PLOTS, CHECKED = "plots", "checked"  # the layer of plots to check, and its field


def checksum(name: Any, score: Any) -> int:
    """Of one detection. An image's is the sum of its own, so their order does not matter."""
    return 1 + zlib.crc32(ascii((str(name), score)).encode())


def read_metadata(text: Any) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (TypeError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
