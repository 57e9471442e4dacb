"""Importing this registers every detector and part with mmyolo."""

from . import detector, distilling  # noqa: F401
