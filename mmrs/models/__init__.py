"""Networks, heads and assigners. Importing this package registers them with mmyolo."""

from . import assigners, backbones, heads, layers, necks
from .detector import OneStageDetector, build_detector
from .preprocessor import BatchPreprocessor

__all__ = [
    "BatchPreprocessor",
    "OneStageDetector",
    "assigners",
    "backbones",
    "build_detector",
    "heads",
    "layers",
    "necks",
]
