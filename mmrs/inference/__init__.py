"""Running a trained model on images and scenes. Only a .pth model imports torch."""

from .detections import Detections
from .tiling import detect_tiled

__all__ = ["Detections", "detect_tiled"]
