"""The checksums by which layers before format 4 told on which images they had been corrected.

A filter on scores changes them as a correction does, so they only say which images seem corrected.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

CHECKSUMS = "mmrs_checksums"  # in the file's metadata: one for each source image, as JSON


def checksums_of(sources: Iterable[Any], classes: Iterable[Any], scores: Iterable[Any]) -> Counter:
    """An image's is the sum of its detections', so their order does not matter."""
    sums: Counter[str] = Counter()
    for source, name, score in zip(sources, classes, scores, strict=True):
        sums[str(source)] += 1 + zlib.crc32(ascii((str(name), score)).encode())
    return sums


def read_metadata(text: Any) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (TypeError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
