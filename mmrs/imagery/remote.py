"""Rasters that a user names by URL."""

import re
import string
from urllib.parse import quote, unquote

from mmrs.errors import without_credentials

RETRY_SECONDS = (0.2, 1.0, 4.0)  # the waits between attempts at one read


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"(https?|s3)://", source, re.I))


def public_name(source: object) -> str:
    """The name for outputs and messages. A URL's password or signature stays out of them."""
    return without_credentials(str(source)) if is_url(source) else str(source)


def without_secrets(message: object, url: str) -> str:
    """Return GDAL's message less each word that could quote this URL, or one that it led to."""

    def pieces(text: str) -> set[str]:
        return set(re.findall(r"[^\W_]+", f"{text} {unquote(text)}"))

    secret = pieces(url) - pieces(public_name(url))
    words = str(message).split()
    return " ".join("..." if pieces(w) & secret or re.search("[?@=&]", w) else w for w in words)


def gdal_name(url: str) -> str:
    scheme, _, rest = url.partition("://")
    if scheme.lower() == "s3":
        return f"/vsis3/{rest}"
    return f"/vsicurl/{scheme.lower()}://{quote(rest, safe=string.punctuation)}"
