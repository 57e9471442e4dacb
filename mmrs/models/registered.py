"""Importing this registers every detector and part with mmyolo."""

from . import detector  # noqa: F401
