"""Rasters that a user names by URL."""

import re
from urllib.parse import urlsplit

RETRY_SECONDS = (0.2, 1.0, 4.0)  # the waits between attempts at one read


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(re.match(r"(https?|s3)://", source, re.I))


def public_name(source: object) -> str:
    """The name for outputs and messages. A URL's password or signature stays out of them."""
    if not is_url(source) or str(source).lower().startswith("s3:"):
        return str(source)
    return re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", str(source))[0], count=1)


def without_secrets(message: object, url: str) -> str:
    parts, text = urlsplit(url), str(message)
    for secret in filter(None, (parts.query, parts.netloc.rpartition("@")[0])):
        text = text.replace(secret, "...")
    return text


def gdal_name(url: str) -> str:
    scheme, _, rest = url.partition("://")
    return f"/vsis3/{rest}" if scheme.lower() == "s3" else f"/vsicurl/{scheme.lower()}://{rest}"
