"""Necks."""

from .mhldet import MHLDetNeck

__all__ = ["MHLDetNeck"]
