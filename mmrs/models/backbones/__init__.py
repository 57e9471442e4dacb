"""Backbones."""

from .mhldet import MHLDetBackbone

__all__ = ["MHLDetBackbone"]
